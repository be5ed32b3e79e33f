#include <algorithm>

#include "graph/addressing/indexing.h"
#include "graph/editing/pattern.h"
#include "graph/standard_bodies.h"
#include "optimizers/fusion/attention_operands.h"
#include "optimizers/passes.h"

// A rotary embedding is seven small ops on each layer's queries and keys, mostly after a transpose.
//
//   x * cos + concat(-second_half(x), first_half(x)) * sin  ->  rotary(x, ..., cos, sin)

namespace grapnel::passes {
namespace {

// Whether `part` is that half of each row of x, by whichever op it was cut out.
bool IsHalfOf(const Value* part, const Value* x, int which) {
  const Node& node = *part->node();
  const auto is_static = [](const Value* value) { return value->facts.type.is_static(); };
  if (!node.Is<op::Slice, op::StridedSlice, op::Split>() || node.pinned() || !is_static(part) ||
      !std::ranges::all_of(node.inputs(), is_static))
    return false;
  const std::optional<Rearrangement> moved =
      AsRearrangement(node.op(), node.operands(), node.output_types());
  if (!moved || node.input(moved->source) != x) return false;
  StridedView half = StridedView::Dense(x->shape().sizes());
  const int64_t width = half.dims.back() /= 2;
  const StridedView& view = moved->outputs[part->index()];
  bool steps_alike = view.dims == half.dims && view.offset == which * width;
  for (size_t axis = 0; steps_alike && axis < half.dims.size(); ++axis)
    steps_alike = half.dims[axis] == 1 || view.strides[axis] == half.strides[axis];
  return steps_alike;
}

absl::Status FuseRotation(Rewriter& rewriter, Node* sum, Value* straight, Value* crossed) {
  using match::Any, match::Inner, match::Same;
  Value *first = nullptr, *second = nullptr, *axis = nullptr, *cosines = nullptr, *sines = nullptr;
  const auto negated = Inner(match::Unary(UnaryKind::kNeg, Any(&second)));
  const auto swapped = Inner(match::OpOf<op::Concat>(negated, Any(&first), Any(&axis)));
  if (!Inner(match::Mul(swapped, Any(&sines)))(crossed)) return absl::OkStatus();
  Node* join = crossed->node()->input(crossed->node()->input(0) == sines)->node();
  Value* x = first->node()->inputs().empty()
                 ? nullptr
                 : first->node()->input(first->node()->Is<op::Split>() ? 1 : 0);
  if (x == nullptr || join->inputs().size() != 3 || !IsHalfOf(first, x, 0) ||
      !IsHalfOf(second, x, 1) || join->output()->shape() != x->shape() ||
      !Inner(match::Mul(Same(&x), Any(&cosines)))(straight))
    return absl::OkStatus();

  std::vector<Node*> absorbed = {first->node()};
  if (second->node() != first->node()) absorbed.push_back(second->node());
  absorbed.insert(absorbed.end(),
                  {join->input(0)->node(), join, crossed->node(), straight->node()});
  Transposed source(x);
  const auto is_absorbed = [&](const Use& use) {
    return std::ranges::count(absorbed, use.node) > 0;
  };
  if (Transposed earlier = source;
      !x->node()->pinned() && std::ranges::all_of(x->uses(), is_absorbed)) {
    std::vector<Node*> passed;
    if (earlier.StepBack(passed) && earlier.axes.back() == source.axes.back())
      source = earlier, absorbed.insert(absorbed.begin(), passed[0]);
  }
  absorbed.push_back(sum);

  Builder build(rewriter.graph(), *sum);
  const auto list = [&](const Ints& values) {
    return build.Constant("indices", Tensor::Indices(values));
  };
  const RotaryBody::Halves halves = RotaryBody::HalvesOf(x->shape().sizes());
  Node* rotary =
      build.AddNode("rotary", RotaryBody().ToOp(),
                    {source.source, list(source.axes), cosines, sines, list(halves.first_begin),
                     list(halves.second_begin), list(halves.sizes),
                     build.Constant("axis", Tensor::Scalar(DType::kI32, -1))});
  return rewriter.ReplaceIfOneKernelPays(absorbed, build, rotary);
}

}  // namespace

absl::Status FuseRotary(Rewriter& rewriter) {
  if (rewriter.target() != Target::kCpu || rewriter.awaits_sizes) return absl::OkStatus();
  return rewriter.ForEachNode([&](Node* node) {
    const auto* binary = node->As<op::Binary>();
    absl::Status status;
    if (binary == nullptr || binary->kind != BinaryKind::kAdd || node->pinned() ||
        node->output()->dtype() != DType::kF32)
      return status;
    for (int straight = 0; straight < 2 && status.ok() && !node->removed(); ++straight)
      status = FuseRotation(rewriter, node, node->input(straight), node->input(1 - straight));
    return status;
  });
}

}  // namespace grapnel::passes
