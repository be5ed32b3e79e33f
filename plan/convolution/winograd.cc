#include "plan/convolution/winograd.h"

#include <algorithm>

#include "graph/op_traits.h"
#include "plan/convolution/window_layout.h"

namespace grapnel {
namespace {

std::optional<Geometry> AsForward(const Op& op, const std::vector<Facts>& in,
                                  const std::vector<Type>& out) {
  const auto* forward = std::get_if<op::Conv>(&op);
  const auto* backward = std::get_if<op::ConvBackpropInput>(&op);
  if ((!forward && !backward) || out[0].dtype != DType::kF32) return std::nullopt;
  const Window& window = *WindowOf(op);
  const FilterLayout filter = forward ? forward->filter : backward->filter;
  const Shape& image = forward ? in[0].shape() : out[0].shape;
  if (filter != FilterLayout::kHwio || (backward && window.rank() > 2)) return std::nullopt;
  Geometry geometry = Geometry::OfConv(window, filter, image, in[1].shape());
  auto& [depth, height, width] = geometry.axes;
  // A window through time alone slides down an image whose lines are the frames.
  if (depth.size > 1 && IsPointwise({.axes = {{{}, height, width}}})) {
    const int64_t frame = height.input * width.input;
    geometry.axes = {{{}, depth, {frame, frame}}};
  }
  // Each plane's transformed inputs must start a vector.
  constexpr int64_t kWidestVector = 16;
  if (height.stride != 1 || width.stride != 1 || geometry.groups != 1 || out[0].bytes() == 0 ||
      image.elements() == 0 || (depth.size > 1 && geometry.in_channels % kWidestVector != 0))
    return std::nullopt;
  if (forward) return geometry;
  std::swap(geometry.in_channels, geometry.out_channels);
  for (Geometry::Axis& axis : geometry.axes) {
    std::swap(axis.input, axis.output);
    axis.before = (axis.size - 1) * axis.dilation - axis.before;
    axis.after = (axis.size - 1) * axis.dilation - axis.after;
  }
  return geometry;
}

// Tiles that are dilated interleave, as many at a time as the dilation.
int64_t TilesAlong(const Geometry::Axis& axis, int64_t outputs) {
  const int64_t span = SaturatingMul(outputs, axis.dilation);
  return axis.output / span * axis.dilation + std::min(axis.output % span, axis.dilation);
}

// A block's transformed inputs should stay in the second cache, but each block reads all the
// weights.
int64_t MostTilesPerBlock(const WinogradPlan& plan) {
  constexpr int64_t kCachedFloats = 96 << 10;
  return std::clamp<int64_t>(
      kCachedFloats / plan.tile().points() / std::max<int64_t>(plan.inputs(), 1), 30,
      WinogradPlan::kMaxBlockTiles);
}

}  // namespace

std::vector<WinogradPlan> WinogradCandidates(const Op& op, const std::vector<Facts>& in,
                                             const std::vector<Type>& out, int threads) {
  const std::optional<Geometry> geometry = AsForward(op, in, out);
  std::vector<WinogradPlan> plans;
  for (int index = 0; geometry && index < kWinogradTiles.size(); ++index) {
    const auto& [rows, columns] = kWinogradTiles[index];
    const Geometry::Axis &height = geometry->axes[1], &width = geometry->axes[2];
    if (rows.taps != height.size || columns.taps != width.size) continue;
    WinogradPlan plan{*geometry, index, TilesAlong(height, rows.outputs),
                      TilesAlong(width, columns.outputs)};
    for (plan.slices = 1; plan.slices <= threads; ++plan.slices) {
      if (threads % plan.slices != 0) continue;
      plan.blocks =
          std::min(RoundUp(CeilDiv(plan.tiles(), MostTilesPerBlock(plan)), threads / plan.slices),
                   plan.tiles());
      plans.push_back(plan);
    }
  }
  return plans;
}

}  // namespace grapnel
