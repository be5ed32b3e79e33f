#include "costs/scheduling/resizing/resized_memory.h"

#include <algorithm>
#include <cmath>

#include "base/memory.h"
#include "costs/products.h"
#include "graph/step.h"

namespace grapnel {
namespace {

SampledNumber SampledElements(const MatchedSamples& matched, const Value& value) {
  SampledNumber elements;
  for (int i = 0; i < kSizeSamples; ++i)
    elements[i] = matched.TwinOf(value, i).shape().elements().value();
  return elements;
}

int64_t BytesAt(int64_t elements, double bytes_each) {
  return std::llround(std::min(Real(elements) * bytes_each, 1e18));
}

// The memory plan's best fit, for an arena with so few gaps that a list is quicker than a tree.
class GapList {
 public:
  int64_t size() const { return size_; }

  int64_t Take(int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->bytes() >= bytes && (best == gaps_.end() || gap->bytes() < best->bytes()))
        best = gap;
    }
    if (best != gaps_.end()) {
      const int64_t offset = std::exchange(best->begin, best->begin + bytes);
      if (best->bytes() == 0) gaps_.erase(best);
      return offset;
    }
    int64_t offset = size_;
    if (!gaps_.empty() && gaps_.back().end == size_) offset = gaps_.back().begin, gaps_.pop_back();
    size_ = SaturatingAdd(offset, bytes);
    return offset;
  }

  void Release(int64_t offset, int64_t bytes) {
    Gap freed{offset, SaturatingAdd(offset, bytes)};
    auto next = std::ranges::lower_bound(gaps_, offset, {}, &Gap::begin);
    if (next != gaps_.end() && next->begin == freed.end)
      freed.end = next->end, next = gaps_.erase(next);
    if (next != gaps_.begin() && next[-1].end == offset)
      next[-1].end = freed.end;
    else
      gaps_.insert(next, freed);
  }

 private:
  struct Gap {
    int64_t begin, end;
    int64_t bytes() const { return end - begin; }
  };
  std::vector<Gap> gaps_;  // By offset.
  int64_t size_ = 0;
};

// What the value's block holds in each sample.
SampledNumber BlockBytes(const MatchedSamples& matched, const Value& value) {
  SampledNumber bytes;
  for (int i = 0; i < kSizeSamples; ++i) {
    const MemoryPlan& plan = matched.samples[i].cost.plan;
    bytes[i] = plan.blocks[plan.places.at(&matched.TwinOf(value, i)).block].bytes;
  }
  return bytes;
}

// The bytes for each element that give these aligned sizes in every sample, if any do.
std::optional<double> WidthFor(const SampledNumber& elements, const SampledNumber& bytes) {
  const double ratio = Real(bytes[0]) / std::max(Real(elements[0]), 1.0);
  for (const double width : {4.0, 2.0, 8.0, 1.0, 0.5, ratio}) {
    const auto gives = [&](int64_t count, int64_t size) {
      return RoundUp(BytesAt(count, width), kAlignment) == size;
    };
    if (std::ranges::equal(elements, bytes, gives)) return width;
  }
  return std::nullopt;
}

}  // namespace

ResizedMemory::ResizedMemory(const MatchedSamples& matched, const Resizer& resizer) {
  const MemoryPlan& plan = matched.anchor().cost.plan;
  std::vector<SampledNumber> elements(resizer.form_count());
  for (const auto& [value, place] : plan.places)
    elements[resizer.FormOf(*value)] = SampledElements(matched, *value);
  // A value that stays in registers holds only what it reads, which may have another form.
  const auto extent_of = [&](const Value& value) -> Extent {
    const int own = resizer.FormOf(value);
    const SampledNumber bytes = BlockBytes(matched, value);
    const Extent typed{own, Real(SizeOf(value.dtype()))};
    if (RoundUp(KnownBytes(value), kAlignment) == bytes[0] && !matched.anchor().device.card)
      return typed;
    if (const auto width = WidthFor(elements[own], bytes)) return {own, *width};
    for (int form = 0; form < resizer.form_count(); ++form) {
      if (const auto width = WidthFor(elements[form], bytes)) return {form, *width};
    }
    return {own, Real(bytes[0]) / std::max(Real(elements[own][0]), 1.0)};
  };

  fixed_.input_bytes = plan.input_bytes, fixed_.weight_bytes = plan.weight_bytes;
  block_count_ = plan.blocks.size();
  std::vector<std::pair<size_t, Event>> timed;
  for (int index = 0; index < std::ssize(plan.blocks); ++index) {
    const MemoryPlan::Block& block = plan.blocks[index];
    const Node& node = *block.value->node();
    const int form = resizer.FormOf(*block.value);
    if (block.bytes == 0) continue;
    if (node.Is<op::Input, op::Constant>()) {
      if (!resizer.Varies(form) || PartOf(node) == Part::kWeight) continue;
      const auto total =
          node.Is<op::Input>() ? &MemoryPlan::input_bytes : &MemoryPlan::weight_bytes;
      fixed_.*total -= block.bytes;
      AddShare(IndexOf({form, Real(block.bytes) / Real(elements[form][0])}), total);
    } else if (node.Is<op::Update>()) {
      fixed_.updated_bytes += block.bytes;
    } else {
      // A step takes all its blocks before it releases any.
      const int extent = IndexOf(extent_of(*block.value));
      timed.push_back({2 * block.first_step, {index, extent, true}});
      timed.push_back({2 * block.last_step + 1, {index, extent, false}});
    }
  }
  std::ranges::stable_sort(timed, {}, &std::pair<size_t, Event>::first);
  for (const auto& [time, event] : timed) events_.push_back(event);
  while (!events_.empty() && !events_.back().takes) events_.pop_back();
}

int ResizedMemory::IndexOf(const Extent& extent) {
  const auto index = static_cast<int>(std::ranges::find(extents_, extent) - extents_.begin());
  if (index == std::ssize(extents_)) extents_.push_back(extent);
  return index;
}

void ResizedMemory::AddShare(int extent, int64_t MemoryPlan::* total) {
  const auto same = std::ranges::find_if(
      shares_, [&](const Share& share) { return share.extent == extent && share.total == total; });
  ++(same != shares_.end() ? *same : shares_.emplace_back(extent, total)).count;
}

int64_t ResizedMemory::ArenaBytes(const Ints& bytes) const {
  GapList arena;
  Ints offsets(block_count_);
  for (const auto& [block, extent, takes] : events_) {
    if (bytes[extent] == 0) continue;
    if (takes)
      offsets[block] = arena.Take(bytes[extent]);
    else
      arena.Release(offsets[block], bytes[extent]);
  }
  return arena.size();
}

void ResizedMemory::SetBytes(const std::vector<Facts>& facts, MemoryPlan& plan) const {
  Ints bytes;
  bytes.reserve(extents_.size());
  for (const auto& [form, bytes_each] : extents_)
    bytes.push_back(BytesAt(facts[form].shape().elements().value(), bytes_each));
  plan.input_bytes = fixed_.input_bytes, plan.weight_bytes = fixed_.weight_bytes;
  for (const auto& [extent, total, count] : shares_)
    plan.*total = SaturatingAdd(plan.*total, SaturatingMul(bytes[extent], count));
  for (int64_t& size : bytes) size = RoundUp(size, kAlignment);
  plan.updated_bytes = fixed_.updated_bytes;
  plan.arena_bytes = SaturatingAdd(ArenaBytes(bytes), plan.updated_bytes);
}

}  // namespace grapnel
