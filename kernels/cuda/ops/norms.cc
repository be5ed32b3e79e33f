#include "graph/standard_bodies.h"
#include "kernels/cuda/routes.h"

// RMSNorm, and the gradients of both norms, as cuDNN takes them. LayerNorm itself is always ours,
// which gives exactly its bias for a row that is flat.

namespace grapnel::cuda {
namespace {

Slot InFloats(const Task& task, int operand, Recipe& recipe) {
  return recipe.Staged(task.In(operand), StridedView::Dense(task.InSizes(operand)), Element::kF32);
}

std::vector<Route> ForwardRoutes(const Task& task) {
  using enum NormBody::Operand;
  const std::optional<double> epsilon = task.in[kEpsilon].KnownScalar();
  if (!IsRowNorm(task) || !epsilon || NormBody::Of(std::get<op::Composite>(task.op))->centers)
    return {};
  const NormCall call{.rows = task.Elements() / task.Channels(),
                      .columns = task.Channels(),
                      .centers = false,
                      .epsilon = static_cast<float>(*epsilon),
                      .element = task.In(kX).element,
                      .result_element = task.Out().element};
  return {{"cudnn", call, [](const Task& placed, const Engine& engine, Recipe& recipe) {
             recipe.Call(engine, {placed.Out(), placed.In(kX), InFloats(placed, kScale, recipe),
                                  InFloats(placed, kBias, recipe)});
           }}};
}

// The library's gradient reads the statistics that its forward pass keeps. A plan keeps none, so
// that runs again first.
std::vector<Route> GradientRoutes(const Task& task, const op::NormGrad& grad) {
  enum { kDy, kX, kWeights };
  if (task.Out(1).element != Element::kF32 || task.Out(2).element != Element::kF32) return {};
  const Element element = task.In(kX).element;
  NormCall forward{.rows = task.Elements() / task.Channels(),
                   .columns = task.Channels(),
                   .centers = grad.centers,
                   .epsilon = grad.epsilon,
                   .element = element,
                   .result_element = element,
                   .phase = Phase::kForwardToTrain};
  NormCall backward = forward;
  backward.phase = Phase::kBackward;
  const auto write = [=](const Task& placed, const Engine& engine, Recipe& recipe) {
    std::vector<Slot> slots(kLibraryArgumentCount);
    slots[kResult] = recipe.Temporary(placed.Elements(), element);
    slots[kFirst] = placed.In(kX);
    // The bias's values play no part, so the scale stands for it.
    slots[kSecond] = slots[kBias] = InFloats(placed, kWeights, recipe);
    slots[kMeans] = recipe.Temporary(forward.rows);
    slots[kStatistics] = recipe.Temporary(forward.rows);
    slots[kResultGradient] =
        recipe.Staged(placed.In(kDy), StridedView::Dense(placed.OutSizes()), element);
    const Slot dx = slots[kFirstGradient] = CoreSlot(placed, element, recipe);
    slots[kSecondGradient] = placed.Out(1), slots[kThirdGradient] = placed.Out(2);
    recipe.Call(engine, std::move(slots));
    FinishProduct(placed, dx, /*fused=*/false, recipe);
  };
  return {{"cudnn", backward, write, forward}};
}

}  // namespace

std::vector<Route> NormRoutes(const Task& task) {
  const auto* grad = std::get_if<op::NormGrad>(&task.op);
  return grad != nullptr ? GradientRoutes(task, *grad) : ForwardRoutes(task);
}

}  // namespace grapnel::cuda
