#ifndef GRAPNEL_KERNELS_CPU_CONVOLUTION_DEPTHWISE_LOOPS_H_
#define GRAPNEL_KERNELS_CPU_CONVOLUTION_DEPTHWISE_LOOPS_H_

#include <array>
#include <cstdint>

#include "graph/kinds.h"
#include "kernels/cpu/vector/rows_of.h"
#include "plan/convolution/direct.h"

// The vector loops of the common depthwise convolutions, which slide along a line of the image.

namespace grapnel::cpu {

struct Finishing;

// One output row, for some of its channels: activation(sums + bias + side_scale * side).
struct DepthwiseRow {
  std::array<const void*, kMaxDepthwiseRows> x;  // The input row under each row of taps.
  int64_t tap_rows, x_stride, input_width, before;
  InRows weights;  // One row for each tap.
  const float* bias;
  OutRows y;
  int64_t output_width, channels;
  UnaryKind activation;
  float alpha;
  InRows side;  // May be null.
  float side_scale;
  bool bias_last;
  // Inputs that are bytes are taken less this zero point. Their sums go to y as they are, unless
  // there is a plain finishing, which starts at this row.
  int zero;
  bool is_signed;
  const Finishing* finishing;
};

using DepthwiseLoop = void (*)(const DepthwiseRow& row);

// For an axis that HasDepthwiseLoop() allows, and the widest vectors that this processor has.
DepthwiseLoop DepthwiseLoopFor(const Geometry::Axis& width, bool reads_bytes);

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_CONVOLUTION_DEPTHWISE_LOOPS_H_
