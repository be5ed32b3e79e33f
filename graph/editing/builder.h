#ifndef GRAPNEL_GRAPH_EDITING_BUILDER_H_
#define GRAPNEL_GRAPH_EDITING_BUILDER_H_

#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace grapnel {

// Adds several nodes that together stand for one, named "scope/role". After a failure its calls do
// nothing and return null, so an expression can be written whole and status() checked once.
class Builder {
 public:
  Builder(Graph& graph, std::string scope) : graph_(&graph), scope_(std::move(scope)) {}
  // The new nodes take `model`'s name as their scope, its device, and its control dependencies.
  Builder(Graph& graph, const Node& model);

  const absl::Status& status() const { return status_; }
  const std::vector<Node*>& added() const { return added_; }
  Graph& graph() const { return *graph_; }
  // Keeps the first failure, and returns null.
  Value* Fail(const absl::Status& status);

  Node* AddNode(std::string_view role, Op op, const std::vector<Value*>& inputs);
  Value* Add(std::string_view role, Op op, const std::vector<Value*>& inputs);
  Value* Add(Op op, const std::vector<Value*>& inputs);  // Its role is the op's name.
  Value* Constant(std::string_view role, Tensor value);

  Value* Unary(UnaryKind kind, Value* x, float alpha = 0);
  Value* Binary(BinaryKind kind, Value* a, Value* b);
  // `x` combined with a number of its own type.
  Value* Binary(BinaryKind kind, Value* x, double number);
  // These return `x` itself where they would change nothing.
  Value* Cast(Value* x, DType to);
  Value* Reshape(Value* x, const Ints& sizes);
  Value* Transpose(Value* x, const Ints& permutation);

 private:
  Graph* graph_;
  std::string scope_;
  std::string device_;
  std::vector<Node*> waits_on_;
  std::vector<Node*> added_;
  absl::Status status_;
};

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_EDITING_BUILDER_H_
