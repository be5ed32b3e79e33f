#include "plan/memory/arena_packing.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "absl/container/btree_map.h"

namespace grapnel {
namespace {

// Ranges of offsets, which are joined where they touch.
class OffsetRanges {
 public:
  void Add(int64_t begin, int64_t end) {
    auto touching = begin_by_end_.lower_bound(begin);
    while (touching != begin_by_end_.end() && touching->second <= end) {
      begin = std::min(begin, touching->second), end = std::max(end, touching->first);
      touching = begin_by_end_.erase(touching);
    }
    begin_by_end_.insert(touching, {end, begin});
  }

  // The first offset from `offset` on with so many free bytes.
  int64_t FreeFrom(int64_t offset, int64_t bytes) const {
    for (auto range = begin_by_end_.upper_bound(offset);
         range != begin_by_end_.end() && range->second < offset + bytes; ++range)
      offset = range->first;
    return offset;
  }

 private:
  absl::btree_map<int64_t, int64_t> begin_by_end_;
};

// Which offsets are taken at which steps, as a segment tree. Span 1 is all the steps, and span i
// has the halves 2i and 2i + 1. A block's life is then a few whole spans, and it meets the blocks
// that live at some step of those, or throughout a span above them.
class Occupancy {
 public:
  explicit Occupancy(size_t steps) : steps_(std::bit_ceil(steps)), spans_(2 * steps_) {}

  // Takes the lowest offset that is free for the block's whole life.
  int64_t Place(const MemoryPlan::Block& block) {
    whole_.clear(), above_.clear();
    Cover(block, 1, 0, steps_);
    int64_t offset = 0;
    for (int64_t tried = -1; tried != offset;) {
      tried = offset;
      for (const Span* span : above_) offset = span->throughout.FreeFrom(offset, block.bytes);
      for (const Span* span : whole_) offset = span->at_some_step.FreeFrom(offset, block.bytes);
    }
    for (Span* span : whole_) span->throughout.Add(offset, offset + block.bytes);
    for (const std::vector<Span*>* spans : {&whole_, &above_}) {
      for (Span* span : *spans) span->at_some_step.Add(offset, offset + block.bytes);
    }
    return offset;
  }

 private:
  struct Span {
    OffsetRanges throughout, at_some_step;
  };

  void Cover(const MemoryPlan::Block& block, size_t span, size_t begin, size_t end) {
    if (end <= block.first_step || block.last_step < begin) return;
    const bool is_whole = block.first_step <= begin && end - 1 <= block.last_step;
    (is_whole ? whole_ : above_).push_back(&spans_[span]);
    if (is_whole) return;
    Cover(block, 2 * span, begin, (begin + end) / 2);
    Cover(block, 2 * span + 1, (begin + end) / 2, end);
  }

  size_t steps_;
  std::vector<Span> spans_;
  std::vector<Span*> whole_, above_;  // Of the block that is being placed.
};

}  // namespace

// Blocks that live long go first, since they would otherwise be stranded among short-lived ones.
void RepackArena(MemoryPlan& plan) {
  constexpr size_t kMostBlocks = 20'000;  // Beyond that, the gaps to be passed over add up.
  const std::vector<MemoryPlan::Block>& blocks = plan.blocks;
  if (blocks.size() > kMostBlocks || plan.arena_bytes == kSaturated) return;
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t i) {
    return blocks[i].bytes == 0 || plan.places.at(blocks[i].value).external != nullptr ||
           blocks[i].value->node()->Is<op::Update>();
  });
  Ints best;
  for (const bool weighs_life : {false, true}) {
    std::ranges::stable_sort(order, std::greater(), [&](size_t i) {
      return static_cast<double>(blocks[i].bytes) *
             static_cast<double>(weighs_life ? blocks[i].last_step - blocks[i].first_step + 1 : 1);
    });
    Occupancy occupancy(plan.order.size());
    Ints offsets(blocks.size(), -1);
    int64_t size = 0;
    for (const size_t i : order) {
      offsets[i] = occupancy.Place(blocks[i]);
      size = std::max(size, offsets[i] + blocks[i].bytes);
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
