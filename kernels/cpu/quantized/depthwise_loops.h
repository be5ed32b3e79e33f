#ifndef GRAPNEL_KERNELS_CPU_QUANTIZED_DEPTHWISE_LOOPS_H_
#define GRAPNEL_KERNELS_CPU_QUANTIZED_DEPTHWISE_LOOPS_H_

#include <array>
#include <cstdint>

#include "kernels/cpu/convolution/sliding_loops.h"
#include "kernels/cpu/quantized/loops.h"

// The vector loops of a depthwise convolution of bytes.

namespace grapnel::cpu {

// Its inputs and weights are words that each hold several rows of the window.
struct StackedLine : SlidingLine {
  const int32_t* first_sums;
  // A plain one, which starts at this line. Without it, the sums go to y as integers.
  const Finishing* finishing;
};

struct IntegerDepthwiseLoops {
  // Word i takes byte i of each line, exclusive-or `flip`. A dot step of pairs takes two lines.
  void (*stack)(std::array<const uint8_t*, 4> lines, uint8_t flip, float* words, int64_t n);
  void (*slide)(const StackedLine& line);
};

// For an axis that HasDepthwiseLoop() allows, and the widest vectors that this processor has.
IntegerDepthwiseLoops IntegerDepthwiseLoopsFor(const Geometry::Axis& width, Dot dot);

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_QUANTIZED_DEPTHWISE_LOOPS_H_
