#ifndef GRAPNEL_GRAPH_EDITING_BACKWARD_H_
#define GRAPNEL_GRAPH_EDITING_BACKWARD_H_

#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "graph/editing/expression.h"

// Reverse-mode differentiation. Each op's rule is in its descriptor.

namespace grapnel {

// What one op's rule reads and writes. A gradient has the shape of the value that it belongs to.
class Backward {
 public:
  // `dy` is null for the outputs that nothing flows back from.
  Backward(ArrayBuilder& build, Values in, Values out, Values dy, std::vector<bool> wanted);

  // Applies the op's rule. Unimplemented if it has none.
  absl::Status Differentiate(const Op& op);
  // By operand. Null where it is not wanted, or is zero.
  const Values& gradients() const { return dx_; }

  ArrayBuilder& build() const { return build_; }
  const Values& operands() const { return in_; }
  Expr In(int operand) const { return build_.Of(in_[operand]); }
  Expr Out(int output = 0) const { return build_.Of(out_[output]); }
  bool HasDy(int output) const { return dy_[output] != nullptr; }
  Expr Dy(int output = 0) const;
  Values AllDy() const;
  bool Wants(int operand) const { return wanted_[operand]; }
  bool WantsAnyFrom(int operand) const;
  Expr ZerosLike(int operand) const;
  Expr IdentityMatrix(Expr size) const;  // Of the first operand's type.

  // These pass over an operand that is not wanted.
  void Set(int operand, Value* gradient);
  // For an operand that was broadcast, whose gradient is summed over its copies.
  void SetSummed(int operand, Value* gradient);
  // From the outputs of one new node.
  void SetEach(const Ints& operands, Op op, const Values& inputs);
  void Refuse(std::string_view why);

  // For any op whose output only holds elements of its first operand, and zeros.
  void ThroughMovement(const Op& op);
  void ThroughSlice(const Op& op);
  // Computes the steps again, and goes back through each.
  void ThroughSteps(const op::Composite& composite);

 private:
  ArrayBuilder& build_;
  Values in_, out_, dy_, dx_;
  std::vector<bool> wanted_;
};

// Whether a small change of the operand moves the node's results, as far as training is concerned.
bool PassesGradient(const Node& node, int operand);

// Whether a gradient can come back from this result. None does from batch norm's statistics.
bool TakesGradient(const Value& value);

// Equals `value`, but its gradient goes to `like`, which has the same type, or nowhere if that is
// null. It is an identity that stops gradients, with `like` as a second operand, so `like` is
// dropped with it and costs nothing in the forward pass.
Expr WithGradientOf(Expr value, Value* like);
// The same in place: the readers of `value` that its builder did not add now read the result.
void RedirectGradient(Expr value, Value* like);

// Adds the nodes that carry gradients from some values back to others.
class Backpropagation {
 public:
  // `order` has producers first. Only gradients that lead to one of `sources` are made.
  Backpropagation(Graph& graph, std::vector<Node*> order, const Values& sources);

  bool DependsOnSource(const Value* value) const { return active_.contains(value); }
  void Add(Value* value, Value* gradient);
  absl::Status Run();
  Value* GradientOf(const Value* value) const;  // Null if it is zero.

 private:
  absl::Status Visit(const Node& node);

  Graph& graph_;
  std::vector<Node*> order_;
  absl::flat_hash_set<const Value*> active_;  // They depend on a source.
  absl::flat_hash_map<const Value*, Value*> gradients_;
  absl::Status status_;
};

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_EDITING_BACKWARD_H_
