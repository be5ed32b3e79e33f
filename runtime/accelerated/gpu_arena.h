#ifndef GRAPNEL_RUNTIME_ACCELERATED_GPU_ARENA_H_
#define GRAPNEL_RUNTIME_ACCELERATED_GPU_ARENA_H_

#include <vector>

#include "kernels/cuda/gpu.h"
#include "plan/execution_plan.h"

namespace grapnel {

// A session's values and scratch memory on the card. They share one allocation as the plan lays
// them out, unless the card checks bounds: a tool sees an overrun only at an allocation's end.
class GpuArena {
 public:
  // `scratch_bytes` is by step. The plan must outlive the arena.
  absl::Status Allocate(cuda::Gpu& gpu, const ExecutionPlan& plan,
                        const std::vector<int64_t>& scratch_bytes);

  // For a value that a node computes.
  std::byte* AddressOf(const Value& value) const;
  std::byte* ScratchOf(size_t step) const;

 private:
  const ExecutionPlan* plan_ = nullptr;
  cuda::Memory whole_;
  std::vector<cuda::Memory> blocks_, scratch_;  // In place of the whole.
};

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_ACCELERATED_GPU_ARENA_H_
