#ifndef GRAPNEL_KERNELS_CPU_DECODING_LOOPS_H_
#define GRAPNEL_KERNELS_CPU_DECODING_LOOPS_H_

#include "kernels/cpu/vector/rows_of.h"

// The vector loops of attention for a few queries, which read keys and values where they lie.

namespace grapnel::cpu {

template <typename Element>
struct DecodingLoops {
  // scores[i] = scale * (query . keys[i])
  void (*score)(const float* query, RowsOf<const Element> keys, int64_t count, int64_t depth,
                float scale, float* scores);
  // Adds the sum of weights[i] * values[i] to `sums`.
  void (*mix)(const float* weights, RowsOf<const Element> values, int64_t count, int64_t depth,
              float* sums);
};

// For a cache of float or _Float16, and the widest vectors that this processor has.
template <typename Element>
const DecodingLoops<Element>& Decoding();

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_DECODING_LOOPS_H_
