#include "optimizers/fusion/attention_operands.h"

#include <algorithm>
#include <numeric>

#include "graph/addressing/indexing.h"
#include "graph/editing/pattern.h"

namespace grapnel::passes {
namespace {

// The permutation once axis `split` of its source has become two.
Ints WithSplitAxis(const Ints& permutation, int64_t split) {
  Ints axes;
  for (const int64_t axis : permutation) {
    if (axis <= split) axes.push_back(axis);
    if (axis >= split) axes.push_back(axis + 1);
  }
  return axes;
}

// `original` has a unit axis after `axis`, which a broadcast makes `count` long and a reshape joins
// with `axis`.
struct Repetition {
  Value* original;
  int axis;
  int64_t count;
};

std::optional<Repetition> RepetitionBehind(Value* repeated) {
  Value* original = nullptr;
  const auto copies = match::Inner(match::OpOf<op::BroadcastTo>(match::Any(&original)));
  if (!IsAbsorbable(repeated) || !match::OpOf<op::Reshape>(copies)(repeated)) return std::nullopt;
  const Shape& copied = repeated->node()->input(0)->shape();

  for (int axis = 0; axis + 1 < copied.rank(); ++axis) {
    if (!copied[axis].known() || !copied[axis + 1].known()) continue;
    Dims before = copied.dims(), after = before;
    const int64_t count = std::exchange(before[axis + 1], 1).value();
    after[axis] = after[axis].value() * count;
    after.erase(after.begin() + axis + 1);
    if (count > 1 && original->shape() == before && repeated->shape() == after)
      return Repetition{original, axis, count};
  }
  return std::nullopt;
}

}  // namespace

Transposed::Transposed(Value* value) : source(value), axes(value->shape().rank()) {
  std::iota(axes.begin(), axes.end(), 0);
}

bool Transposed::StepBack(std::vector<Node*>& passed) {
  Value* earlier = nullptr;
  const Tensor* listed = nullptr;
  if (!match::OpOf<op::Transpose>(match::Any(&earlier), match::AnyConstant(&listed))(source) ||
      !earlier->shape().ranked())
    return false;
  const Ints permutation = listed->ToInts();
  for (int64_t& axis : axes) axis = *ResolveAxis(permutation[axis], std::ssize(axes));
  passed.push_back(source->node());
  source = earlier;
  return true;
}

void Transposed::StepOverUnitAxis(Builder& build) {
  if (unit_axis < 0 || !source->node()->Is<op::ExpandDims, op::Reshape>()) return;
  Dims without = source->shape().dims();
  without.erase(without.begin() + unit_axis);
  if (source->node()->input(0)->shape() != Shape(without)) return;
  Transposed inner(source->node()->input(0));
  if (std::vector<Node*> passed; !inner.StepBack(passed)) return;
  // The unit axis moves to the front of the transpose's operand.
  for (int64_t& axis : axes)
    axis = axis == unit_axis ? 0 : 1 + inner.axes[axis - (axis > unit_axis)];
  source = build.Add(op::ExpandDims{},
                     {inner.source, build.Constant("axis", Tensor::Scalar(DType::kI32, 0))});
}

std::optional<HeadGroups> HeadGroups::Take(const Shape& scores, Transposed& k, Transposed& v,
                                           std::vector<Node*>& passed) {
  const std::optional<Repetition> keys = RepetitionBehind(k.source),
                                  values = RepetitionBehind(v.source);
  if (!keys || !values || keys->count != values->count || std::ssize(k.axes) != scores.rank() ||
      std::ssize(v.axes) != scores.rank())
    return std::nullopt;
  HeadGroups groups;
  groups.rank_ = scores.rank();
  groups.axis_ = static_cast<int>(std::ranges::find(k.axes, keys->axis) - k.axes.begin());
  groups.size_ = keys->count;
  if (groups.axis_ >= scores.rank() - 2 || v.axes[groups.axis_] != values->axis ||
      v.source->shape()[values->axis] != scores[groups.axis_])
    return std::nullopt;
  for (const auto& [operand, repetition] : {std::pair{&k, *keys}, {&v, *values}}) {
    passed.insert(passed.end(),
                  {operand->source->node(), operand->source->node()->input(0)->node()});
    operand->source = repetition.original;
    operand->axes = WithSplitAxis(operand->axes, repetition.axis);
    operand->unit_axis = repetition.axis + 1;
  }
  return groups;
}

Value* HeadGroups::SplitAxis(Builder& build, Value* x, int64_t axis) const {
  Ints sizes = x->shape().SizesWithOneOpen().value();
  const int64_t inner = sizes[axis] == 1 ? 1 : size_;
  sizes[axis] /= inner;
  sizes.insert(sizes.begin() + axis + 1, inner);
  return build.Reshape(x, sizes);
}

void HeadGroups::Split(Builder& build, Transposed& q) const {
  const int64_t axis = q.axes[axis_];
  q.source = SplitAxis(build, q.source, axis);
  q.axes = WithSplitAxis(q.axes, axis);
}

Value* HeadGroups::Split(Builder& build, Value* mask) const {
  const int axis = axis_ - (rank_ - mask->shape().rank());
  return axis < 0 ? mask : SplitAxis(build, mask, axis);
}

Ints HeadGroups::Split(const Ints& permutation) const {
  Ints resolved = permutation;
  for (int64_t& axis : resolved) axis = *ResolveAxis(axis, rank_);
  return WithSplitAxis(resolved, axis_);
}

}  // namespace grapnel::passes
