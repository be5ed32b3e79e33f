#ifndef GRAPNEL_KERNELS_CPU_INSTRUCTION_SETS_H_
#define GRAPNEL_KERNELS_CPU_INSTRUCTION_SETS_H_

// Include this before any Highway header.
// AVX-512, AVX2 and the baseline are enough: the sets between them add nothing for floats.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE)

#endif  // GRAPNEL_KERNELS_CPU_INSTRUCTION_SETS_H_
