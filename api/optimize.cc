#include "api/optimize.h"

#include "base/memory.h"
#include "base/status.h"
#include "runtime/random_feeds.h"

namespace grapnel {
namespace {

// Assumed sizes may not suit the graph. Its nodes are then priced one by one at assumed sizes.
absl::StatusOr<double> PredictTime(const Graph& graph, const ShapeMap& shapes,
                                   const TensorMap& values, const Device& device) {
  const absl::StatusOr<Graph> pinned = Specialize(graph, shapes, values);
  ASSIGN_OR_RETURN(const GraphCost cost,
                   Estimator(device, Estimator::kAssume).Price(pinned.ok() ? *pinned : graph));
  return cost.time_us;
}

absl::StatusOr<Verifier> MakeVerifier(const Model& model, const ShapeMap& shapes,
                                      const OptimizeOptions& options) {
  if (!options.verify) return Unsupported("turned off");
  // A small file may declare tensors that would take hours, or all of memory, to check.
  constexpr int64_t kMaxFlops = 10'000'000'000'000;
  constexpr int64_t kCopiesHeld = 4;
  ASSIGN_OR_RETURN(const Graph pinned, Specialize(model.graph, shapes, model.values));
  ASSIGN_OR_RETURN(const GraphCost cost,
                   Estimator(options.pipeline.device, Estimator::kLeaveUnpriced).Price(pinned));
  if (cost.work.flops > kMaxFlops ||
      !CheckFitsInMemory(SaturatingMul(cost.peak_bytes(), kCopiesHeld)).ok()) {
    return Unsupported("the graph is too large to run here at these shapes");
  }
  TensorMap feeds = model.values;
  RETURN_IF_ERROR(FillRandomFeeds(model.graph, shapes, feeds));
  return Verifier::Create(model.graph, std::move(feeds), options.tolerance, options.threads);
}

// Repeats the pipeline with a check after each pass.
absl::Status Blame(Graph graph, const Verifier& verifier, PipelineOptions options,
                   const Verdict& verdict) {
  options.after_change = [&](const Graph& partial) {
    const Verdict so_far = verifier.Judge(partial);
    return so_far.outcome == Verdict::kFailed ? absl::InternalError(so_far.message)
                                              : absl::OkStatus();
  };
  absl::Status status = RunPipeline(graph, options).status();
  status.Update(absl::InternalError(verdict.message));
  return Within(status, "verification failed, so nothing was written");
}

std::map<std::string, std::string> SurvivingNames(const Graph& written) {
  std::map<std::string, std::string> names;
  for (const Node* node : written.nodes()) {
    for (int i = 0; i < node->output_count(); ++i) {
      for (const std::string& alias : node->output(i)->aliases)
        names[alias] = node->output(i)->name();
    }
  }
  for (const Node* node : written.nodes()) {
    if (const auto* input = node->As<op::Input>()) names[input->tensor] = input->tensor;
    if (const auto* output = node->As<op::Output>()) names[output->tensor] = output->tensor;
  }
  return names;
}

}  // namespace

absl::StatusOr<OptimizedModel> OptimizeModel(Model model, const OptimizeOptions& options,
                                             Notes& notes) {
  if (options.fix_shapes) RETURN_IF_ERROR(PinShapes(model.graph, model.shapes));
  ASSIGN_OR_RETURN(const ShapeMap shapes, ChooseShapes(model, UnknownSizes::kAssume, notes));
  const Device& device = options.pipeline.device;
  OptimizedModel result{.graph = model.graph.Clone(),
                        .format = options.pipeline.target == Target::kStandard
                                      ? ModelFormat::kGraphDef
                                      : ModelFormat::kNative};
  result.before.nodes = model.graph.size();
  ASSIGN_OR_RETURN(result.before.time_us, PredictTime(model.graph, shapes, model.values, device));
  const absl::StatusOr<Verifier> verifier = MakeVerifier(model, shapes, options);
  if (!verifier.ok()) model.graph = Graph();  // Folding may then free each weight that it replaces.

  ASSIGN_OR_RETURN(result.decisions, RunPipeline(result.graph, options.pipeline));
  result.verdict = verifier.ok()
                       ? verifier->Judge(result.graph)
                       : Verdict{Verdict::kSkipped, std::string(verifier.status().message())};
  if (result.verdict.outcome == Verdict::kFailed)
    return Blame(std::move(model.graph), *verifier, options.pipeline, result.verdict);

  ASSIGN_OR_RETURN(const Graph written, AsWritten(result.graph, result.format));
  result.after.nodes = written.size();
  result.names = SurvivingNames(written);
  ASSIGN_OR_RETURN(result.after.time_us, PredictTime(result.graph, shapes, model.values, device));
  return result;
}

}  // namespace grapnel
