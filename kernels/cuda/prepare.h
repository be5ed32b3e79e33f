#ifndef GRAPNEL_KERNELS_CUDA_PREPARE_H_
#define GRAPNEL_KERNELS_CUDA_PREPARE_H_

#include "kernels/cuda/task.h"
#include "kernels/cuda/tuning/tuner.h"

namespace grapnel::cuda {

// How a tensor is stored unless it is narrowed. Types that no kernel computes in are only moved.
Element ElementOf(DType dtype);

// For a task that GpuRefusal() lets through.
absl::StatusOr<Recipe> Prepare(const Task& task, Tuner& tuner);

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_PREPARE_H_
