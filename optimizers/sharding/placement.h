#ifndef GRAPNEL_OPTIMIZERS_SHARDING_PLACEMENT_H_
#define GRAPNEL_OPTIMIZERS_SHARDING_PLACEMENT_H_

#include <vector>

#include "absl/status/statusor.h"
#include "graph/types/tensor.h"
#include "optimizers/sharding/parallelism.h"

namespace grapnel {

// The positions from `begin` up to `end` on one axis.
struct Stretch {
  int64_t begin = 0;
  int64_t end = 0;
  bool operator==(const Stretch&) const = default;
};
int64_t LengthOf(const std::vector<Stretch>& stretches);

// Which part of a whole tensor one rank holds. With no splits it holds all of it.
struct TensorPlacement {
  struct Split {
    int axis = 0;
    std::vector<RankGroup> groups;  // Outermost first.
    // For an axis of known size: that size, and what the rank holds, end to end. Fused weights have
    // a stretch for each of their parts. If `held` is empty, each group in turn splits the axis
    // into equal consecutive parts.
    int64_t whole = 0;
    std::vector<Stretch> held;
    // Whether some stretches are also held by other ranks of `groups`, as are the keys of a fused
    // weight that has fewer key heads than ranks.
    bool overlaps = false;
  };
  std::vector<Split> splits;

  // The groups, within a stage, whose ranks hold the same part. A weight's gradient is summed over
  // each of them. Neighbouring ones are apart if they belong to different mesh axes.
  std::vector<RankGroup> Copies(const Parallelism& layout) const;

  Shape ShapeOfPart(Shape whole) const;
  // A stripped tensor gives a stripped one.
  absl::StatusOr<Tensor> PartOf(const Tensor& whole, int64_t rank) const;
};

// One rank's part of a tensor.
struct PlacedTensor {
  int64_t rank = 0;
  TensorPlacement placement;
  Tensor part;
};
// The whole tensor. Where parts overlap, the last one counts, or with `sums` they are added.
absl::StatusOr<Tensor> Assemble(const std::vector<PlacedTensor>& parts, bool sums = false);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_SHARDING_PLACEMENT_H_
