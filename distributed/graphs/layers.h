#ifndef GRAPNEL_DISTRIBUTED_GRAPHS_LAYERS_H_
#define GRAPNEL_DISTRIBUTED_GRAPHS_LAYERS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/graph.h"

// Frameworks gather, checkpoint and pipeline a model layer by layer. A step is cut into *blocks*
// likewise: block 0 is what comes before the first layer, block i is layer i, and the last block is
// what follows the layers, such as an output head and the loss.
//
// The edges are marked in the forward graph, with a send that goes nowhere. Its gradient is a
// receive with the same tag, and no pass fuses across either, so both passes of the finished step
// can be cut at the same places.

namespace grapnel {

// An edge is a tensor that all of the model's activations pass through. A layer starts at one, and
// holds one attention with what follows it. Without attention it is a residual block, or else one
// product. `received` are the inputs that a pipeline's stage gets from the one before.
absl::Status MarkLayers(Graph& forward, const std::vector<std::string>& received = {});

// The block that follows this edge in the forward pass, or 0 if the node marks none.
int EdgeMarkedBy(const Node& node);

struct StepBlocks {
  int count = 1;
  // These are by node id.
  std::vector<int> block;
  std::vector<bool> is_backward, is_repeated;
  std::vector<Node*> order;  // The blocks' forward passes, and then their backward ones in reverse.

  // For a step that was derived from a marked graph.
  static absl::StatusOr<StepBlocks> Of(const Graph& step);
  bool IsLayer(int number) const { return number > 0 && number + 1 < count; }
};

}  // namespace grapnel

#endif  // GRAPNEL_DISTRIBUTED_GRAPHS_LAYERS_H_
