#ifndef GRAPNEL_DISTRIBUTED_PRICES_BLOCK_STATES_H_
#define GRAPNEL_DISTRIBUTED_PRICES_BLOCK_STATES_H_

#include "distributed/prices/stages.h"

namespace grapnel {

// From the block's DataGraphs. Frameworks send all of a block's weights in one collective. The
// device has a trainer's runtime.
absl::StatusOr<BlockStates> PriceBlockStates(const BlockPrice& block, const TrainingLayout& layout,
                                             const TrainingOptions& options, const Device& device);

Parallelism ParallelismOf(const TrainingLayout& layout);

}  // namespace grapnel

#endif  // GRAPNEL_DISTRIBUTED_PRICES_BLOCK_STATES_H_
