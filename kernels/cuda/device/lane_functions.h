#ifndef GRAPNEL_KERNELS_CUDA_DEVICE_LANE_FUNCTIONS_H_
#define GRAPNEL_KERNELS_CUDA_DEVICE_LANE_FUNCTIONS_H_

#include "kernels/cuda/device/functions.h"

// A function on several lanes. The switch on its kind stands outside the loop, where Apply()'s own
// folds away. Taken for each element, it would cost more than the memory traffic does.

namespace grapnel::cuda {

// Device code may read a constant, but not call the host's function.
template <UnaryKind kKind>
inline constexpr bool kIsActivation = IsActivation(kKind);  // NOLINT(google-readability-casting)

// An epilogue needs only the activations. The others would cost it registers and time to compile.
template <bool kOnlyActivations = false, int kCount>
GRAPNEL_DEVICE Lanes<float, kCount> Apply(UnaryKind kind, float alpha,
                                          const Lanes<float, kCount>& x) {
  Lanes<float, kCount> y = x;
  switch (kind) {
#define GRAPNEL_ON_LANES(enumerator, ...)                                      \
  case UnaryKind::enumerator:                                                  \
    if constexpr (!kOnlyActivations || kIsActivation<UnaryKind::enumerator>) { \
      GRAPNEL_UNROLL for (int k = 0; k < kCount; ++k) y.at[k] =                \
          Apply(UnaryKind::enumerator, alpha, x.at[k]);                        \
    }                                                                          \
    break;
    GRAPNEL_UNARY_KINDS(GRAPNEL_ON_LANES)
#undef GRAPNEL_ON_LANES
  }
  return y;
}

template <int kCount>
GRAPNEL_DEVICE Lanes<float, kCount> Apply(BinaryKind kind, float alpha,
                                          const Lanes<float, kCount>& a,
                                          const Lanes<float, kCount>& b) {
  Lanes<float, kCount> y = a;
  switch (kind) {
#define GRAPNEL_ON_LANES(enumerator, ...)                       \
  case BinaryKind::enumerator:                                  \
    GRAPNEL_UNROLL for (int k = 0; k < kCount; ++k) y.at[k] =   \
        Apply(BinaryKind::enumerator, alpha, a.at[k], b.at[k]); \
    break;
    GRAPNEL_BINARY_KINDS(GRAPNEL_ON_LANES)
#undef GRAPNEL_ON_LANES
  }
  return y;
}

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_DEVICE_LANE_FUNCTIONS_H_
