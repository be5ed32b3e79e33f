#include "optimizers/fusion/channel_steps.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "optimizers/sum_order.h"

namespace grapnel::passes {
namespace {

using Reals = std::vector<double>;

Reals Map(Reals values, auto function) {
  std::ranges::transform(values, values.begin(), function);
  return values;
}

std::optional<ChannelStep> BatchNormStep(const Node& node) {
  const op::BatchNorm& norm = *node.As<op::BatchNorm>();
  if (norm.training || !norm.epilogue.empty() || !OnlyFirstOutputIsRead(node)) return std::nullopt;
  if (!std::all_of(node.inputs().begin() + 1, node.inputs().end(), ConstantOf)) return std::nullopt;
  const auto operand = [&](int i) { return ConstantOf(node.input(i))->ToReals(); };
  const ChannelStep center{.shift = Map(operand(3), std::negate())};
  const ChannelStep normalize{
      Map(operand(4), [&](double variance) { return 1 / std::sqrt(variance + norm.epsilon); })};
  ChannelStep step = center.Then(normalize).Then({operand(1), operand(2)});
  step.spread = operand(1);
  return step;
}

std::optional<ChannelStep> BinaryStep(BinaryKind kind, bool image_first, const Reals& values) {
  switch (kind) {
    case BinaryKind::kAdd:
      return ChannelStep{.shift = values};
    case BinaryKind::kMul:
      return ChannelStep{values};
    case BinaryKind::kSub:
      return image_first ? ChannelStep{.shift = Map(values, std::negate())}
                         : ChannelStep{{-1}, values};
    case BinaryKind::kDiv:
      if (!image_first) return std::nullopt;
      return ChannelStep{Map(values, [](double divisor) { return 1 / divisor; })};
    default:
      return std::nullopt;
  }
}

}  // namespace

Spread SpreadOf(const Shape& operand, const Shape& image, int channel_axis) {
  if (!operand.ranked() || operand.rank() > image.rank()) return Spread::kOther;
  Spread spread = Spread::kScalar;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand[axis] == 1) continue;
    if (axis + image.rank() - operand.rank() != channel_axis ||
        operand[axis] != image[channel_axis]) {
      return operand == image ? Spread::kWhole : Spread::kOther;
    }
    spread = Spread::kPerChannel;
  }
  return spread;
}

bool OnlyFirstOutputIsRead(const Node& node) {
  for (int i = 1; i < node.output_count(); ++i) {
    if (!node.output(i)->uses().empty()) return false;
  }
  return node.output_count() > 0;
}

ChannelStep ChannelStep::Then(const ChannelStep& next) const {
  const auto at = OfChannel;
  ChannelStep both{Reals(std::max(scale.size(), next.scale.size())),
                   Reals(std::max({shift.size(), next.scale.size(), next.shift.size()}))};
  for (size_t i = 0; i < both.scale.size(); ++i) both.scale[i] = at(scale, i) * at(next.scale, i);
  for (size_t i = 0; i < both.shift.size(); ++i)
    both.shift[i] = at(shift, i) * at(next.scale, i) + at(next.shift, i);
  return both;
}

bool ChannelStep::shifts() const {
  return std::ranges::any_of(shift, [](double value) { return value != 0; });
}

bool ChannelStep::MayJoin(const ChannelStep& next, const Value& start) const {
  if (IsExactFactor(next.scale) && !(shifts() && next.shifts())) return true;
  const Reals earlier = Then({next.scale}).shift;
  // No format says in which order a batch norm takes its own steps.
  if (!next.spread.empty()) return ShiftsMayJoin(earlier, next.shift, next.spread);
  return !MayBeExact(start) && ShiftsMayJoin(earlier, next.shift);
}

bool ChannelStep::FitsFloat() const {
  const auto fits = [](double value) {
    return value == 0 || (std::abs(value) <= FLT_MAX && std::abs(value) >= FLT_MIN);
  };
  return std::ranges::all_of(scale, fits) &&
         std::ranges::all_of(shift, [](double value) { return std::abs(value) <= FLT_MAX; });
}

std::optional<ChannelStep> ConstantStep(const Node& node, const Value* image, int channel_axis) {
  const Shape& shape = image->shape();
  if (!shape[channel_axis].known() || shape[channel_axis] == 0) return std::nullopt;
  const bool image_first = node.input(0) == image;
  if (const auto* unary = node.As<op::Unary>()) {
    return unary->kind == UnaryKind::kNeg ? std::optional(ChannelStep{{-1}}) : std::nullopt;
  }
  if (!node.Is<op::BatchNorm, op::BiasAdd, op::Binary>()) return std::nullopt;
  const Tensor* other = ConstantOf(node.input(image_first));
  if (other == nullptr) return std::nullopt;
  if (const auto* binary = node.As<op::Binary>()) {
    if (SpreadOf(other->dims(), shape, channel_axis) > Spread::kPerChannel) return std::nullopt;
    return BinaryStep(binary->kind, image_first, other->ToReals());
  }
  if (!image_first || ChannelAxis(LayoutOf(node.op()), shape.rank()) != channel_axis)
    return std::nullopt;
  return node.Is<op::BiasAdd>() ? ChannelStep{.shift = other->ToReals()} : BatchNormStep(node);
}

}  // namespace grapnel::passes
