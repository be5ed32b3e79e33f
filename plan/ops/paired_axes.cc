#include "plan/ops/paired_axes.h"

#include <algorithm>

namespace grapnel {

std::vector<PairedAxis> PairAxes(const StridedView& first, const StridedView& second) {
  std::vector<PairedAxis> axes;
  for (size_t i = first.dims.size(); i-- > 0;) {
    const PairedAxis axis{first.dims[i], first.strides[i], second.strides[i]};
    if (axis.size == 1) continue;
    const PairedAxis* inner = axes.empty() ? nullptr : &axes.back();
    if (inner != nullptr && axis.first == inner->first * inner->size &&
        axis.second == inner->second * inner->size) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.empty()) axes.push_back({1, 1, 1});
  return axes;
}

std::optional<size_t> AxisToTranspose(const std::vector<PairedAxis>& axes) {
  constexpr int64_t kShortestSide = 8;
  const auto across = std::ranges::find(axes, 1, &PairedAxis::first);
  if (axes[0].second != 1 || axes[0].first <= 1 || across == axes.end() ||
      across->size < kShortestSide)
    return std::nullopt;
  return across - axes.begin();
}

}  // namespace grapnel
