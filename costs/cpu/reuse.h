#ifndef GRAPNEL_COSTS_CPU_REUSE_H_
#define GRAPNEL_COSTS_CPU_REUSE_H_

#include <vector>

#include "plan/memory/memory_plan.h"

namespace grapnel {

// Follows a schedule, and says how many bytes other nodes have touched since each operand's last
// use. That decides which cache still holds it. Weights and inputs were last used a whole run ago.
class ReuseTracker {
 public:
  explicit ReuseTracker(const MemoryPlan& plan);

  // As in Query. Valid until the next call.
  const std::vector<double>& DistancesOf(const Node& node);
  void Run(const Node& node, int64_t bytes);

 private:
  const MemoryPlan& plan_;
  // Outputs that fill most of the arena, as a decoder's caches do, take no other value's place.
  bool outputs_lie_apart_ = false;
  double footprint_, clock_ = 0;
  std::vector<double> last_use_, distances_;  // The first by block of memory.
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_CPU_REUSE_H_
