#ifndef GRAPNEL_KERNELS_CPU_PRODUCTS_STAGING_H_
#define GRAPNEL_KERNELS_CPU_PRODUCTS_STAGING_H_

#include "kernels/cpu/vector/rows_of.h"
#include "plan/convolution/window_layout.h"

// The vector loops that turn rows of n elements into the words that a product reads.

namespace grapnel::cpu {

struct StagingLoops {
  int64_t lanes;
  void (*copy)(InRows x, OutRows y, int64_t rows, int64_t n);
  // Rounds to bf16. A row of odd length gains a zero.
  void (*narrow)(InRows x, OutRows y, int64_t rows, int64_t n);
  // Rounds rows of n floats, in whole vectors, to bf16. Each pair of rows becomes one row of words,
  // in their place. An odd row is paired with zeros.
  void (*narrow_pairs)(float* x, int64_t rows, int64_t n);
  // Makes bytes unsigned, by adding 128 to signed ones, and widens them if the dot step takes
  // pairs. It may write any bytes to the eight words after a row's elements.
  void (*from_bytes)(RowsOf<const uint8_t> x, bool is_signed, Dot dot, OutRows y, int64_t rows,
                     int64_t n);
  // Weaves 2 to 4 rows of n elements, of 1 or 4 bytes each, into one. The stride counts elements.
  void (*interleave)(const void* x, int64_t stride, int64_t rows, int64_t n, int64_t element_bytes,
                     void* y);
};

// For the widest vectors that this processor has.
const StagingLoops& Staging();

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_PRODUCTS_STAGING_H_
