#ifndef GRAPNEL_KERNELS_CUDA_DEVICE_TEAMS_H_
#define GRAPNEL_KERNELS_CUDA_DEVICE_TEAMS_H_

#include "kernels/cuda/device/functions.h"

#ifdef __CUDACC__
#include <cub/block/block_reduce.cuh>
#include <cub/warp/warp_reduce.cuh>
#endif

// A kernel that declares kTeamSize is run by so many threads for each of its indices. All of them
// execute its body alike, and share out the work only within the calls below. On the host one
// thread plays every member, so the tests run the same body, and only CUB's part is left to a card.
// The order of a reduction is fixed, so results repeat exactly.

// An array that all members of a block can read, once they have called Sync().
#ifdef __CUDA_ARCH__
#define GRAPNEL_TEAM_SHARED __shared__
#else
#define GRAPNEL_TEAM_SHARED
#endif

namespace grapnel::cuda {

inline constexpr int kWarp = 32, kLargeTeam = 512;

struct Combine {
  ReduceKind kind = ReduceKind::kSum;

  GRAPNEL_DEVICE float identity() const {
    if (kind == ReduceKind::kMax || kind == ReduceKind::kAny) return -INFINITY;
    if (kind == ReduceKind::kMin || kind == ReduceKind::kAll) return INFINITY;
    return kind == ReduceKind::kProd ? 1 : 0;
  }
  GRAPNEL_DEVICE float operator()(float a, float b) const {
    if (kind == ReduceKind::kSum || kind == ReduceKind::kMean) return a + b;
    if (kind == ReduceKind::kProd) return a * b;
    return kind == ReduceKind::kMax || kind == ReduceKind::kAny ? Larger(a, b) : Smaller(a, b);
  }
  template <int kCount>
  GRAPNEL_DEVICE float operator()(const Lanes<float, kCount>& lanes) const {
    float total = lanes.at[0];
    for (int k = 1; k < kCount; ++k) total = (*this)(total, lanes.at[k]);
    return total;
  }
};

// A warp, or a whole block.
template <int kSize>
struct Team {
  // Calls visit(i) once for each i below `count`. What one member writes, others may read only
  // after Sync().
  template <typename Visit>
  static GRAPNEL_DEVICE void ForEach(int count, Visit visit) {
#ifdef __CUDA_ARCH__
    Share(threadIdx.x % kSize, count, visit);
#else
    for (int member = kSize; member-- > 0;) Share(member, count, visit);
#endif
  }

  static GRAPNEL_DEVICE void Sync() {
    static_assert(kSize > kWarp);
#ifdef __CUDA_ARCH__
    __syncthreads();
#endif
  }

  // Gives every member the total of term(i) over each i below `count`.
  template <typename Term>
  static GRAPNEL_DEVICE float Reduce(int count, Combine combine, Term term) {
    const auto total_of = [&](int member) {
      float total = combine.identity();
      GRAPNEL_OVERLAP_LOADS for (unsigned i = member; i < static_cast<unsigned>(count); i += kSize)
          total = combine(total, term(static_cast<int>(i)));
      return total;
    };
#ifdef __CUDA_ARCH__
    const float own = total_of(threadIdx.x % kSize);
    if constexpr (kSize == kWarp) {
      __shared__ typename cub::WarpReduce<float>::TempStorage storage[kLargeTeam / kWarp];
      return __shfl_sync(
          ~0U, cub::WarpReduce<float>(storage[threadIdx.x / kWarp]).Reduce(own, combine), 0);
    } else {
      __shared__ typename cub::BlockReduce<float, kSize>::TempStorage storage;
      __shared__ float result;
      const float total = cub::BlockReduce<float, kSize>(storage).Reduce(own, combine);
      if (threadIdx.x == 0) result = total;
      __syncthreads();
      const float shared = result;
      __syncthreads();  // Before the next reduction writes it again.
      return shared;
    }
#else
    float total = combine.identity();
    for (int member = 0; member < kSize; ++member) total = combine(total, total_of(member));
    return total;
#endif
  }

 private:
  template <typename Visit>
  static GRAPNEL_DEVICE void Share(unsigned member, unsigned count, Visit visit) {
    for (unsigned i = member; i < count; i += kSize) visit(static_cast<int>(i));
  }
};

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_DEVICE_TEAMS_H_
