#ifndef GRAPNEL_WORKFLOWS_SHARDED_STEP_H_
#define GRAPNEL_WORKFLOWS_SHARDED_STEP_H_

#include "workflows/price.h"

namespace grapnel {

// Whether it is a decoder that was built from a config, and still gives its logits.
bool IsWholeDecoder(const Graph& graph);

// A decoder whose config has 16-bit weights trains in them, though its master weights are f32.
void StoreAsDecoder(const Graph& graph, Device& device);

// Whether it is a training step that is spread over cards, or checkpointed as a framework would.
bool IsShardedStep(const Model& model);

// The graph is one rank's, and its nodes cost what the busiest card spends on them in a step. The
// totals are those of the whole step, and of the fullest card.
absl::StatusOr<PricedModel> PriceShardedStep(Model model, Device device, Notes& notes);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_SHARDED_STEP_H_
