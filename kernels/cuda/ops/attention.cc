#include "plan/ops/attention.h"

#include <algorithm>
#include <array>

#include "kernels/cuda/routes.h"

// Attention and its gradient as cuDNN's fused kernels take them, which never write the scores to
// memory.

namespace grapnel::cuda {
namespace {

// A view of [batch, heads..., rows, columns] with one axis of heads. Empty unless the library can
// read it where it lies: the heads evenly spaced, and each row contiguous and aligned.
std::optional<TensorLayout> InPlace(const StridedView& view, Element element) {
  const size_t rows = view.dims.size() - 2;
  const int64_t span = Product(view.dims);
  TensorLayout layout{{view.dims[0], 1, view.dims[rows], view.dims.back()},
                      {view.strides[0], span, view.strides[rows], view.strides.back()},
                      element};
  for (size_t axis = rows; axis-- > 1;) {
    if (view.dims[axis] == 1) continue;
    if (layout.dims[1] == 1) layout.strides[1] = view.strides[axis];
    if (view.strides[axis] != layout.strides[1] * layout.dims[1]) return std::nullopt;
    layout.dims[1] *= view.dims[axis];
  }
  for (int axis = 0; axis < 3; ++axis) {
    if (layout.dims[axis] == 1) layout.strides[axis] = span;
    if (layout.strides[axis] == 0 || layout.strides[axis] % kWide != 0) return std::nullopt;
  }
  return layout.strides[3] == 1 ? std::optional(layout) : std::nullopt;
}

TensorLayout DenseHeads(const Ints& dims, Element element) {
  return TensorLayout::RowMajor(
      {dims[0], Product(dims, 1, dims.size() - 2), dims.end()[-2], dims.back()}, element);
}

// A tensor that the library reads or writes: where it is, or else in a dense copy.
struct HeadsTensor {
  // A tensor and its gradient share a layout, so either may force a copy of both.
  HeadsTensor(const StridedView& its_view, Element element, Slot slot, Slot twin = {})
      : view(its_view) {
    const std::optional<TensorLayout> found = InPlace(view, element);
    is_copied = !found || slot.element != element || (twin && twin.element != element);
    layout = is_copied ? DenseHeads(view.dims, element) : *found;
  }
  Slot Read(Slot slot, Recipe& recipe) const {
    return is_copied ? recipe.Staged(slot, view, layout.element) : slot;
  }
  // Where the library writes it, and the step that then moves it to `slot`.
  Slot Target(Slot slot, Recipe& recipe) const {
    return is_copied ? recipe.Temporary(Product(view.dims), layout.element) : slot;
  }
  void Deliver(Slot slot, Slot target, Recipe& recipe) const {
    if (is_copied) recipe.CopyView(slot, view, target, StridedView::Dense(view.dims));
  }

