#include "tests/cuda/emulated_gpu.h"

// Linked with the library, this lets a caller's own arrays stand for tensors on the card.
absl::StatusOr<std::unique_ptr<grapnel::cuda::Gpu>> grapnel::cuda::OpenGpu(int ordinal) {
  auto gpu = std::make_unique<testing::EmulatedGpu>();
  gpu->ordinal = ordinal;
  gpu->manages_host_memory = true;
  return gpu;
}
