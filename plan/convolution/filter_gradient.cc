#include "plan/convolution/filter_gradient.h"

#include "plan/convolution/window_layout.h"
#include "plan/ops/op_geometry.h"

namespace grapnel {

// Adding up a stretch's copy of the filter then takes under a hundredth of summing it.
int64_t FilterGradientPlan::stretches() const {
  constexpr int64_t kEnoughPieces = 64, kLeastChunks = 6;
  const int64_t blocks = input_blocks() * output_blocks(),
                most = std::max<int64_t>(chunks() / kLeastChunks, 1);
  // An odd number of blocks is cut in two even so, which lets two threads share them evenly.
  const int64_t wanted = std::min(CeilDiv(kEnoughPieces, blocks), most);
  return blocks * wanted % 2 != 0 && blocks * wanted < 16 && chunks() > wanted ? wanted + 1
                                                                               : wanted;
}

std::optional<FilterGradientPlan> FilterGradientPlan::Of(const Op& op, const std::vector<Facts>& in,
                                                         const std::vector<Type>& out,
                                                         bool is_winograd) {
  const auto* grad = std::get_if<op::ConvBackpropFilter>(&op);
  if (grad == nullptr ||
      (grad->filter != FilterLayout::kHwio && grad->filter != FilterLayout::kDepthwise))
    return std::nullopt;
  FilterGradientPlan plan{GeometryOf(op, in, out), is_winograd, grad->bias_grad};
  Geometry& geometry = plan.geometry;
  const auto suits_tiles = [&](int index) {
    const Geometry::Axis& axis = geometry.axes[index];
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (plan.is_depthwise() &&
      (geometry.groups != geometry.in_channels || geometry.groups != geometry.out_channels))
    return std::nullopt;
  if (is_winograd &&
      (geometry.rank != 2 || plan.is_depthwise() || !suits_tiles(1) || !suits_tiles(2)))
    return std::nullopt;
  if (IsPointwise(geometry)) {
    geometry.axes = {{{}, {}, {plan.pixels(), plan.pixels()}}};
    geometry.batch = 1;
  }
  return plan;
}

}  // namespace grapnel