  StridedView view;
  TensorLayout layout;
  bool is_copied;
};

// The sizes of the scores, with one batch or one head where the mask and the bias have no more.
Ints BiasSizes(const AttentionPlan& plan) {
  Ints dims = plan.q.dims;
  dims.back() = plan.keys;
  const auto varies = [&](size_t axis) {
    return dims[axis] > 1 && ((!plan.condition.dims.empty() && plan.condition.strides[axis] != 0) ||
                              (!plan.bias.dims.empty() && plan.bias.strides[axis] != 0));
  };
  bool by_head = false;
  for (size_t axis = 1; axis + 2 < dims.size(); ++axis) by_head |= varies(axis);
  if (!varies(0)) dims[0] = 1;
  if (!by_head) std::fill(dims.begin() + 1, dims.end() - 2, 1);
  return dims;
}

Slot WriteScoreBias(const Task& task, const AttentionPlan& plan, Recipe& recipe) {
  const AttentionBody& body = plan.body;
  const bool fills = body.fills != body.kNowhere;
  const Slot condition = task.In(fills ? body.condition_operand() : -1),
             fill = task.In(fills ? body.condition_operand() + 1 : -1),
             bias = task.In(body.adds_bias ? body.bias_operand() : -1);
  if (!condition && !bias) return {};
  const Ints dims = BiasSizes(plan);
  const auto spread = [&](Slot slot, const StridedView& view) {
    return StridedView{dims, slot ? view.strides : Ints(dims.size())};
  };
  const auto is_fixed = [](Slot slot) { return !slot || slot.constant; };
  const Slot sum = recipe.Temporary(Product(dims), Element::kF32,
                                    is_fixed(condition) && is_fixed(fill) && is_fixed(bias));
  recipe.Launch(
      ScoreBias{recipe.WalkOf({spread(condition, plan.condition), spread(bias, plan.bias)}),
                body.fills == body.kWhereTrue},
      Product(dims), {sum, condition, fill, bias});
  return sum;
}

// The library's gradient reads the result and the statistics of its forward pass. A plan keeps
// neither, so that runs again first.
std::vector<Route> GradientRoutes(const Task& task, const AttentionPlan& plan,
                                  const std::array<HeadsTensor, 3>& factors,
                                  const HeadsTensor& result, AttentionCall forward) {
  using enum AttentionBody::Operand;
  // A copy that repeats keys for several heads would need its gradients summed.
  for (const int i : {kQ, kK, kV}) {
    if (Product(factors[i].view.dims) != task.Elements(i)) return {};
  }
  AttentionCall backward = forward;
  forward.phase = Phase::kForwardToTrain, backward.phase = Phase::kBackward;
  const auto write = [=](const Task& placed, const Engine& engine, Recipe& recipe) {
    std::vector<Slot> slots(kLibraryArgumentCount);
    slots[kResult] = recipe.Temporary(Product(result.view.dims), result.layout.element);
    slots[kBias] = WriteScoreBias(placed, plan, recipe);
    slots[kStatistics] = recipe.Temporary(plan.heads * plan.queries);
    slots[kResultGradient] = result.Read(placed.operands.back(), recipe);
    for (const int i : {kQ, kK, kV}) {
      slots[std::array{kFirst, kSecond, kValues}[i]] = factors[i].Read(placed.In(i), recipe);
      slots[kFirstGradient + i] = factors[i].Target(placed.Out(i), recipe);
    }
    recipe.Call(engine, slots);
    for (const int i : {kQ, kK, kV})
      factors[i].Deliver(placed.Out(i), slots[kFirstGradient + i], recipe);
  };
  return {{"cudnn", backward, write, forward}};
}

}  // namespace

std::vector<Route> AttentionRoutes(const Task& task) {
  using enum AttentionBody::Operand;
  const Element element = ProductElement(task);
  std::optional<AttentionPlan> plan = AttentionPlan::Of(task.op, task.in);
  if (!plan || !plan->body.is_basic() || BytesOf(element) != 2 || plan->q.dims.size() < 3 ||
      plan->keys == 1 || plan->depth % kWide != 0 || plan->value_depth % kWide != 0)
    return {};
  // The library only adds to the scores, and a row that is all -inf gives zeros there.
  const AttentionBody& body = plan->body;
  const std::optional<double> scale = task.in[kScale].KnownScalar();
  const bool fills = body.fills != body.kNowhere;
  if (!scale ||
      (fills && !(task.in[body.condition_operand() + 1].KnownScalar().value_or(0) <=
                  ScoreBias::kAbsorbing)) ||
      (body.replaces_nan && task.in[body.replacement_operand()].KnownScalar() != 0))
    return {};

  const size_t rows = plan->k.dims.size() - 2;
  std::swap(plan->k.dims[rows], plan->k.dims.back());
  std::swap(plan->k.strides[rows], plan->k.strides.back());
  // The library shares keys and values among heads itself.
  for (size_t end = rows; end > 1; --end) {
    const size_t axis = end - 1;
    if (plan->k.strides[axis] != 0 || plan->v.strides[axis] != 0) break;
    plan->k.dims[axis] = plan->v.dims[axis] = 1;
  }
  const bool is_gradient = Holds<op::AttentionGrad>(task.op);
  const auto factor = [&](const StridedView& view, int operand) {
    return HeadsTensor(view, element, task.In(operand), is_gradient ? task.Out(operand) : Slot());
  };
  const HeadsTensor q = factor(plan->q, kQ), k = factor(plan->k, kK), v = factor(plan->v, kV),
                    result(plan->result, element, is_gradient ? task.operands.back() : task.Out());
  AttentionCall call{q.layout, k.layout, v.layout, result.layout, {}, static_cast<float>(*scale)};
  if (fills || body.adds_bias) call.bias = DenseHeads(BiasSizes(*plan), Element::kF32);
  if (is_gradient) return GradientRoutes(task, *plan, {q, k, v}, result, call);
  return {{"cudnn", call, [=](const Task& placed, const Engine& engine, Recipe& recipe) {
             const Slot y = result.Target(placed.Out(), recipe);
             recipe.Call(engine,
                         {y, q.Read(placed.In(kQ), recipe), k.Read(placed.In(kK), recipe),
                          WriteScoreBias(placed, *plan, recipe), v.Read(placed.In(kV), recipe)});
             result.Deliver(placed.Out(), y, recipe);
           }}};
}

}  // namespace grapnel::cuda
