#ifndef GRAPNEL_KERNELS_CPU_DECODING_LOOPS_H_
#define GRAPNEL_KERNELS_CPU_DECODING_LOOPS_H_

#include "kernels/cpu/vector/rows_of.h"

// The vector loops of attention for a few queries, which read keys and values where they lie.

namespace grapnel::cpu {

struct DecodingLoops {
  // scores[i] = scale * (query . keys[i])
  void (*score)(const float* query, InRows keys, int64_t count, int64_t depth, float scale,
                float* scores);
  // Adds the sum of weights[i] * values[i] to `sums`.
  void (*mix)(const float* weights, InRows values, int64_t count, int64_t depth, float* sums);
};

// For the widest vectors that this processor has.
const DecodingLoops& Decoding();

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_DECODING_LOOPS_H_
