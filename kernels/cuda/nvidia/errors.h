#ifndef GRAPNEL_KERNELS_CUDA_NVIDIA_ERRORS_H_
#define GRAPNEL_KERNELS_CUDA_NVIDIA_ERRORS_H_

#include <cuda_runtime.h>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace grapnel::cuda::nvidia {

inline absl::Status Check(cudaError_t error) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // Otherwise the next launch would report it again.
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat("CUDA: ", cudaGetErrorString(error))};
}

}  // namespace grapnel::cuda::nvidia

#endif  // GRAPNEL_KERNELS_CUDA_NVIDIA_ERRORS_H_
