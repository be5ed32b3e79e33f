#include "absl/strings/str_cat.h"
#include "tests/cuda/emulated_gpu.h"

// Linked with the command line, this makes `--device cuda` run on an emulated card.
absl::StatusOr<std::unique_ptr<grapnel::cuda::Gpu>> grapnel::cuda::OpenGpu(int ordinal) {
  auto gpu = std::make_unique<testing::EmulatedGpu>();
  gpu->ordinal = ordinal;
  if (ordinal > 0) absl::StrAppend(&gpu->name, " card ", ordinal);
  return gpu;
}
