#ifndef GRAPNEL_COSTS_GPU_RUN_COST_H_
#define GRAPNEL_COSTS_GPU_RUN_COST_H_

#include "costs/estimator.h"

namespace grapnel {

// The sum over the plan of the device's runtime, for a card that has one.
absl::StatusOr<GraphCost> PriceRun(const Graph& graph, const Estimator& estimator);
// The same times, more quickly, with no memory and with the nodes in any valid order.
absl::StatusOr<GraphCost> PriceLaunches(const Graph& graph, const Estimator& estimator);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_GPU_RUN_COST_H_
