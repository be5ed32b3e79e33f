// Loops that reach a core's peak rate of multiplying and its rate of reading memory. Python calls
// them from several threads at once; see common/limits.py.

#include <stdint.h>

// Twelve sums hide the latency of any of these instructions.
#define REPEAT_ON_TWELVE_SUMS(instructions)                                                   \
  __asm__ volatile(                                                                           \
      "vzeroall\n"                                                                            \
      "1: .irp sum,0,1,2,3,4,5,6,7,8,9,10,11\n" instructions                                  \
      "\n.endr\n"                                                                             \
      "dec %0\n jnz 1b\n vzeroupper"                                                          \
      : "+r"(left)                                                                            \
      :                                                                                       \
      : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
        "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

// Multiplies and adds numbers of so many bits, with the fastest exact instruction that the
// processor has. The result is how many products it took, or 0 if it has none.
int64_t multiply(int bits, int64_t repeats) {
  int64_t left = repeats;
  const int64_t instructions = 12 * repeats;
  if (bits == 32 && __builtin_cpu_supports("avx512f")) {
    REPEAT_ON_TWELVE_SUMS("vfmadd231ps %%zmm14, %%zmm15, %%zmm\\sum");
    return 16 * instructions;
  }
  if (bits == 32 && __builtin_cpu_supports("fma")) {
    REPEAT_ON_TWELVE_SUMS("vfmadd231ps %%ymm14, %%ymm15, %%ymm\\sum");
    return 8 * instructions;
  }
  if (bits == 16 && __builtin_cpu_supports("avx512bf16")) {
    REPEAT_ON_TWELVE_SUMS("vdpbf16ps %%zmm14, %%zmm15, %%zmm\\sum");
    return 32 * instructions;
  }
  if (bits == 8 && __builtin_cpu_supports("avx512vnni")) {
    REPEAT_ON_TWELVE_SUMS("vpdpbusd %%zmm14, %%zmm15, %%zmm\\sum");
    return 64 * instructions;
  }
  if (bits == 8 && __builtin_cpu_supports("avxvnni")) {
    REPEAT_ON_TWELVE_SUMS("%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\sum");
    return 32 * instructions;
  }
  if (bits == 8 && __builtin_cpu_supports("avx2")) {
    REPEAT_ON_TWELVE_SUMS(
        "vpmaddwd %%ymm14, %%ymm15, %%ymm13\n vpaddd %%ymm13, %%ymm\\sum, %%ymm\\sum");
    return 16 * instructions;
  }
  return 0;
}

// One word of each cache line is enough to fetch it.
uint64_t read_lines(const uint64_t* words, int64_t count) {
  uint64_t sum = 0;
  for (int64_t i = 0; i < count; i += 8) {
    __builtin_prefetch(words + i + 512);
    sum += words[i];
  }
  return sum;
}
