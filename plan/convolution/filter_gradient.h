#ifndef GRAPNEL_PLAN_CONVOLUTION_FILTER_GRADIENT_H_
#define GRAPNEL_PLAN_CONVOLUTION_FILTER_GRADIENT_H_

#include <optional>
#include <vector>

#include "graph/addressing/geometry.h"
#include "graph/types/facts.h"

namespace grapnel {

// A filter's gradient on our own kernels. For each tap it is a sum over output pixels of the input
// under that tap times the output's gradient. With Winograd's algorithm the sums are over tiles of
// 4x4 outputs, and 36 points take the place of 16 times 9 taps.
struct FilterGradientPlan {
  static constexpr int kTileSide = 4, kTilePoints = 36;
  static constexpr int64_t kInputsAtOnce = 48, kOutputsAtOnce = 64;

  Geometry geometry;
  bool is_winograd = false;

  int64_t points() const { return is_winograd ? kTilePoints : geometry.taps(); }
  int64_t items_along(int axis) const {
    return CeilDiv(geometry.axes[axis].output, is_winograd ? kTileSide : 1);
  }
  // Pixels or tiles.
  int64_t items() const { return geometry.batch * items_along(1) * items_along(2); }
  // So many are copied at once. Their gradients for one block of outputs fit the first cache.
  int64_t chunk() const { return CeilDiv(items(), CeilDiv(items(), is_winograd ? 100 : 128)); }

  // For a valid op with static types. Empty if the kernel does not take it.
  static std::optional<FilterGradientPlan> Of(const Op& op, const std::vector<Facts>& in,
                                              const std::vector<Type>& out, bool is_winograd);
};

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_CONVOLUTION_FILTER_GRADIENT_H_
