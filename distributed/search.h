#ifndef GRAPNEL_DISTRIBUTED_SEARCH_H_
#define GRAPNEL_DISTRIBUTED_SEARCH_H_

#include "distributed/step_pricer.h"

namespace grapnel {

// The price of the layout that the options give. For "auto" it is that of the fastest one that
// fits, with the ranking. Each layout that is tried takes the fed micro-batch and the same global
// batch.
absl::StatusOr<StepCost> PriceLayouts(StepPricer& pricer, const ShapeMap& shapes,
                                      const DistributedOptions& options);

// The layout of options that are not "auto", for a micro-batch of so many samples.
absl::StatusOr<TrainingLayout> LayoutOf(const StepPricer& pricer, const DistributedOptions& options,
                                        int64_t batch);

}  // namespace grapnel

#endif  // GRAPNEL_DISTRIBUTED_SEARCH_H_
