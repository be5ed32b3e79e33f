#include "workflows/sharded_step.h"

#include <tuple>

#include "base/status.h"
#include "distributed/search.h"
#include "formats/huggingface/decoder.h"
#include "formats/training_form.h"
#include "workflows/runtimes.h"
#include "workflows/sizes/input_shapes.h"
#include "workflows/training.h"
#include "workflows/weights.h"

namespace grapnel {
namespace {

// The model's types may set the device's.
absl::StatusOr<TrainedModel> ModelToShard(const ForwardModel& forward, Device& device) {
  if (IsWholeDecoder(forward.graph)) {
    ASSIGN_OR_RETURN(huggingface::Architecture architecture,
                     huggingface::ArchitectureOf(forward.graph));
    architecture.storage = forward.graph.source.storage;
    StoreAsDecoder(forward.graph, device);
    return TrainedModel::OfDecoder(std::move(architecture), forward.request.options);
  }
  ASSIGN_OR_RETURN(TrainingForm form, TrainingFormOf(forward.graph));
  TrainedModel model{std::move(form.graph), forward.request.options};
  model.options.is_trained = std::move(form.is_trained);
  model.options.tracks_biased_variance = form.tracks_biased_variance;
  RETURN_IF_ERROR(StripWeightsIfLarge(model.graph));
  RETURN_IF_ERROR(WidenHalves(model.graph, device));
  return model;
}

}  // namespace

bool IsWholeDecoder(const Graph& graph) {
  return huggingface::IsDecoder(graph) && FindOutput(graph, "logits") != nullptr &&
         FindInput(graph, "input_ids") != nullptr;
}

void StoreAsDecoder(const Graph& graph, Device& device) {
  const auto architecture = huggingface::ArchitectureOf(graph);
  if (device.card && device.runtime && architecture.ok() && IsHalf(architecture->dtype))
    StoreHalves(architecture->dtype == DType::kBf16 ? Precision::kBf16 : Precision::kFp16, device);
}

bool IsShardedStep(const Model& model) {
  return model.forward && (model.forward->request.parallel.is_sharded() ||
                           model.forward->request.options.checkpoint);
}

absl::StatusOr<PricedModel> PriceShardedStep(Model model, Device device, Notes& notes) {
  if (!device.card || !device.runtime)
    return Invalid("a sharded or checkpointed step is priced on a card, as in --device h100");
  if (model.max_bytes)
    return Invalid(
        "--recompute plans a step that is not sharded; choose a policy with --checkpoint");
  const DistributedOptions& options = model.forward->request.parallel;
  ASSIGN_OR_RETURN(TrainedModel trained, ModelToShard(*model.forward, device));
  model.graph = trained.graph.Clone();
  std::erase_if(model.shapes,
                [&](const auto& entry) { return FindInput(model.graph, entry.first) == nullptr; });
  ASSIGN_OR_RETURN(const ShapeMap shapes, ChooseShapes(model, UnknownSizes::kAsk, notes));
  StepPricer pricer(std::move(trained), std::move(device), options);
  PricedModel priced;
  ASSIGN_OR_RETURN(priced.step, PriceLayouts(pricer, shapes, options));
  priced.device = pricer.DeviceFor(priced.step->layout);
  ASSIGN_OR_RETURN(std::tie(priced.graph, priced.cost),
                   std::move(pricer).KernelsOf(shapes, *priced.step));
  return priced;
}

}  // namespace grapnel
