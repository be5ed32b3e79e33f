#include "distributed/trained_model.h"

#include <algorithm>

#include "base/status.h"
#include "formats/huggingface/decoder.h"

namespace grapnel {

absl::StatusOr<TrainedModel> TrainedModel::OfDecoder(huggingface::Architecture architecture,
                                                     TrainingOptions options) {
  using Layer = huggingface::Architecture::Layer;
  TrainedModel model{.options = std::move(options)};
  if (model.options.losses.empty()) model.options.losses = {std::string(kCrossEntropyLoss)};
  // A pattern may freeze any layer by its name.
  if (model.options.frozen.empty()) {
    // With adapters, no gradient flows out of the first layer.
    const size_t apart = model.options.lora_rank > 0 ? 1 : 0;
    std::vector<Layer> kinds;
    for (const Layer& layer : architecture.layers) {
      size_t kind = std::min(apart, kinds.size());
      while (kind < kinds.size() &&
             (kinds[kind].window != layer.window || kinds[kind].has_experts != layer.has_experts))
        ++kind;
      if (kind == kinds.size()) kinds.push_back(layer);
      model.layers.push_back(static_cast<int>(kind) + 1);
    }
    architecture.layers = std::move(kinds);
  }
  // A sink is one more score in each row of a flash kernel, but our fused gradient does not take
  // it.
  architecture.has_sinks = false;
  // The device says how wide the weights are held, so the graph needs no casts.
  ASSIGN_OR_RETURN(model.graph,
                   huggingface::BuildDecoder(architecture, {.has_cache = false,
                                                            .has_optional_inputs = false,
                                                            .expands_latents = true,
                                                            .weights = DType::kF32}));
  return model;
}

}  // namespace grapnel
