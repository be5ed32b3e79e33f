#include <algorithm>

#include "base/status.h"
#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "graph/standard_bodies.h"
#include "optimizers/fusion/norm_patterns.h"
#include "optimizers/passes.h"

// A norm over the last axis is exported as up to nine ops, each a pass over memory.
//
//   d = x - mean(x);  d / sqrt(mean(d * d) + epsilon) * scale + bias  ->  layer_norm(x, ...)
//   x / sqrt(mean(x * x) + epsilon) * scale                           ->  rms_norm(x, ...)

namespace grapnel::passes {
namespace {

// Whether a mean is over `count` axes, which are the last.
bool IsOverLastAxes(const Value& mean, int count) {
  const std::optional<Ints> axes = mean.node()->input(1)->facts.KnownInts();
  const int rank = mean.shape().rank();
  if (!axes || std::ssize(*axes) != count) return false;
  for (int i = 0; i < count; ++i) {
    if ((*axes)[i] != i - count && (*axes)[i] != rank + i - count) return false;
  }
  return true;
}

auto MeanOfRows(auto operand, int axes = 1) {
  const auto is_mean = [](const op::Reduce& reduce) {
    return reduce.kind == ReduceKind::kMean && reduce.keep_dims;
  };
  const match::Pattern over_last_axes(
      [axes](Value* mean, match::Attempt&) { return IsOverLastAxes(*mean, axes); });
  return match::AllOf(match::OpWhere<op::Reduce>(is_mean, operand), over_last_axes);
}

// x / sqrt(mean(x * x) + epsilon), where a row has so many axes.
auto UnitRows(Value** x, double* epsilon, int axes = 1) {
  using match::Add, match::Any, match::AnyOf, match::Div, match::Inner, match::Mul, match::Same,
      match::Unary;
  using enum UnaryKind;
  const auto square = Inner(AnyOf(Unary(kSquare, Same(x)), Mul(Same(x), Same(x)),
                                  match::Binary(BinaryKind::kPow, Same(x), match::Number(2))));
  const auto variance = Inner(Add(Inner(MeanOfRows(square, axes)), match::AnyScalar(epsilon)));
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

// Sets x, if the deviation is x less its mean and is read only on the way to `unit`.
bool IsCentered(Value* deviation, const Value* unit, int axes, Value** x) {
  return match::Sub(match::Any(x), match::Inner(MeanOfRows(match::Same(x), axes)))(deviation) &&
         IsReadOnlyBy(deviation, NodesBetween(deviation, unit));
}

absl::Status FuseNorm(Rewriter& rewriter, Value* unit, Value* deviation, double epsilon) {
  // Beyond this, rows fall out of the caches, and a neutral scale would be a large constant.
  constexpr int64_t kLongestRow = 1 << 18;
  if (unit->shape().rank() < 1 || unit->shape() != deviation->shape()) return absl::OkStatus();
  if (const Dim row = unit->shape().dims().back(); !row.known() || row.value() > kLongestRow)
    return absl::OkStatus();
  Value* x = nullptr;
  const bool centers = IsCentered(deviation, unit, 1, &x);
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

std::optional<Standardization> StandardizationOf(Value* result) {
  if (!result->node()->Is<op::Binary>() || result->dtype() != DType::kF32) return std::nullopt;
  Value* deviation = nullptr;
  Standardization found{};
  for (int axes = 1; axes <= result->shape().rank() - 2; ++axes) {
    found.first_axis = result->shape().rank() - axes;
    if (UnitRows(&deviation, &found.epsilon, axes)(result) &&
        IsCentered(deviation, result, axes, &found.x) && found.x->shape() == result->shape()) {
      found.centering = deviation->node();
      return found;
    }
  }
  return std::nullopt;
}

Value* GroupNorm(Builder& build, Value* image, int64_t groups, double epsilon) {
  const Ints sizes = image->shape().sizes(), row = {groups, sizes.back() / groups};
  const auto filled = [&](double value) {
    return Tensor::FromReals(DType::kF32, row, std::vector(sizes.back(), value));
  };
  Value* norm = build.Add(
      "norm", NormBody().ToOp(),
      {build.Reshape(image, {sizes[0], Product(sizes, 1, sizes.size() - 1), row[0], row[1]}),
       build.Constant("axes", Tensor::Indices({1, 3})),
       build.Constant("epsilon", Tensor::Scalar(DType::kF32, epsilon)),
       build.Constant("scale", filled(1)), build.Constant("bias", filled(0))});
  return build.Reshape(norm, sizes);
}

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
