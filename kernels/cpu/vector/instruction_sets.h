#ifndef GRAPNEL_KERNELS_CPU_VECTOR_INSTRUCTION_SETS_H_
#define GRAPNEL_KERNELS_CPU_VECTOR_INSTRUCTION_SETS_H_

// Include this before any Highway header.
// AVX-512, AVX2 and the baseline are enough: the sets between them add nothing for floats.
// Highway's Zen 4 set is AVX-512 with bf16 products, on any maker's processor.
#ifdef GRAPNEL_WANTS_BF16
#define GRAPNEL_UNLESS_BF16 0
#else
#define GRAPNEL_UNLESS_BF16 HWY_AVX3_ZEN4
#endif
#define HWY_DISABLED_TARGETS                                                               \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | GRAPNEL_UNLESS_BF16 | HWY_AVX3_SPR | HWY_AVX10_2 | \
   HWY_ALL_SVE)

// Highway 1.3 asks clang 18 and later for AVX-512 by a name that clang 22 dropped.
#ifdef __clang__
#include "hwy/detect_compiler_arch.h"
#undef HWY_COMPILER_CLANG
#define HWY_COMPILER_CLANG 1700
#endif

#endif  // GRAPNEL_KERNELS_CPU_VECTOR_INSTRUCTION_SETS_H_
