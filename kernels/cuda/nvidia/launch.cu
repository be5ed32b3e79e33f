#include "kernels/cuda/nvidia/launch.h"

namespace grapnel::cuda::nvidia {
namespace {

template <typename Kernel>
constexpr unsigned TeamSizeOf() {
  if constexpr (requires { Kernel::kTeamSize; }) {
    return Kernel::kTeamSize;
  } else {
    return 1;
  }
}

// A team larger than a warp is a whole block. So a team always leaves or stays as one.
template <typename Kernel>
constexpr unsigned kTeamThreads = TeamSizeOf<Kernel>();
template <typename Kernel>
constexpr unsigned kBlockThreads = kTeamThreads<Kernel> > kWarp ? kTeamThreads<Kernel> : 128;
template <typename Kernel>
constexpr unsigned kTeamsInBlock = kBlockThreads<Kernel> / kTeamThreads<Kernel>;

// __grid_constant__ lets a kernel index its parameters without a copy for each thread.
template <typename Kernel>
__global__ void __launch_bounds__(kBlockThreads<Kernel>)
    OnEachIndex(const __grid_constant__ Kernel kernel, unsigned count,
                const __grid_constant__ Arguments arguments) {
  const unsigned index = blockIdx.x * kTeamsInBlock<Kernel> + threadIdx.x / kTeamThreads<Kernel>;
  if (index < count) kernel(static_cast<int>(index), arguments);
}

template <typename Kernel>
void Start(const Kernel& kernel, unsigned count, const Arguments& arguments, cudaStream_t stream) {
  const unsigned blocks = (count + kTeamsInBlock<Kernel> - 1) / kTeamsInBlock<Kernel>;
  OnEachIndex<<<blocks, kBlockThreads<Kernel>, 0, stream>>>(kernel, count, arguments);
}

}  // namespace

cudaError_t Launch(const OwnKernel& kernel, int threads, const Arguments& arguments,
                   cudaStream_t stream) {
  VisitKernel([&](const auto& typed) { Start(typed, threads, arguments, stream); }, kernel);
  return cudaGetLastError();
}

}  // namespace grapnel::cuda::nvidia
