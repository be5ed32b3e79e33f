#ifndef GRAPNEL_DISTRIBUTED_PRICES_RANK_MEMORY_H_
#define GRAPNEL_DISTRIBUTED_PRICES_RANK_MEMORY_H_

#include "distributed/prices/stages.h"

namespace grapnel {

// The peak of each card at this place in the pipeline.
StepMemory MemoryOfRank(const PlacedStep& step, int64_t rank);

}  // namespace grapnel

#endif  // GRAPNEL_DISTRIBUTED_PRICES_RANK_MEMORY_H_
