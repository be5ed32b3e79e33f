#ifndef GRAPNEL_PLAN_CONVOLUTION_FILTER_GRADIENT_H_
#define GRAPNEL_PLAN_CONVOLUTION_FILTER_GRADIENT_H_

#include <algorithm>
#include <optional>
#include <vector>

#include "base/arithmetic.h"
#include "graph/addressing/geometry.h"
#include "graph/types/facts.h"

namespace grapnel {

// A filter's gradient on our own kernels. For each tap it is a sum over output pixels of the input
// under that tap times the output's gradient. With Winograd's algorithm the sums are over tiles of
// 4x4 outputs, and 36 points take the place of 16 times 9 taps.
struct FilterGradientPlan {
  static constexpr int kTileSide = 4, kTilePoints = 36;
  static constexpr int64_t kOutputsAtOnce = 64, kTiledInputsAtOnce = 48;
  // So many pixels' gradients for one block of outputs fit the first cache.
  static constexpr int64_t kChunkPixels = 128;

  Geometry geometry;  // The pixels of a pointwise one are a single line.
  bool is_winograd = false;
  bool gives_bias = false;

  bool is_depthwise() const { return geometry.groups > 1; }
  int64_t pixels() const { return geometry.batch * geometry.output_pixels(); }
  int64_t output_blocks() const { return CeilDiv(geometry.out_channels, kOutputsAtOnce); }

  // With Winograd's algorithm: the tiles, and how many of them are transformed at once.
  int64_t tiles_along(int axis) const { return CeilDiv(geometry.axes[axis].output, kTileSide); }
  int64_t tiles() const { return geometry.batch * tiles_along(1) * tiles_along(2); }
  int64_t tiles_at_once() const { return CeilDiv(tiles(), CeilDiv(tiles(), 100)); }

  // Without it: a chunk is some whole lines of the output, or one of the cuts of a long line.
  int64_t lines() const { return pixels() / geometry.axes[2].output; }
  int64_t cuts() const { return CeilDiv(geometry.axes[2].output, kChunkPixels); }
  int64_t chunks() const {
    return CeilDiv(lines(), std::max<int64_t>(kChunkPixels / geometry.axes[2].output, 1)) * cuts();
  }
  int64_t input_blocks() const { return is_depthwise() ? 1 : CeilDiv(geometry.in_channels, 132); }
  // A small filter has few blocks to share out, so stretches of its pixels are summed apart. How
  // many does not depend on the threads, and so neither does the result.
  int64_t stretches() const;
  int64_t filter_floats() const {
    return geometry.taps() * geometry.in_channels / geometry.groups * geometry.out_channels;
  }

  // For a valid op with static types. Empty if the kernel does not take it.
  static std::optional<FilterGradientPlan> Of(const Op& op, const std::vector<Facts>& in,
                                              const std::vector<Type>& out, bool is_winograd);
};

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_CONVOLUTION_FILTER_GRADIENT_H_
