#ifndef GRAPNEL_OPTIMIZERS_SHARDING_SHARES_H_
#define GRAPNEL_OPTIMIZERS_SHARDING_SHARES_H_

#include <vector>

#include "absl/container/node_hash_map.h"
#include "optimizers/sharding/parallelism.h"
#include "optimizers/sharding/placement.h"
#include "optimizers/sharding/study.h"

namespace grapnel::sharding {

// What one rank has of an extent.
struct Share {
  std::vector<RankGroup> groups;  // Outermost first. With none, the rank has all of it.
  Dim size;
  bool overlaps = false;  // As in TensorPlacement::Split.
};

// Deals a study's splits out to the ranks of a layout.
class Shares {
 public:
  Shares(const Study& study, const Parallelism& layout, int64_t place)
      : study_(study), layout_(layout), place_(place) {}

  // Says which size the layout does not divide. The other calls need it to have passed.
  absl::Status Check() const;

  const Share& Of(int extent);  // It may be kWhole, and then has no size.
  bool IsSplit(int extent) { return extent != kWhole && !Of(extent).groups.empty(); }
  // What any rank holds of an extent whose size is known, in order.
  std::vector<Stretch> HeldBy(int64_t rank, int extent);

  const Parallelism& layout() const { return layout_; }
  int64_t place() const { return place_; }

 private:
  RankGroup GroupOf(int leaf) const;
  absl::Status CheckLeaf(int leaf, const SplitLeaf& split) const;

  const Study& study_;
  const Parallelism& layout_;
  int64_t place_;
  absl::node_hash_map<int, Share> shares_;
};

}  // namespace grapnel::sharding

#endif  // GRAPNEL_OPTIMIZERS_SHARDING_SHARES_H_
