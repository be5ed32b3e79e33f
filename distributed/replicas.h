#ifndef GRAPNEL_DISTRIBUTED_REPLICAS_H_
#define GRAPNEL_DISTRIBUTED_REPLICAS_H_

#include "costs/estimator.h"
#include "distributed/options.h"
#include "distributed/step_cost.h"

namespace grapnel {

// The parts of a step that was priced whole, on one card or on several that each run all of it and
// sum their gradients. Its five parts of memory add up to the cost's peak: gradients take the room
// of activations that are done with, and the activations are what the arena needs beyond them.
StepCost CostOfReplicas(const Graph& step, const GraphCost& cost, const Device& device,
                        const DistributedOptions& options);

}  // namespace grapnel

#endif  // GRAPNEL_DISTRIBUTED_REPLICAS_H_
