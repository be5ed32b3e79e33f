#include "workflows/sessions/open_plans.h"

#include <algorithm>

#include "base/status.h"
#include "costs/estimator.h"
#include "optimizers/specialization/open_sizes.h"

namespace grapnel {

// A card and a memory budget need every size beforehand, and plugins are promised them.
OpenPlans::OpenPlans(const Model& model, const ExecutionOptions& options)
    : model_(model),
      options_(options),
      applies_(options.session.backend == BackendKind::kCpu && !options.max_bytes &&
               !model.extensions.backend && model.extensions.rules.passes.empty() &&
               model.extensions.rules.ops.empty()) {}

void OpenPlans::AddOwnPlan(const ShapeMap& shapes, const Session& session) {
  constexpr size_t kMostFamilies = 16;
  if (!applies_ || !session.is_static()) return;
  const std::scoped_lock lock(mutex_);
  if (families_.size() == kMostFamilies ||
      std::ranges::any_of(families_,
                          [&](const Family& family) { return family.seen.IsRelated(shapes); }))
    return;
  const Estimator estimator(ForChoosing(options_.session.device()), Estimator::kLeaveUnpriced);
  double us = 0;
  for (const Session::Step& step : session.steps()) us += estimator.Price(*step.node).time_us;
  families_.push_back({OpenShapes(shapes), us});
}

std::optional<OpenPlan> OpenPlans::For(const ShapeMap& shapes,
                                       std::unique_ptr<ResizableSession>& made) {
  const std::scoped_lock lock(mutex_);
  const auto family = std::ranges::find_if(
      families_, [&](const Family& known) { return known.seen.IsRelated(shapes); });
  if (family == families_.end() || family->seen.first() == shapes) return std::nullopt;
  if (!family->seen.Takes(shapes)) {
    // A symbol would hide a size that the model does not allow.
    if (!CheckInputShapes(model_.graph, shapes).ok()) return std::nullopt;
    family->seen = family->seen.Widened(shapes);
    absl::StatusOr<OpenPlan> wider = Optimize(*family, shapes, made);
    if (wider.ok() && (wider->is_as_fast || !family->plan || !family->plan->is_as_fast))
      family->plan = *std::move(wider);
  }
  return family->plan && family->plan->shapes->Takes(shapes) ? family->plan : std::nullopt;
}

std::optional<OpenPlan> OpenPlans::With(const OpenShapes* shapes) {
  const std::scoped_lock lock(mutex_);
  for (const Family& family : families_) {
    if (family.plan && family.plan->shapes.get() == shapes) return family.plan;
  }
  return std::nullopt;
}

absl::StatusOr<OpenPlan> OpenPlans::Optimize(const Family& family, const ShapeMap& shapes,
                                             std::unique_ptr<ResizableSession>& made) const {
  constexpr double kMostSlowdown = 1.03;
  const Device device = options_.session.device();
  ASSIGN_OR_RETURN(Graph graph, Specialize(model_.graph, family.seen.with_symbols(), {}));
  RETURN_IF_ERROR(ReadOpenSizesAtTheirSource(graph));
  RETURN_IF_ERROR(OptimizeToRun(graph, device, options_, {}, shapes).status());
  OpenPlan plan{std::make_shared<OpenShapes>(family.seen),
                std::make_shared<Graph>(std::move(graph))};
  ASSIGN_OR_RETURN(made, ResizableSession::Create(plan.graph, plan.shapes, options_.session));
  ASSIGN_OR_RETURN(const double us, made->Microseconds(family.seen.first(), ForChoosing(device)));
  plan.is_as_fast = us <= kMostSlowdown * family.first_us;
  return plan;
}

}  // namespace grapnel
