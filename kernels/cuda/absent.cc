#include "kernels/cuda/gpu.h"

namespace grapnel::cuda {

absl::StatusOr<std::unique_ptr<Gpu>> OpenGpu(int /*ordinal*/) {
  return absl::UnavailableError(
      "this Grapnel was built without CUDA; build it with `./dev build --config=cuda`");
}

}  // namespace grapnel::cuda
