#ifndef GRAPNEL_PLAN_OPS_PAIRED_AXES_H_
#define GRAPNEL_PLAN_OPS_PAIRED_AXES_H_

#include <optional>
#include <vector>

#include "graph/addressing/indexing.h"

// How the CPU's copies and elementwise loops walk two views of equal sizes together.

namespace grapnel {

struct PairedAxis {
  int64_t size, first, second;  // The last two are the views' strides.
};

// Innermost first, and at least one. Axes of size 1 are dropped, and neighbours that both views
// walk as one are joined.
std::vector<PairedAxis> PairAxes(const StridedView& first, const StridedView& second);

// For a copy from the first view to the second that is best made tile by tile: the axis along which
// the source is contiguous, while the target is so along the innermost.
std::optional<size_t> AxisToTranspose(const std::vector<PairedAxis>& axes);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_OPS_PAIRED_AXES_H_
