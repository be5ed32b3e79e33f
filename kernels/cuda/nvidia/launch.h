#ifndef GRAPNEL_KERNELS_CUDA_NVIDIA_LAUNCH_H_
#define GRAPNEL_KERNELS_CUDA_NVIDIA_LAUNCH_H_

#include <cuda_runtime.h>

#include "kernels/cuda/device/all.h"

namespace grapnel::cuda::nvidia {

// With `overlaps`, which needs compute capability 9.0, the kernel is set up on the card while the
// one before it still runs.
cudaError_t Launch(const OwnKernel& kernel, int threads, const Arguments& arguments,
                   cudaStream_t stream, bool overlaps);

}  // namespace grapnel::cuda::nvidia

#endif  // GRAPNEL_KERNELS_CUDA_NVIDIA_LAUNCH_H_
