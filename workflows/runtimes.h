#ifndef GRAPNEL_WORKFLOWS_RUNTIMES_H_
#define GRAPNEL_WORKFLOWS_RUNTIMES_H_

#include <vector>

#include "workflows/execute.h"

// A card is priced as some runtime would run the model, so the graph is first made the one that
// this runtime would see.

namespace grapnel {

// A graph runtime that is not allowed to optimize runs node by node. Grapnel's own backend takes
// only some cards and precisions, and gets a host for the nodes that leave the card.
absl::StatusOr<Device> AsPriced(Device device, const ExecutionOptions& options);
// What a CUDA session in the card's precision would be optimized for, whichever card it runs on.
Device DeviceOfCudaSession(const Device& card, const ExecutionOptions& options);

// Has a card count a model in 16 bits, and multiply as it is stored unless it was asked for 16 bits
// or fewer.
void StoreHalves(Precision stored, Device& device);
// Our passes know norms and attention only in f32. If most of a graph's weights have 16 bits, this
// makes it all f32 and calls StoreHalves(). The graph is then only good for a price.
absl::Status WidenHalves(Graph& graph, Device& device);

// To a card's runtime, quantizing and dequantizing around a product only say how narrow it is. If
// most of a graph's weights are quantized, this takes those ops away and calls StoreHalves() with
// their precision. The graph is then only good for a price.
absl::Status TakeQuantizingAsPrecision(Graph& graph, Device& device);

// A decoder with latent attention is read in the form that suits decoding. For a prompt, runtimes
// first make each head's keys and values, which takes under a third of the work. Any other model,
// or a part of one, stays as it is.
void ExpandLatentsOfPrompt(Model& model);

// As opposed to PyTorch's scaled_dot_product_attention.
bool HasHandWrittenAttention(const Graph& graph);

// For a device with a runtime, and a graph that is specialized. The result is the same on any card.
absl::StatusOr<std::vector<Decision>> RewriteAsRuntime(Graph& graph, const Device& device,
                                                       const ExecutionOptions& options,
                                                       const HostRules& host);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_RUNTIMES_H_
