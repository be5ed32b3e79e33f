#include "workflows/optimize.h"

#include "base/memory.h"
#include "base/status.h"
#include "plan/schedule.h"
#include "workflows/input_shapes.h"
#include "workflows/verification.h"

namespace grapnel {
namespace {

// Assumed sizes may not suit the graph. Its nodes are then priced one by one at assumed sizes.
absl::StatusOr<GraphCost> Predict(const Graph& graph, const Device& device) {
  return Estimator(device, Estimator::kAssume).Price(graph);
}

// Repeats the pipeline with a check after each pass.
absl::Status Blame(const Model& model, const ShapeMap& shapes, const VerifierOptions& checks,
                   PipelineOptions options, const Verdict& verdict) {
  options.after_change = [&](const Graph& partial) {
    const Verdict so_far = Verify(model, partial, shapes, checks);
    return so_far.outcome == Verdict::kFailed ? absl::InternalError(so_far.message)
                                              : absl::OkStatus();
  };
  Graph graph = model.graph.Clone();
  absl::Status status =
      verdict.blames_kernels ? absl::OkStatus() : RunPipeline(graph, options).status();
  status.Update(absl::InternalError(verdict.message));
  return Within(status, "verification failed, so nothing was written");
}

}  // namespace

absl::Status ChooseDevice(const DeviceRequest& request, const ExecutionOptions& execution,
                          OptimizeOptions& options, Notes& notes) {
  SessionOptions session = execution.session;
  session.winograd = options.pipeline.target != Target::kStandard;
  if (options.pipeline.target == Target::kCuda) session.backend = BackendKind::kCuda;
  ASSIGN_OR_RETURN(options.pipeline.device, OpenDevice(request, session, notes));
  options.pipeline.device.takes_any_layout = options.pipeline.target == Target::kStandard;
  options.pipeline.disabled = execution.disabled_passes;
  options.threads = session.threads;
  return absl::OkStatus();
}

absl::StatusOr<OptimizedModel> OptimizeModel(Model model, OptimizeOptions options, Notes& notes) {
  if (options.require_verify && !options.verify)
    return Invalid("verification cannot be both required and turned off");
  options.pipeline.host = model.extensions.rules;
  ASSIGN_OR_RETURN(const ShapeMap given, GivenShapes(model));
  if (options.fix_shapes) RETURN_IF_ERROR(PinShapes(model.graph, given));
  ASSIGN_OR_RETURN(const ShapeMap shapes, ChooseShapes(model, UnknownSizes::kAssume, notes));
  if (!given.empty() && !options.fix_shapes) options.pipeline.expected_shapes = shapes;
  const Device& device = options.pipeline.device;
  const Assumptions assumptions{model.trips};
  OptimizedModel result{
      .nodes_before = model.nodes, .priced = {.device = device}, .priced_shapes = shapes};
  {
    const absl::StatusOr<Graph> pinned =
        SpecializeToPrice(model.graph, shapes, model.values, assumptions);
    ASSIGN_OR_RETURN(const GraphCost cost, Predict(pinned.ok() ? *pinned : model.graph, device));
    result.before_us = cost.time_us;
  }
  // Without a second graph, folding may free each weight that it replaces.
  const bool verifies =
      options.verify && CheckFitsInMemory(SaturatingMul(WeightBytes(model.graph), 2)).ok();
  result.graph = verifies ? model.graph.Clone() : std::move(model.graph);
  ASSIGN_OR_RETURN(result.priced.decisions, RunPipeline(result.graph, options.pipeline));

  const VerifierOptions checks{options.tolerance, options.threads, model.extensions.backend};
  Verdict& verdict = result.verdict;
  verdict.message =
      options.verify ? "two copies of the weights do not fit in memory" : "turned off";
  if (verifies) verdict = Verify(model, result.graph, shapes, checks);
  if (verdict.outcome == Verdict::kFailed)
    return Blame(model, shapes, checks, options.pipeline, verdict);
  if (options.require_verify && verdict.share < 1)
    return Unsupported("not all could be verified, so nothing was written: ", verdict.message);
  if (options.verify && verdict.outcome == Verdict::kSkipped)
    notes.push_back("not verified: " + verdict.message);
  if (verdict.outcome == Verdict::kPartial) notes.push_back("verified in part: " + verdict.message);

  absl::StatusOr<Graph> pinned = SpecializeToPrice(result.graph, shapes, model.values, assumptions);
  result.priced.graph = pinned.ok() ? *std::move(pinned) : result.graph.Clone();
  ASSIGN_OR_RETURN(result.priced.cost, Predict(result.priced.graph, device));
  return result;
}

}  // namespace grapnel
