#ifndef GRAPNEL_DISTRIBUTED_PRICES_RANK_MEMORY_H_
#define GRAPNEL_DISTRIBUTED_PRICES_RANK_MEMORY_H_

#include "distributed/prices/stages.h"

namespace grapnel {

struct RankMemory : StepMemory {
  // The share of the allocator's unused blocks that there is no room for. It gives them back and
  // asks for them again all through the step, and the card stops each time.
  double crowding = 0;
};

// The peak of each card at this place in the pipeline.
RankMemory MemoryOfRank(const PlacedStep& step, int64_t rank);

}  // namespace grapnel

#endif  // GRAPNEL_DISTRIBUTED_PRICES_RANK_MEMORY_H_
