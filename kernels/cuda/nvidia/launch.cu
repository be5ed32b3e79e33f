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

template <typename Kernel>
constexpr UsualTypes UsualTypesOf() {
  if constexpr (requires { Kernel::kUsualTypes; }) {
    return Kernel::kUsualTypes;
  } else {
    return {};
  }
}

// What one copy of a kernel may assume of its arguments. Each set has a bit for each of them.
template <Element kStreamElement, unsigned kStreams, unsigned kFloats, unsigned kAbsent>
struct Assumed {
  static bool HoldsFor(const Arguments& arguments) {
    for (int i = 0; i < kMaxArguments; ++i) {
      const Ref& ref = arguments[i];
      if (((kStreams >> i & 1) && (!ref || ref.element != kStreamElement)) ||
          ((kFloats >> i & 1) && ref && ref.element != Element::kF32) ||
          ((kAbsent >> i & 1) && ref))
        return false;
    }
    return true;
  }

  // The compiler carries these constants into the kernel's body.
  template <typename Kernel>
  static __device__ __forceinline__ void Run(const Kernel& kernel, int index,
                                             const Arguments& given) {
    if constexpr (kStreams == 0) {
      kernel(index, given);
    } else {
      Arguments known;
      GRAPNEL_UNROLL for (int i = 0; i < kMaxArguments; ++i) {
        known.at[i].data = kAbsent >> i & 1 ? nullptr : given[i].data;
        known.at[i].element = kStreams >> i & 1  ? kStreamElement
                              : kFloats >> i & 1 ? Element::kF32
                                                 : given[i].element;
        if (kStreams >> i & 1) __builtin_assume(known.at[i].data != nullptr);
      }
      kernel(index, known);
    }
  }
};

// __grid_constant__ lets a kernel index its parameters without a copy for each thread. Asking for
// only one block on a multiprocessor frees a team's loops to spend registers on loads in flight.
template <typename Kernel, typename Assumptions>
__global__ void __launch_bounds__(kBlockThreads<Kernel>, kTeamThreads<Kernel> > 1)
    OnEachIndex(const __grid_constant__ Kernel kernel, unsigned count,
                const __grid_constant__ Arguments arguments) {
#if __CUDA_ARCH__ >= 900
  // It may have started early, and waits here for the kernel before it. The next may then start.
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  const unsigned index = blockIdx.x * kTeamsInBlock<Kernel> + threadIdx.x / kTeamThreads<Kernel>;
  if (index < count) Assumptions::Run(kernel, static_cast<int>(index), arguments);
}

template <typename Kernel>
using Entry = void (*)(Kernel, unsigned, Arguments);

template <typename Kernel, typename Assumptions>
void Prefer(const Arguments& arguments, Entry<Kernel>& entry) {
  if (Assumptions::HoldsFor(arguments)) entry = OnEachIndex<Kernel, Assumptions>;
}

template <typename Kernel, Element kElement>
void PreferFor(const Arguments& arguments, Entry<Kernel>& entry) {
  constexpr UsualTypes kTypes = UsualTypesOf<Kernel>();
  Prefer<Kernel, Assumed<kElement, kTypes.streams, kTypes.floats, kTypes.optional>>(arguments,
                                                                                    entry);
  Prefer<Kernel, Assumed<kElement, kTypes.streams | kTypes.optional, kTypes.floats, 0>>(arguments,
                                                                                        entry);
}

template <typename Kernel>
cudaError_t Start(const Kernel& kernel, unsigned count, const Arguments& arguments,
                  cudaLaunchConfig_t config) {
  Entry<Kernel> entry = OnEachIndex<Kernel, Assumed<Element::kF32, 0, 0, 0>>;
  if constexpr (UsualTypesOf<Kernel>().streams != 0) {
    PreferFor<Kernel, Element::kF32>(arguments, entry);
    PreferFor<Kernel, Element::kF16>(arguments, entry);
    PreferFor<Kernel, Element::kBF16>(arguments, entry);
  }
  config.gridDim = (count + kTeamsInBlock<Kernel> - 1) / kTeamsInBlock<Kernel>;
  config.blockDim = kBlockThreads<Kernel>;
  return cudaLaunchKernelEx(&config, entry, kernel, count, arguments);
}

}  // namespace

cudaError_t Launch(const OwnKernel& kernel, int threads, const Arguments& arguments,
                   cudaStream_t stream, bool overlaps) {
  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.stream = stream, .attrs = &early, .numAttrs = overlaps};
  return VisitKernel([&](const auto& typed) { return Start(typed, threads, arguments, config); },
                     kernel);
}

}  // namespace grapnel::cuda::nvidia
