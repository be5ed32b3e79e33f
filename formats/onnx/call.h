#ifndef GRAPNEL_FORMATS_ONNX_CALL_H_
#define GRAPNEL_FORMATS_ONNX_CALL_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "formats/onnx/tensors.h"
#include "graph/editing/expression.h"

namespace grapnel::onnx {

using Results = absl::StatusOr<Values>;

// One node of a file, as the row of its op reads it. A row either adds ops that can be written back
// as that node, or calls Enclose() and then spells out what the node computes.
class Call : public ArrayBuilder {
 public:
  // A graph that is read for kRunning is never written back.
  enum Purpose { kRewriting, kRunning };
  // Absent operands are null.
  Call(const ox::NodeProto& node, int64_t opset, Purpose purpose, Graph& graph,
       const std::string& name, const Values& operands);

  const ox::NodeProto& node() const { return node_; }
  int64_t opset() const { return opset_; }
  int size() const { return static_cast<int>(given_.size()); }
  Value* operator[](size_t operand) const {
    return operand < operands_.size() ? operands_[operand] : nullptr;
  }
  const Values& operands() const { return operands_; }
  // Encloses the node, and gives an operand or its default to write a formula with.
  Expr In(size_t operand) { return Enclose().Of((*this)[operand]); }
  Expr In(size_t operand, DType dtype, double standard) {
    return (*this)[operand] != nullptr ? In(operand) : Enclose().Scalar(dtype, standard);
  }
  // Whether anything may read this result.
  bool Gives(int output) const {
    return output < node_.output_size() && !node_.output(output).empty();
  }
  // The name of the node in the graph.
  const std::string& name() const { return name_; }
  // These hold before and after Enclose().
  const Facts& facts(size_t operand = 0) const { return given_[operand]->facts; }
  const Shape& shape(size_t operand = 0) const { return facts(operand).shape(); }
  DType dtype(size_t operand = 0) const { return facts(operand).dtype(); }
  absl::StatusOr<int> Rank(size_t operand = 0) const;

  // A node with an attribute that its row never asks for stays opaque.
  const ox::AttributeProto* Find(std::string_view name);
  int64_t Int(std::string_view name, int64_t standard);
  float Float(std::string_view name, float standard);
  std::string Text(std::string_view name, std::string_view standard);
  std::optional<Ints> List(std::string_view name);
  // The attribute, or the operand that later opsets have in its place.
  absl::StatusOr<std::optional<Ints>> List(std::string_view name, size_t operand);
  absl::Status CheckAttributesRead() const;

  // For a form on which the specification and its runtimes disagree. No pass may rely on our
  // reading of it, so this is Unimplemented unless the node is about to run or be priced.
  absl::Status Dispute(std::string_view form) const;
  // The same for an op that has lists or loops, which only a specialized graph may hold.
  absl::Status OnlyToRun() const;
  // Where runtimes agree on its sizes. An enclosed node is then only kept from being folded.
  void DisputeValues() { values_are_disputed_ = true; }
  bool values_are_disputed() const { return values_are_disputed_; }

  // From here on, operands and new nodes are in the body of an opaque node that keeps this one as
  // it is.
  ArrayBuilder& Enclose();
  const std::shared_ptr<Graph>& body() const { return body_; }
  ArrayBuilder& build() { return *this; }

  // Encloses the node, and spells what the row of another op would for these operands, which come
  // from In(). That row reads this node's attributes, or else all those of `other`.
  Results Delegate(std::string_view op, const Values& operands,
                   const ox::NodeProto* other = nullptr);

  Results Give(Op op, const Values& inputs);
  Results Give(Value* result) const;

  Value* Number(size_t like, double value);
  // Entries [from, to) of a vector, or of a tensor's sizes.
  Value* Entries(Value* vector, int64_t from, int64_t to);
  Value* Sizes(Value* x, int64_t from, int64_t to);
  // Without `before` and `after` elements at the two ends of each axis, which are vectors.
  Value* Crop(Value* x, Value* before, Value* after);

  // As a matrix whose rows are the axes before `axis`.
  Value* Flatten(Value* x, int axis, int rank);
  Value* ReshapeLike(Value* x, Value* like);
  // 0, 1, ... for each position on that axis.
  Value* Positions(Value* x, int axis);
  // From [batch, sequence, heads * depth] to [batch, heads, sequence, depth], and back.
  Value* SplitHeads(Value* x, int64_t heads);
  Value* JoinHeads(Value* x);
  // For a row with several results.
  Results GiveAll(Values results) const;

 private:
  const ox::NodeProto& node_;
  int64_t opset_;
  Purpose purpose_;
  bool values_are_disputed_ = false;
  Values given_, operands_;
  std::vector<bool> read_;
  std::shared_ptr<Graph> body_;
  std::string name_;
};

struct Row {
  int required_operands;  // Or kAll.
  std::function<Results(Call&)> read;

