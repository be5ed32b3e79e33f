#ifndef GRAPNEL_OPTIMIZERS_SHARDING_PARALLELISM_H_
#define GRAPNEL_OPTIMIZERS_SHARDING_PARALLELISM_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/ops.h"

namespace grapnel {

// Ranks that exchange data: `ranks` of them, whose numbers lie `stride` apart.
struct RankGroup {
  MeshAxis over = MeshAxis::kTensor;
  int64_t ranks = 1;
  int64_t stride = 1;
  bool operator==(const RankGroup&) const = default;

  // Where a rank stands in its group, from 0.
  int64_t IndexOf(int64_t rank) const { return rank / stride % ranks; }
  // The member at `index` of the group that `rank` is in.
  int64_t Member(int64_t rank, int64_t index) const {
    return rank + (index - IndexOf(rank)) * stride;
  }
  op::Collective Exchange(CollectiveKind kind, int64_t axis = 0) const {
    return {.kind = kind, .over = over, .ranks = ranks, .stride = stride, .axis = axis};
  }
};

// Of groups that lie one within another: the ranks in them all.
inline int64_t RanksIn(const std::vector<RankGroup>& groups) {
  int64_t ranks = 1;
  for (const RankGroup& group : groups) ranks *= group.ranks;
  return ranks;
}

// How a model is laid out on tp * cp * dp * pp cards. Ranks are numbered with tp innermost, then
// cp, dp and pp, so that the busiest groups share a node.
//
// Experts add no cards. They are laid over the same ranks, in groups of etp * ep neighbours:
//
//   tp=8,ep=4     each rank has a quarter of the experts, and half of each (etp is 2)
//   dp=8,ep=8     attention is data parallel, and tokens travel to their experts
//   dp=4,etp=4    attention is data parallel, and each rank has a quarter of every expert
struct Parallelism {
  int64_t tp = 1;          // Tensor: splits weights, and heads with their caches.
  int64_t cp = 1;          // Context: splits the sequence everywhere.
  int64_t dp = 1;          // Data: replicas, each with a batch of its own.
  int64_t pp = 1;          // Pipeline: consecutive stages.
  int64_t ep = 1;          // Expert: splits the set of experts.
  int64_t etp = 0;         // Splits each expert's weights. 0 is what ep leaves of tp.
  int64_t interleave = 1;  // The stages that each pipeline rank holds. Its key is "vp".
  bool sp = false;         // Sequence: between its products, tp splits the sequence instead.
  bool operator==(const Parallelism&) const = default;

  // As in "tp=4,pp=2,ep=8,dp=2" or "tp=8,sp". Without a dp, it is the least that the experts need.
  static absl::StatusOr<Parallelism> Parse(std::string_view text);
  // What Parse() takes, without the defaults. For one card it is "tp=1".
  std::string ToString() const;
  absl::Status Validate() const;

  int64_t cards() const { return cards_per_stage() * pp; }
  int64_t cards_per_stage() const { return tp * cp * dp; }
  int64_t stages() const { return pp * interleave; }
  int64_t expert_tp() const;

  RankGroup Group(MeshAxis axis) const;
  RankGroup ExpertTensorGroup() const { return {MeshAxis::kTensor, expert_tp(), 1}; }
};

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_SHARDING_PARALLELISM_H_
