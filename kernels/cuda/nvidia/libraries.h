#ifndef GRAPNEL_KERNELS_CUDA_NVIDIA_LIBRARIES_H_
#define GRAPNEL_KERNELS_CUDA_NVIDIA_LIBRARIES_H_

#include <cuda_runtime.h>

#include <string>
#include <string_view>

#include "kernels/cuda/gpu.h"

// Parts of this folder have never run on a GPU; docs/cuda.md lists them.
// cuDNN and cuBLASLt are loaded when first needed, so that the program starts without them.

namespace grapnel::cuda::nvidia {

// An engine that wants more is not tried.
inline constexpr int64_t kMaxWorkspaceBytes = int64_t{1} << 30;

class Library {
 public:
  virtual ~Library() = default;
  virtual std::string version() const = 0;
  // For the kinds of call that it takes. The engines keep the library's handle alive.
  virtual EngineList Engines(const LibraryCall& call, const StoredEngine& only) = 0;
};

// Each loads its library, which needs no card, or says what is missing.
absl::Status LoadCudnn();
absl::Status LoadCublasLt();
// Whether the loaded cuDNN finds the call well formed. That needs no card either.
absl::Status CheckDescriptors(const ConvCall& call);

// A compute capability of 9.0 is 90.
absl::StatusOr<std::unique_ptr<Library>> OpenCudnn(cudaStream_t stream, int compute_capability);
// For a card that cuDNN has described in JSON, and that need not be there. Its engines are listed
// and built, and cannot run. Some libcuda must load, and the toolkit's stub will do. Without
// `compiles`, those that take seconds to build are only listed.
absl::StatusOr<std::unique_ptr<Library>> OpenCudnnWithoutCard(std::string_view description,
                                                              int compute_capability,
                                                              bool compiles);
absl::StatusOr<std::unique_ptr<Library>> OpenCublasLt(cudaStream_t stream);

}  // namespace grapnel::cuda::nvidia

#endif  // GRAPNEL_KERNELS_CUDA_NVIDIA_LIBRARIES_H_
