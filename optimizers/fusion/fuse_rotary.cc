#include <algorithm>

#include "graph/addressing/indexing.h"
#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "graph/standard_bodies.h"
#include "optimizers/fusion/attention_operands.h"
#include "optimizers/passes.h"

// A rotary embedding is seven small ops on each layer's queries and keys, mostly after a transpose.
//
//   x * cos + concat(-second_half(x), first_half(x)) * sin  ->  rotary(x, ..., cos, sin)
//   x * cos + interleave(-odd(x), even(x)) * sin            ->  the same, for neighbours

namespace grapnel::passes {
namespace {

// Steps back over reshapes that nothing else reads, and lists them.
Value* PastViews(Value* value, std::vector<Node*>& passed) {
  while (IsView(value->node()->op()) && value->index() == 0 && SoleReader(value) != nullptr) {
    passed.push_back(value->node());
    value = value->node()->input(0);
  }
  return value;
}

// What a join sets side by side along the last axis of its result.
std::optional<std::pair<Value*, Value*>> JoinedPair(const Node& join) {
  std::optional<Ints> axis;
  if (const auto* pack = join.As<op::Pack>(); pack && join.inputs().size() == 2)
    axis = Ints{pack->axis};
  if (join.Is<op::Concat>() && join.inputs().size() == 3) axis = join.input(2)->facts.KnownInts();
  if (axis != Ints{-1} && axis != Ints{join.output()->shape().rank() - 1}) return std::nullopt;
  return std::pair(join.input(0), join.input(1));
}

// Whether `part` is the first or the second of each pair of x, by whichever op it was cut out.
bool IsHalfOf(const Value* part, const Value* x, int which, const RotaryBody& body) {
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
  if (body.interleaves) half.strides.back() = 2;
  const StridedView& view = moved->outputs[part->index()];
  bool steps_alike =
      view.dims == half.dims && view.offset == which * (body.interleaves ? 1 : width);
  for (size_t axis = 0; steps_alike && axis < half.dims.size(); ++axis)
    steps_alike = half.dims[axis] == 1 || view.strides[axis] == half.strides[axis];
  return steps_alike;
}

// `turned` is the factor of `crossed` that is not the sines.
absl::Status FuseRotation(Rewriter& rewriter, Node* sum, Value* straight, Value* crossed,
                          Value* turned, Value* sines) {
  using match::Any, match::Inner, match::Same;
  std::vector<Node*> absorbed;
  Value* joined = PastViews(turned, absorbed);
  const auto pair = JoinedPair(*joined->node());
  if (!pair || SoleReader(joined) == nullptr || !turned->shape().is_static())
    return absl::OkStatus();
  Value *negated = PastViews(pair->first, absorbed), *first = PastViews(pair->second, absorbed),
        *second = nullptr, *cosines = nullptr;
  if (!Inner(match::Unary(UnaryKind::kNeg, Any(&second)))(negated) ||
      first->node()->inputs().empty())
    return absl::OkStatus();
  Value* x = first->node()->input(first->node()->Is<op::Split>() ? 1 : 0);
  const RotaryBody body{.interleaves = joined->shape() != x->shape()};
  if (turned->shape() != x->shape() || x->shape().rank() < 1 ||
      joined->shape() != body.HalvedSizes(x->shape().sizes()) || !IsHalfOf(first, x, 0, body) ||
      !IsHalfOf(second, x, 1, body) || !Inner(match::Mul(Same(&x), Any(&cosines)))(straight))
    return absl::OkStatus();

  absorbed.push_back(first->node());
  if (second->node() != first->node()) absorbed.push_back(second->node());
  absorbed.insert(absorbed.end(),
                  {negated->node(), joined->node(), crossed->node(), straight->node()});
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
  const Ints sizes = x->shape().sizes(), halved = body.HalvedSizes(sizes);
  const RotaryBody::Halves halves = RotaryBody::HalvesOf(halved);
  std::vector<Value*> operands = {source.source,
                                  list(source.axes),
                                  cosines,
                                  sines,
                                  list(halves.first_begin),
                                  list(halves.second_begin),
                                  list(halves.sizes),
                                  build.Constant("axis", Tensor::Scalar(DType::kI32, -1))};
  if (body.interleaves) operands.insert(operands.end(), {list(halved), list(sizes)});
  return rewriter.ReplaceIfOneKernelPays(absorbed, build,
                                         build.AddNode("rotary", body.ToOp(), operands));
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
    // The sum and the product with the sines may each have their operands either way round.
    for (int order = 0; order < 4 && status.ok() && !node->removed(); ++order) {
      Value *crossed = node->input(order / 2), *a = nullptr, *b = nullptr;
      if (!match::Inner(match::Mul(match::Any(&a), match::Any(&b)))(crossed)) continue;
      if (order % 2 == 1) std::swap(a, b);
      status = FuseRotation(rewriter, node, node->input(1 - order / 2), crossed, a, b);
    }
    return status;
  });
}

}  // namespace grapnel::passes
