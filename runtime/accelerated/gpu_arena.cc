#include "runtime/accelerated/gpu_arena.h"

#include <algorithm>

#include "base/status.h"

namespace grapnel {
namespace {

int64_t ScratchOffset(const ExecutionPlan& plan) {
  constexpr int64_t kWorkspaceAlignment = 256;
  return RoundUp(plan.arena_bytes, kWorkspaceAlignment);
}

}  // namespace

absl::Status GpuArena::Allocate(cuda::Gpu& gpu, const ExecutionPlan& plan,
                                const std::vector<int64_t>& scratch_bytes) {
  plan_ = &plan;
  if (!gpu.checks_bounds()) {
    const int64_t most = scratch_bytes.empty() ? 0 : std::ranges::max(scratch_bytes);
    ASSIGN_OR_RETURN(whole_, gpu.Allocate(SaturatingAdd(ScratchOffset(plan), most)));
    return absl::OkStatus();
  }
  for (const MemoryPlan::Block& block : plan.blocks) {
    if (plan.places.at(block.value).external != nullptr) {
      blocks_.emplace_back();
      continue;
    }
    // The block's own size is rounded up.
    const int64_t bytes = KnownBytes(*block.value) / (plan.narrowed.contains(block.value) ? 2 : 1);
    ASSIGN_OR_RETURN(blocks_.emplace_back(), gpu.Allocate(bytes));
  }
  for (const int64_t bytes : scratch_bytes) {
    ASSIGN_OR_RETURN(scratch_.emplace_back(), gpu.Allocate(bytes));
  }
  return absl::OkStatus();
}

std::byte* GpuArena::AddressOf(const Value& value) const {
  const MemoryPlan::Place& place = plan_->places.at(&value);
  return whole_ ? whole_.get() + place.offset : blocks_[place.block].get();
}

std::byte* GpuArena::ScratchOf(size_t step) const {
  return whole_ ? whole_.get() + ScratchOffset(*plan_) : scratch_[step].get();
}

}  // namespace grapnel
