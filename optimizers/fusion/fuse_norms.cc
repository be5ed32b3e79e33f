#include <algorithm>

#include "base/status.h"
#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "graph/standard_bodies.h"
#include "optimizers/passes.h"

// A norm over the last axis is exported as up to nine ops, each a pass over memory.
//
//   d = x - mean(x);  d / sqrt(mean(d * d) + epsilon) * scale + bias  ->  layer_norm(x, ...)
//   x / sqrt(mean(x * x) + epsilon) * scale                           ->  rms_norm(x, ...)

namespace grapnel::passes {
namespace {

auto MeanOfRows(auto operand) {
  const auto is_mean = [](const op::Reduce& reduce) {
    return reduce.kind == ReduceKind::kMean && reduce.keep_dims;
  };
  const match::Pattern over_last_axis([](Value* mean, match::Attempt&) {
    const std::optional<Ints> axes = mean->node()->input(1)->facts.KnownInts();
    return axes == Ints{-1} || axes == Ints{mean->shape().rank() - 1};
  });
  return match::AllOf(match::OpWhere<op::Reduce>(is_mean, operand), over_last_axis);
}

// x / sqrt(mean(x * x) + epsilon)
auto UnitRows(Value** x, double* epsilon) {
  using match::Add, match::Any, match::AnyOf, match::Div, match::Inner, match::Mul, match::Same,
      match::Unary;
  using enum UnaryKind;
  const auto square = Inner(AnyOf(Unary(kSquare, Same(x)), Mul(Same(x), Same(x))));
  const auto variance = Inner(Add(Inner(MeanOfRows(square)), match::AnyScalar(epsilon)));
  const auto root = Inner(Unary(kSqrt, variance));
  const auto inverse =
      Inner(AnyOf(Unary(kRsqrt, variance), Unary(kReciprocal, root), Div(match::Number(1), root)));
  return AnyOf(Div(Any(x), root), Mul(Any(x), inverse));
}

// If the only reader of `last` combines it with one constant or weight for each column, moves
// `last` on to the result and gives that operand. Otherwise gives null.
Value* TakeColumnStep(BinaryKind kind, Value*& last) {
  const Dim columns = last->shape().dims().back();
  const Node* reader = SoleReader(last);
  Value* vector = nullptr;
  if (reader == nullptr || !reader->Is<op::Binary>() ||
      !match::Binary(kind, match::Same(&last), match::Any(&vector))(reader->output()) ||
      (ConstantOf(vector) == nullptr && !vector->node()->Is<op::Input>()) ||
      !vector->shape().is_static() || vector->shape().elements() != columns ||
      (columns != 1 && vector->shape().dims().back() != columns) ||
      reader->output()->shape() != last->shape())
    return nullptr;
  last = reader->output();
  return vector;
}

Value* AsRow(Builder& build, Value* vector, int64_t columns, double neutral) {
  if (vector == nullptr)
    return build.Constant("neutral",
                          Tensor::FromReals(DType::kF32, {columns}, std::vector(columns, neutral)));
  const Tensor* constant = ConstantOf(vector);
  return constant != nullptr ? build.Constant("row", constant->Reshaped({columns}))
                             : build.Reshape(vector, {columns});
}

// The nodes that compute `last` from `x` and constants, with its own last.
std::vector<Node*> NodesBetween(const Value* x, const Value* last) {
  std::vector<Node*> nodes = {last->node()};
  for (size_t i = 0; i < nodes.size(); ++i) {
    // A mean's axes are known, though they need not be a constant.
    const int operands =
        nodes[i]->Is<op::Reduce>() ? 1 : static_cast<int>(nodes[i]->inputs().size());
    for (int operand = 0; operand < operands; ++operand) {
      const Value* value = nodes[i]->input(operand);
      if (value != x && !value->node()->Is<op::Constant, op::Input>() &&
          std::ranges::count(nodes, value->node()) == 0)
        nodes.push_back(value->node());
    }
  }
  std::ranges::reverse(nodes);
  return nodes;
}

bool IsReadOnlyBy(const Value* value, const std::vector<Node*>& nodes) {
  return std::ranges::all_of(
      value->uses(), [&](const Use& use) { return std::ranges::count(nodes, use.node) > 0; });
}

absl::Status FuseNorm(Rewriter& rewriter, Value* unit, Value* deviation, double epsilon) {
  // Beyond this, rows fall out of the caches, and a neutral scale would be a large constant.
  constexpr int64_t kLongestRow = 1 << 18;
  if (unit->shape().rank() < 1 || unit->shape() != deviation->shape()) return absl::OkStatus();
  if (const Dim row = unit->shape().dims().back(); !row.known() || row.value() > kLongestRow)
    return absl::OkStatus();
  Value* x = nullptr;
  const bool centers =
      match::Sub(match::Any(&x), match::Inner(MeanOfRows(match::Same(&x))))(deviation) &&
      IsReadOnlyBy(deviation, NodesBetween(deviation, unit));
  if (!centers && rewriter.writes_standard()) return absl::OkStatus();
  if (!centers) x = deviation;
  Value* last = unit;
  Value* scale = TakeColumnStep(BinaryKind::kMul, last);
  Value* bias = TakeColumnStep(BinaryKind::kAdd, last);
  const int64_t columns = unit->shape().dims().back().value();

  Builder build(rewriter.graph(), *last->node());
  Node* norm = build.AddNode("norm", NormBody{centers}.ToOp(),
                             {x, build.Constant("axes", Tensor::Indices({-1})),
                              build.Constant("epsilon", Tensor::Scalar(DType::kF32, epsilon)),
                              AsRow(build, scale, columns, 1), AsRow(build, bias, columns, 0)});
  return rewriter.ReplaceIfOneKernelPays(NodesBetween(x, last), build, norm);
}

}  // namespace

absl::Status FuseNorms(Rewriter& rewriter) {
  if (rewriter.writes_standard() && !rewriter.dialect().has_whole_layer_norm)
    return absl::OkStatus();
  Value* deviation = nullptr;
  double epsilon = 0;
  const auto unit_rows = UnitRows(&deviation, &epsilon);
  return rewriter.ForEachNode([&](Node* node) {
    if (!node->Is<op::Binary>() || node->output()->dtype() != DType::kF32) return absl::OkStatus();
    if (unit_rows(node->output())) return FuseNorm(rewriter, node->output(), deviation, epsilon);
    if (const std::optional<std::string> reason = unit_rows.NearMiss(node->output()))
      rewriter.RecordRefusal(node, "norm", *reason);
    return absl::OkStatus();
  });
}

}  // namespace grapnel::passes
