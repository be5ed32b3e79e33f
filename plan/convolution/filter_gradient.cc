#include "plan/convolution/filter_gradient.h"

#include "plan/op_geometry.h"

namespace grapnel {

std::optional<FilterGradientPlan> FilterGradientPlan::Of(const Op& op, const std::vector<Facts>& in,
                                                         const std::vector<Type>& out,
                                                         bool is_winograd) {
  constexpr int64_t kMostTaps = 49;
  const auto* grad = std::get_if<op::ConvBackpropFilter>(&op);
  if (grad == nullptr || grad->bias_grad || grad->window.rank() != 2 ||
      grad->filter != FilterLayout::kHwio)
    return std::nullopt;
  const FilterGradientPlan plan{GeometryOf(op, in, out), is_winograd};
  const auto suits_tiles = [&](int index) {
    const Geometry::Axis& axis = plan.geometry.axes[index];
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (plan.geometry.groups != 1 || plan.geometry.taps() > kMostTaps ||
      (is_winograd && !(suits_tiles(1) && suits_tiles(2))))
    return std::nullopt;
  return plan;
}

}  // namespace grapnel
