#ifndef GRAPNEL_KERNELS_CPU_CONVOLUTION_SLIDING_LOOPS_H_
#define GRAPNEL_KERNELS_CPU_CONVOLUTION_SLIDING_LOOPS_H_

#include <array>
#include <cstdint>

#include "graph/kinds.h"
#include "kernels/cpu/vector/rows_of.h"
#include "plan/convolution/direct.h"

// The vector loops of depthwise convolutions and of those with small groups. A tile of the general
// product would load an input for each multiply-add there. These slide along a line of the image,
// so that one load serves every tap of a row.

namespace grapnel::cpu {

// One output line, for some of its channels.
struct SlidingLine {
  std::array<const float*, kMaxDepthwiseRows> x;  // The input line under each row of taps.
  int64_t tap_rows, x_stride, input_width, before;
  // One row for each tap. With groups, that holds kGroupedChannels weights for each of a group's
  // inputs, and there are at most so many channels.
  InRows weights;
  OutRows y;
  int64_t output_width, channels;
};

// y = activation(sums + bias + side_scale * side)
struct FloatLine : SlidingLine {
  int64_t group_size;
  const float* bias;
  UnaryKind activation;
  float alpha;
  InRows side;  // May be null.
  float side_scale;
  bool bias_last;
};

using SlidingLoop = void (*)(const FloatLine& line);

// For a geometry that has one, and the widest vectors that this processor has.
SlidingLoop SlidingLoopFor(const Geometry& geometry);

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_CONVOLUTION_SLIDING_LOOPS_H_
