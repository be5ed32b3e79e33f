#ifndef GRAPNEL_COSTS_GPU_RUN_COST_H_
#define GRAPNEL_COSTS_GPU_RUN_COST_H_

#include "costs/estimator.h"

namespace grapnel {

// The sum over the plan of the device's runtime, for a card that has one. With `whole`, the graph
// is a few layers of a larger one, whose bytes and order that gives. The order may then list a node
// many times, though `parts` counts its kernels once.
absl::StatusOr<GraphCost> PriceRun(const Graph& graph, const Estimator& estimator,
                                   const MemoryPlan* whole = nullptr);
// The same times, more quickly, with no memory and with the nodes in any valid order.
absl::StatusOr<GraphCost> PriceLaunches(const Graph& graph, const Estimator& estimator);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_GPU_RUN_COST_H_
