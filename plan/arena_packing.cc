#include "plan/arena_packing.h"

#include <algorithm>
#include <numeric>

namespace grapnel {

// Blocks that live long go first, since they would otherwise be stranded among short-lived ones.
// Each takes the lowest offset that is free for its whole life.
void RepackArena(MemoryPlan& plan) {
  constexpr size_t kMostBlocks = 20'000;  // The search is quadratic.
  const std::vector<MemoryPlan::Block>& blocks = plan.blocks;
  if (blocks.size() > kMostBlocks || plan.arena_bytes == kSaturated) return;
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t i) {
    return blocks[i].bytes == 0 || plan.places.at(blocks[i].value).external != nullptr ||
           blocks[i].value->node()->Is<op::Update>();
  });
  struct Placed {
    int64_t begin, end;
    size_t first_step, last_step;
  };
  Ints best;
  for (const bool weighs_life : {false, true}) {
    std::ranges::stable_sort(order, std::greater(), [&](size_t i) {
      return static_cast<double>(blocks[i].bytes) *
             static_cast<double>(weighs_life ? blocks[i].last_step - blocks[i].first_step + 1 : 1);
    });
    std::vector<Placed> placed;  // By offset.
    Ints offsets(blocks.size(), -1);
    int64_t size = 0;
    for (const size_t i : order) {
      const MemoryPlan::Block& block = blocks[i];
      int64_t offset = 0;
      for (const Placed& other : placed) {
        if (other.begin >= offset + block.bytes) break;
        if (other.first_step <= block.last_step && block.first_step <= other.last_step)
          offset = std::max(offset, other.end);
      }
      placed.insert(std::ranges::upper_bound(placed, offset, {}, &Placed::begin),
                    {offset, offset + block.bytes, block.first_step, block.last_step});
      offsets[i] = offset;
      size = std::max(size, offset + block.bytes);
    }
    if (size < plan.arena_bytes) plan.arena_bytes = size, best = std::move(offsets);
  }
  if (best.empty()) return;
  Ints moves(blocks.size());
  for (const size_t i : order) moves[i] = best[i] - blocks[i].offset;
  for (auto& [value, place] : plan.places) {
    place.offset = blocks[place.block].bytes == 0 ? 0 : place.offset + moves[place.block];
  }
  for (const size_t i : order) plan.blocks[i].offset = best[i];
}

}  // namespace grapnel
