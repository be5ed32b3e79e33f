#ifndef GRAPNEL_KERNELS_CPU_CONVOLUTION_DIRECT_LOOPS_H_
#define GRAPNEL_KERNELS_CPU_CONVOLUTION_DIRECT_LOOPS_H_

#include <array>
#include <cstdint>

#include "graph/kinds.h"
#include "plan/convolution/direct.h"

// The vector loops of the direct convolutions. Strides count floats.

namespace grapnel::cpu {

template <typename Float>
struct RowsOf {
  Float* data = nullptr;
  int64_t stride = 0;

  RowsOf From(int64_t row, int64_t column = 0) const {
    return {data ? data + row * stride + column : nullptr, stride};
  }
};
using InRows = RowsOf<const float>;
using OutRows = RowsOf<float>;

// What a finished sum gains: a bias, whose stride is zero, a side input, or an earlier part of the
// same sum.
struct Addend {
  InRows rows;
  float scale = 1;
};

// y = activation(x * weights + each addend in turn), for one panel of output channels. A sum that
// started from a large addend would round each product to that addend's precision, so they come
// last. In bf16, each word of x and of the weights holds two neighbours along the depth.
struct PanelProduct {
  InRows x;
  OutRows y;
  int64_t rows, depth, width;
  const float* weights;       // Each row is `width` rounded up to whole vectors.
  const float* next_weights;  // As many are prefetched from here. They need not exist.
  std::array<Addend, 3> addends{};
  int addend_count = 0;
  UnaryKind activation = UnaryKind::kIdentity;
  float alpha = 0;

  // Does nothing for null rows.
  void Add(InRows addend, float scale = 1) {
    if (addend.data != nullptr) addends[addend_count++] = {addend, scale};
  }
};

// One output row of a depthwise convolution, for some of its channels.
struct DepthwiseRow {
  std::array<const float*, kMaxDepthwiseRows> x;  // The input row under each row of taps.
  int64_t tap_rows, x_stride, input_width, before;
  InRows weights;  // One row for each tap.
  const float* bias;
  OutRows y;
  int64_t output_width, channels;
  UnaryKind activation;
  float alpha;
};

struct DirectLoops {
  int64_t lanes, panel;
  void (*multiply)(const PanelProduct& product);
  void (*multiply_bf16)(const PanelProduct& product);
  // By (taps across - 3) / 2, and by stride - 1.
  std::array<std::array<void (*)(const DepthwiseRow&), 2>, 3> depthwise;

  void (*copy)(InRows x, OutRows y, int64_t rows, int64_t n);
  // Rounds to bf16. A row of odd length gains a zero.
  void (*narrow)(InRows x, OutRows y, int64_t rows, int64_t n);
  // activation(x * scale + bias)
  void (*scale_and_shift)(InRows x, OutRows y, int64_t rows, int64_t n, const float* scale,
                          const float* bias, UnaryKind activation, float alpha);
  void (*activate)(OutRows y, int64_t rows, int64_t n, UnaryKind activation, float alpha);
};

// For the widest vectors that this processor has.
const DirectLoops& Direct();

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_CONVOLUTION_DIRECT_LOOPS_H_
