#ifndef GRAPNEL_OPTIMIZERS_TRAINING_ADAPTERS_H_
#define GRAPNEL_OPTIMIZERS_TRAINING_ADAPTERS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "graph/graph.h"

namespace grapnel {

// LoRA (arXiv 2106.09685). Each linear layer of a specialized graph, but for the routers and the
// output head, gets two thin matrices beside its own:
//
//   x W'  ->  x W' + (x A') B'        A is [rank, inputs], and B is [outputs, rank]
//
// B starts as zeros, so no result changes. For a weight "X.weight" they are named "X.lora_A.weight"
// and "X.lora_B.weight". Gives their constants.
absl::StatusOr<std::vector<Node*>> AddAdapters(Graph& graph, int64_t rank);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_TRAINING_ADAPTERS_H_
