#include "plan/runtimes/strides.h"

#include <algorithm>
#include <numeric>

namespace grapnel {
namespace {

// The outermost in memory comes first. Axes of one element, and broadcast ones, keep their places.
Ints AxesInMemoryOrder(const StridedView& view) {
  Ints order(view.dims.size()), movable;
  std::iota(order.begin(), order.end(), 0);
  for (const int64_t axis : order) {
    if (view.dims[axis] > 1 && view.strides[axis] != 0) movable.push_back(axis);
  }
  Ints sorted = movable;
  std::ranges::stable_sort(sorted, std::greater(),
                           [&](int64_t axis) { return view.strides[axis]; });
  for (size_t i = 0; i < movable.size(); ++i) order[movable[i]] = sorted[i];
  return order;
}

bool HasUnitStrideInLastTwo(const std::optional<StridedView>& view) {
  return view && (view->strides.back() == 1 || view->strides.end()[-2] == 1 ||
                  view->dims.back() == 1 || view->dims.end()[-2] == 1);
}

}  // namespace

bool IsContiguous(const StridedView& view) {
  int64_t expected = 1;
  for (size_t axis = view.dims.size(); axis-- > 0; expected *= view.dims[axis]) {
    if (view.dims[axis] > 1 && view.strides[axis] != expected) return false;
  }
  return true;
}

bool IsCompact(const StridedView& view) {
  return IsContiguous(view.Permuted(AxesInMemoryOrder(view)));
}

// From the last axis on, neighbours that follow each other in memory form a run. The new axes must
// divide the runs among them, with none reaching from one run into the next.
std::optional<StridedView> Reshaped(const StridedView& view, const Ints& dims) {
  if (IsContiguous(view) || Product(dims) == 0) return StridedView::Dense(dims);
  StridedView result{dims, Ints(dims.size(), 1)};
  size_t from = view.dims.size();
  int64_t run = 1, stride = 1;  // The elements of the run that are left, and their step.
  for (size_t to = dims.size(); to-- > 0;) {
    while (run % dims[to] != 0) {
      if (from-- == 0) return std::nullopt;
      if (view.dims[from] == 1) continue;
      if (run == 1) stride = view.strides[from];
      if (view.strides[from] != stride * run) return std::nullopt;
      run *= view.dims[from];
    }
    result.strides[to] = stride;
    stride *= dims[to], run /= dims[to];
  }
  return result;
}

StridedView CompactLike(const StridedView& view, const Ints& dims) {
  if (IsContiguous(view)) return StridedView::Dense(dims);
  const Ints order = AxesInMemoryOrder(view);
  Ints ordered(dims.size());
  std::ranges::transform(order, ordered.begin(), [&](int64_t axis) { return dims[axis]; });
  return StridedView::Dense(ordered).Permuted(InversePermutation(order));
}

bool IsBatchOfMatrices(const StridedView& view) {
  const Ints& dims = view.dims;
  return dims.size() < 2 ||
         HasUnitStrideInLastTwo(
             Reshaped(view, {Product(dims, 0, dims.size() - 2), dims.end()[-2], dims.back()}));
}

bool IsOneMatrix(const StridedView& view) {
  const Ints& dims = view.dims;
  return dims.size() < 2 ||
         HasUnitStrideInLastTwo(Reshaped(view, {Product(dims, 0, dims.size() - 1), dims.back()}));
}

}  // namespace grapnel
