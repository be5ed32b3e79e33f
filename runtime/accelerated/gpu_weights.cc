#include "runtime/accelerated/gpu_weights.h"

#include "base/status.h"

namespace grapnel {
namespace {

absl::StatusOr<cuda::Memory> Uploaded(cuda::Gpu& gpu, const Tensor& constant) {
  const int64_t bytes = constant.type().bytes();
  ASSIGN_OR_RETURN(cuda::Memory memory, gpu.Allocate(bytes));
  RETURN_IF_ERROR(gpu.Upload(memory.get(), constant.bytes().view.data(), bytes));
  return memory;
}

absl::StatusOr<cuda::Memory> Derived(const GpuWeights& weights, int block) {
  const cuda::Recipe& recipe = weights.recipe;
  cuda::Addresses at;
  at.operands.resize(weights.operands.size());
  at.kept.resize(recipe.kept().size());
  std::vector<cuda::Memory> sources;
  for (const cuda::Slot& slot : recipe.SourcesOf(block)) {
    ASSIGN_OR_RETURN(sources.emplace_back(), weights.MemoryOf(slot));
    (slot.kind == cuda::Slot::kKept ? at.kept : at.operands)[slot.at] = sources.back().get();
  }
  ASSIGN_OR_RETURN(cuda::Memory memory, weights.gpu.Allocate(recipe.kept()[block].bytes));
  at.kept[block] = memory.get();
  RETURN_IF_ERROR(recipe.EnqueueSetup(block, weights.gpu, at));
  return memory;
}

}  // namespace

absl::StatusOr<cuda::Memory> GpuWeights::MemoryOf(const cuda::Slot& slot) const {
  if (slot.kind == cuda::Slot::kOperand) {
    const Tensor& constant = *operands[slot.at];
    return shared.Get({constant}, "card", [&] { return Uploaded(gpu, constant); });
  }
  const cuda::Kept& block = recipe.kept()[slot.at];
  const auto derive = [&] { return Derived(*this, static_cast<int>(slot.at)); };
  if (block.source < 0) return derive();
  return shared.Get({*operands[block.source]}, "card" + block.form, derive);
}

}  // namespace grapnel
