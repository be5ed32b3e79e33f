#include "optimizers/sharding/placement.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "base/status.h"

namespace grapnel {
namespace {

using StretchesByAxis = std::vector<std::vector<Stretch>>;

absl::StatusOr<StretchesByAxis> StretchesOf(const TensorPlacement& placement, const Ints& whole,
                                            int64_t rank) {
  StretchesByAxis stretches;
  for (const int64_t size : whole) stretches.push_back({{0, size}});
  for (const TensorPlacement::Split& split : placement.splits) {
    if (split.axis >= std::ssize(whole) ||
        (split.held.empty() ? whole[split.axis] % RanksIn(split.groups) != 0
                            : whole[split.axis] != split.whole)) {
      return Invalid("axis ", split.axis, " of ", Shape(whole).ToString(),
                     " does not divide among ", RanksIn(split.groups), " ranks");
    }
    int64_t begin = 0, size = whole[split.axis];
    for (const RankGroup& group : split.groups)
      size /= group.ranks, begin += group.IndexOf(rank) * size;
    stretches[split.axis] =
        split.held.empty() ? std::vector{Stretch{begin, begin + size}} : split.held;
  }
  return stretches;
}

Ints LengthsOf(const StretchesByAxis& stretches) {
  Ints lengths;
  for (const std::vector<Stretch>& on_axis : stretches) lengths.push_back(LengthOf(on_axis));
  return lengths;
}

// Calls visit(start in the whole, count) for the part's elements in their order, in runs that are
// consecutive in the whole tensor too.
void ForEachRun(const Ints& whole, const StretchesByAxis& stretches,
                const std::function<void(int64_t, int64_t)>& visit) {
  if (Product(whole) == 0) return;
  const Ints strides = StridesOf(whole);
  int last = static_cast<int>(whole.size()) - 1;
  while (last >= 0 && LengthOf(stretches[last]) == whole[last]) --last;
  if (last < 0) return visit(0, Product(whole));
  const std::function<void(int, int64_t)> walk = [&](int axis, int64_t start) {
    for (const auto& [begin, end] : stretches[axis]) {
      if (axis == last) visit(start + begin * strides[axis], (end - begin) * strides[axis]);
      for (int64_t i = begin; axis < last && i < end; ++i)
        walk(axis + 1, start + i * strides[axis]);
    }
  };
  walk(0, 0);
}

}  // namespace

int64_t LengthOf(const std::vector<Stretch>& stretches) {
  int64_t length = 0;
  for (const auto& [begin, end] : stretches) length += end - begin;
  return length;
}

// A rank's number is a list of digits, and each group is one of them. The ranks that differ only in
// the digits that no split uses hold the same part.
std::vector<RankGroup> TensorPlacement::Copies(const Parallelism& layout) const {
  std::vector<RankGroup> used = {{.stride = layout.cards_per_stage()}}, copies;
  for (const Split& split : splits)
    used.insert(used.end(), split.groups.begin(), split.groups.end());
  std::ranges::sort(used, {}, &RankGroup::stride);
  int64_t stride = 1;
  for (const RankGroup& next : used) {
    for (const MeshAxis axis : {MeshAxis::kTensor, MeshAxis::kContext, MeshAxis::kData}) {
      const RankGroup mesh = layout.Group(axis);
      const int64_t end = std::min(next.stride, mesh.stride * mesh.ranks);
      if (end <= stride || end % stride != 0 || next.stride % end != 0) continue;
      copies.push_back({axis, end / stride, stride});
      stride = end;
    }
    stride = std::max(stride, next.stride * next.ranks);
  }
  return copies;
}

Shape TensorPlacement::ShapeOfPart(Shape whole) const {
  for (const Split& split : splits) {
    if (split.axis >= whole.rank()) continue;
    const Dim size = whole[split.axis];
    whole.at(split.axis) =
        split.held.empty() ? ExactQuotient(size, RanksIn(split.groups)) : LengthOf(split.held);
  }
  return whole;
}

absl::StatusOr<Tensor> TensorPlacement::PartOf(const Tensor& whole, int64_t rank) const {
  if (splits.empty()) return whole;
  ASSIGN_OR_RETURN(const StretchesByAxis stretches, StretchesOf(*this, whole.dims(), rank));
  if (whole.stripped()) return Tensor::Stripped(whole.dtype(), LengthsOf(stretches));
  ASSIGN_OR_RETURN(Tensor part, Tensor::Allocate(whole.dtype(), LengthsOf(stretches)));
  const int64_t width = SizeOf(whole.dtype());
  const char* from = whole.bytes().view.data();
  char* to = part.mutable_data<char>();
  ForEachRun(whole.dims(), stretches, [&](int64_t start, int64_t count) {
    to = std::copy_n(from + start * width, count * width, to);
  });
  return part;
}

absl::StatusOr<Tensor> Assemble(const std::vector<PlacedTensor>& parts, bool sums) {
  if (parts.empty()) return Invalid("there are no parts to assemble");
  const DType dtype = parts[0].part.dtype();
  Ints dims = parts[0].part.dims();
  for (const TensorPlacement::Split& split : parts[0].placement.splits) {
    if (split.axis >= std::ssize(dims)) return Invalid("a part has no axis ", split.axis);
    dims[split.axis] = split.held.empty() ? dims[split.axis] * RanksIn(split.groups) : split.whole;
  }
  ASSIGN_OR_RETURN(Tensor whole, Tensor::Zeros(dtype, dims));
  std::vector<double> totals(sums ? whole.elements() : 0);
  for (const PlacedTensor& placed : parts) {
    const Tensor& part = placed.part;
    ASSIGN_OR_RETURN(const StretchesByAxis stretches,
                     StretchesOf(placed.placement, dims, placed.rank));
    if (part.dtype() != dtype || part.dims() != LengthsOf(stretches)) {
      return Invalid("rank ", placed.rank, " has ", part.type().ToString(),
                     ", which is no part of ", whole.type().ToString());
    }
    const std::vector<double> terms = sums ? part.ToReals() : std::vector<double>();
    const int64_t width = SizeOf(dtype);
    int64_t read = 0;
    ForEachRun(dims, stretches, [&](int64_t start, int64_t count) {
      if (sums) {
        for (int64_t i = 0; i < count; ++i) totals[start + i] += terms[read + i];
      } else {
        std::memcpy(whole.mutable_data<char>() + start * width, part.data<char>() + read * width,
                    count * width);
      }
      read += count;
    });
  }
  return sums ? Tensor::FromReals(dtype, dims, totals) : whole;
}

}  // namespace grapnel
