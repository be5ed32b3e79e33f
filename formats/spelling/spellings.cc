#include "formats/spelling/spellings.h"

#include "absl/crc/crc32c.h"

namespace grapnel::spelling {

Expr OneHot(Expr indices, Expr depth, int64_t axis) {
  const Expr classes = indices.build().Iota(depth.As(DType::kI64).Reshape({}));
  return indices.As(DType::kI64).ExpandDims(-1).Equals(classes).MoveAxis(-1, axis);
}

Expr ReverseSequences(Expr x, Expr lengths, int64_t batch_axis, int64_t time_axis) {
  const Expr step = x.Positions(time_axis).Along(time_axis, x.Rank()),
             length = lengths.As(DType::kI64).Along(batch_axis, x.Rank());
  const Expr source = (step < length).Choose(length - 1 - step, step);
  return x.Then(op::GatherElements{time_axis}, {source.BroadcastTo(x.Sizes())});
}

Expr Diagonals(Expr matrices) {
  return matrices.Positions(-1) - matrices.Positions(-2).ExpandDims(1);
}

int64_t SeedFor(std::string_view name) { return static_cast<uint32_t>(absl::ComputeCrc32c(name)); }

}  // namespace grapnel::spelling
