#ifndef GRAPNEL_KERNELS_CPU_QUANTIZED_WINOGRAD_LOOPS_H_
#define GRAPNEL_KERNELS_CPU_QUANTIZED_WINOGRAD_LOOPS_H_

#include <array>

#include "kernels/cpu/quantized/loops.h"

// The transforms of integer_winograd.cc, for one tile. A tile's 16 points are rows, row-major.

namespace grapnel::cpu {

struct IntegerWinogradLoops {
  // From 4x4 pixels of bytes to points of 16-bit integers, in whole vectors.
  void (*transform_inputs)(const std::array<const uint8_t*, 16>& pixels, int64_t channels,
                           ByteCode code, OutRows points);
  // From points of 32-bit sums to two pixels in each of two lines, in whole vectors.
  void (*transform_sums)(InRows points, int64_t channels, OutRows upper, OutRows lower);
};

// For the widest vectors that this processor has.
const IntegerWinogradLoops& IntegerWinograd();

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_QUANTIZED_WINOGRAD_LOOPS_H_
