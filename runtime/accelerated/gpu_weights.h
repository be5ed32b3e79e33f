#ifndef GRAPNEL_RUNTIME_ACCELERATED_GPU_WEIGHTS_H_
#define GRAPNEL_RUNTIME_ACCELERATED_GPU_WEIGHTS_H_

#include <optional>
#include <vector>

#include "kernels/cuda/recipe.h"
#include "kernels/packed_weights.h"

namespace grapnel {

// Puts one node's constants on the card, unless a plan for other sizes has them there in the same
// form. What is needed only to make another form, such as a filter before it is packed, leaves the
// card again.
struct GpuWeights {
  cuda::Gpu& gpu;
  PackedWeights& shared;
  const cuda::Recipe& recipe;
  std::vector<std::optional<Tensor>> operands;  // Those that are constant.

  // For a constant operand, or a block that the recipe keeps.
  absl::StatusOr<cuda::Memory> MemoryOf(const cuda::Slot& slot) const;
};

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_ACCELERATED_GPU_WEIGHTS_H_