  static constexpr int kAll = -1;
};
// By the op's name. Outside the standard domain, that starts with the domain and a dot.
using Rows = absl::flat_hash_map<std::string, Row>;

const Rows& AllRows();
// Any op may change with an opset, so no row reads one past this.
inline constexpr int64_t kFirstOpset = 7, kNewestKnownOpset = 28;

void AddElementwiseRows(Rows& rows);
void AddArrayRows(Rows& rows);
void AddNetworkRows(Rows& rows);
void AddNormRows(Rows& rows);
void AddAttentionRows(Rows& rows);
void AddVendorAttentionRows(Rows& rows);
void AddRotaryRows(Rows& rows);
void AddFlowRows(Rows& rows);
void AddIndexingRows(Rows& rows);
void AddLossRows(Rows& rows);
void AddQuantizedRows(Rows& rows);
void AddVendorQuantizedRows(Rows& rows);
void AddPackedWeightRows(Rows& rows);
void AddFusedRows(Rows& rows);
void AddWithdrawnRows(Rows& rows);
void AddRandomRows(Rows& rows);
void AddRecurrentRows(Rows& rows);
void AddSignalRows(Rows& rows);
void AddVisionRows(Rows& rows);
void AddPadRows(Rows& rows);
void AddWindowRows(Rows& rows);

// An op that is one of ours, on all its operands, but that only the enclosing node can write back.
Row Enclosed(int required_operands, Op op);

// A matmul as NumPy's, in which either factor may be a vector.
Expr ProductOfAnyRank(Expr a, Expr b);

// From the attributes of a Conv, or of an op like it whose filter is another operand.
absl::StatusOr<op::Conv> ReadConv(Call& call, int filter_operand);
// The same for a window of this size, with explicit padding or none.
absl::StatusOr<Window> ReadPaddedWindow(Call& call, const Ints& size);
// The place of each maximum that a MaxPool found.
Value* PoolIndices(Call& call, Value* pooled, const Ints& size, const Window& window);

// A rotary embedding. `x` is [batch, heads, sequence, depth], and the other two broadcast over half
// of its last axis. The pairs are neighbours if `interleaved`, and otherwise lie half a head apart.
Value* Rotated(Call& call, Value* x, Value* cosines, Value* sines, bool interleaved, int64_t pairs,
               int64_t depth);
// Adds a node without subgraphs as reading its file would. Absent operands are null.
Results ImportNode(Graph& graph, int64_t opset, ox::NodeProto node, const std::string& name,
                   const Values& operands);
// Spells a Loop, a Scan or a SequenceMap as a While.
absl::StatusOr<std::shared_ptr<const Graph>> SpellLoop(const Node& loop);

// The ops that are one of ours, in both directions.
inline constexpr std::pair<std::string_view, UnaryKind> kUnaryOps[] = {
    {"Relu", UnaryKind::kRelu},   {"Sigmoid", UnaryKind::kSigmoid},
    {"Tanh", UnaryKind::kTanh},   {"Softplus", UnaryKind::kSoftplus},
    {"Sqrt", UnaryKind::kSqrt},   {"Reciprocal", UnaryKind::kReciprocal},
    {"Exp", UnaryKind::kExp},     {"Log", UnaryKind::kLog},
    {"Erf", UnaryKind::kErf},     {"Sin", UnaryKind::kSin},
    {"Cos", UnaryKind::kCos},     {"Tan", UnaryKind::kTan},
    {"Asin", UnaryKind::kAsin},   {"Acos", UnaryKind::kAcos},
    {"Atan", UnaryKind::kAtan},   {"Sinh", UnaryKind::kSinh},
    {"Cosh", UnaryKind::kCosh},   {"Asinh", UnaryKind::kAsinh},
    {"Acosh", UnaryKind::kAcosh}, {"Atanh", UnaryKind::kAtanh},
    {"Floor", UnaryKind::kFloor}, {"Ceil", UnaryKind::kCeil},
    {"Round", UnaryKind::kRound}, {"Abs", UnaryKind::kAbs},
    {"Neg", UnaryKind::kNeg},     {"Sign", UnaryKind::kSign},
    {"Not", UnaryKind::kNot},     {"HardSwish", UnaryKind::kHardSwish},
    {"Elu", UnaryKind::kElu},     {"LeakyRelu", UnaryKind::kLeakyRelu}};
inline constexpr std::pair<std::string_view, BinaryKind> kBinaryOps[] = {
    {"Add", BinaryKind::kAdd},         {"Sub", BinaryKind::kSub},
    {"Mul", BinaryKind::kMul},         {"Div", BinaryKind::kDiv},
    {"Pow", BinaryKind::kPow},         {"Max", BinaryKind::kMax},
    {"Min", BinaryKind::kMin},         {"Equal", BinaryKind::kEqual},
    {"Less", BinaryKind::kLess},       {"LessOrEqual", BinaryKind::kLessEqual},
    {"Greater", BinaryKind::kGreater}, {"GreaterOrEqual", BinaryKind::kGreaterEqual},
    {"And", BinaryKind::kAnd},         {"Or", BinaryKind::kOr}};
inline constexpr std::pair<std::string_view, ReduceKind> kReduceOps[] = {
    {"ReduceSum", ReduceKind::kSum},
    {"ReduceMean", ReduceKind::kMean},
    {"ReduceProd", ReduceKind::kProd},
    {"ReduceMax", ReduceKind::kMax},
    {"ReduceMin", ReduceKind::kMin}};

}  // namespace grapnel::onnx

#endif  // GRAPNEL_FORMATS_ONNX_CALL_H_
