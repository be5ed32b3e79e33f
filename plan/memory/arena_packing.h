#ifndef GRAPNEL_PLAN_MEMORY_ARENA_PACKING_H_
#define GRAPNEL_PLAN_MEMORY_ARENA_PACKING_H_

#include "plan/memory/memory_plan.h"

namespace grapnel {

// Lays out the arena again with all lifetimes in view, if that makes it smaller. Handing out memory
// in the order of running leaves gaps, which a graph that is short of memory cannot spare.
void RepackArena(MemoryPlan& plan);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_MEMORY_ARENA_PACKING_H_
