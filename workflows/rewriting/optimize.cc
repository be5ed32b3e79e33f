#include "workflows/rewriting/optimize.h"

#include "base/memory.h"
#include "base/status.h"
#include "graph/step.h"
#include "optimizers/memory/fit.h"
#include "optimizers/training/derive.h"
#include "plan/memory/schedule.h"
#include "workflows/rewriting/verification.h"
#include "workflows/sizes/input_shapes.h"

namespace grapnel {
namespace {

// Assumed sizes may not suit the graph. Its nodes are then priced one by one at assumed sizes.
absl::StatusOr<GraphCost> Predict(const Graph& graph, const Device& device) {
  return Estimator(device, Estimator::kAssume).Price(graph);
}

// A schedule is for one set of sizes. The gradients of a step's losses stay inputs, though they
// lose their defaults.
absl::Status FixAllSizes(Model& model, Notes& notes) {
  ASSIGN_OR_RETURN(ShapeMap shapes, ChooseShapes(model, UnknownSizes::kAsk, notes));
  ASSIGN_OR_RETURN(const Graph sized, Specialize(model.graph, shapes, model.values));
  for (const Node* output : sized.NodesOf<op::Output>()) {
    const std::string seed = output->As<op::Output>()->tensor + ".grad";
    const Node* input = PartOf(*output) == Part::kData ? FindInput(model.graph, seed) : nullptr;
    if (input != nullptr && !IsZeroUnlessFed(*input))
      shapes.emplace(seed, output->input(0)->shape());
  }
  ASSIGN_OR_RETURN(model.graph, Specialize(model.graph, shapes, {}));
  for (ShapeMap* given : {&shapes, &model.shapes})
    std::erase_if(
        *given, [&](const auto& entry) { return FindInput(model.graph, entry.first) == nullptr; });
  std::erase_if(model.values,
                [&](const auto& entry) { return !model.shapes.contains(entry.first); });
  model.dims.clear();
  return absl::OkStatus();
}

// Repeats the pipeline with a check after each pass.
absl::Status Blame(const Model& model, const ShapeMap& shapes, const VerifierOptions& checks,
                   PipelineOptions options, const Verdict& verdict) {
  options.after_change = [&](const Graph& partial, std::string_view) {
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
  if (options.pipeline.target == Target::kStandard && !model.graph.source.dialect.is_written)
    options.pipeline.target = Target::kCpu;
  if (options.pipeline.target == Target::kStandard &&
      (model.max_bytes || IsTrainingStep(model.graph)))
    return Unsupported("only Grapnel's format can hold ",
                       model.max_bytes ? "a schedule" : "a training step",
                       "; write it with --target cpu or cuda");
  if (model.max_bytes) RETURN_IF_ERROR(FixAllSizes(model, notes));
  ASSIGN_OR_RETURN(const ShapeMap given, GivenShapes(model));
  if (options.fix_shapes) RETURN_IF_ERROR(PinShapes(model.graph, given));
  ASSIGN_OR_RETURN(const ShapeMap shapes, ChooseShapes(model, UnknownSizes::kAssume, notes));
  if (!given.empty() && !options.fix_shapes) options.pipeline.expected_shapes = shapes;
  const Device& device = options.pipeline.device;
  const Assumptions assumptions{model.trips};
  OptimizedModel result;
  result.nodes_before = model.nodes, result.priced.device = device, result.priced_shapes = shapes;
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
  if (options.opset) RETURN_IF_ERROR(RaiseOpset(result.graph, *options.opset));
  options.progress("rewriting");
  {
    RemovalTracker tracker(result.graph);
    PipelineOptions tracked = options.pipeline;
    tracked.after_change = [&](const Graph&, std::string_view pass) {
      tracker.AfterPass(pass);
      return absl::OkStatus();
    };
    ASSIGN_OR_RETURN(result.priced.decisions, RunPipeline(result.graph, tracked));
    result.removals = tracker.Removals();
  }
  if (model.max_bytes) {
    ASSIGN_OR_RETURN(FittedGraph fitted, FitInMemory(result.graph, device, *model.max_bytes));
    result.graph = std::move(fitted.graph);
    result.repeated_nodes = fitted.repeated_nodes;
    notes.push_back(absl::StrCat("it fits with ", fitted.repeated_nodes,
                                 " nodes run again, and now takes only these sizes"));
  }

  const VerifierOptions checks{options.tolerance, options.threads, model.extensions.backend};
  Verdict& verdict = result.verdict;
  verdict.message =
      options.verify ? "two copies of the weights do not fit in memory" : "turned off";
  options.progress("verifying");
  if (verifies) verdict = Verify(model, result.graph, shapes, checks);
  if (verdict.outcome == Verdict::kFailed)
    return Blame(model, shapes, checks, options.pipeline, verdict);
  if (options.require_verify && (verdict.outcome != Verdict::kPassed || verdict.share < 1))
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
