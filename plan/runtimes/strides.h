#ifndef GRAPNEL_PLAN_RUNTIMES_STRIDES_H_
#define GRAPNEL_PLAN_RUNTIMES_STRIDES_H_

#include <optional>

#include "graph/addressing/indexing.h"

// PyTorch transposes and slices by changing strides, and copies only where a later op cannot take
// them. These are its rules. They keep the order of the axes in memory, and no offset.

namespace grapnel {

// Without gaps, in any order of the axes.
bool IsCompact(const StridedView& view);
// Without gaps, and in row-major order.
bool IsContiguous(const StridedView& view);

// The same elements under other sizes. Empty if that takes a copy.
std::optional<StridedView> Reshaped(const StridedView& view, const Ints& dims);

// A new tensor of the same rank whose axes lie in the same order as `view`'s.
StridedView CompactLike(const StridedView& view, const Ints& dims);

// Whether cuBLAS can take it as it lies: as a batch of matrices, or as one tall one.
bool IsBatchOfMatrices(const StridedView& view);
bool IsOneMatrix(const StridedView& view);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_RUNTIMES_STRIDES_H_
