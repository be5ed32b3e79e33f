#ifndef GRAPNEL_COSTS_SCHEDULING_RESIZING_RESIZED_MEMORY_H_
#define GRAPNEL_COSTS_SCHEDULING_RESIZING_RESIZED_MEMORY_H_

#include <vector>

#include "costs/scheduling/resizing/resizer.h"

namespace grapnel {

// The bytes of the anchor's memory plan at other sizes. Its order, and which values share a block,
// stay as they are. Only the blocks' sizes change, and so the gaps between them.
class ResizedMemory {
 public:
  ResizedMemory(const MatchedSamples& matched, const Resizer& resizer);

  // Sets the plan's totals, from the facts of each form.
  void SetBytes(const std::vector<Facts>& facts, MemoryPlan& plan) const;

 private:
  // A block's size, by the elements of a form. A card may hold fewer bytes than the type has.
  struct Extent {
    int form = 0;
    double bytes_each = 0;
    bool operator==(const Extent&) const = default;
  };
  // Blocks outside the arena, of one extent.
  struct Share {
    int extent = 0;
    int64_t MemoryPlan::* total = nullptr;
    int64_t count = 0;
  };
  struct Event {
    int block = 0, extent = 0;
    bool takes = false;  // Or else it releases.
  };

  int IndexOf(const Extent& extent);
  void AddShare(int extent, int64_t MemoryPlan::* total);
  int64_t ArenaBytes(const Ints& bytes) const;

  std::vector<Extent> extents_;
  std::vector<Share> shares_;
  std::vector<Event> events_;
  size_t block_count_ = 0;
  MemoryPlan fixed_;  // The totals, without the shares.
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_SCHEDULING_RESIZING_RESIZED_MEMORY_H_
