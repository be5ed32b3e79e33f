#ifndef GRAPNEL_DISTRIBUTED_GRAPHS_RANK_STEP_H_
#define GRAPNEL_DISTRIBUTED_GRAPHS_RANK_STEP_H_

#include <vector>

#include "distributed/graphs/checkpoints.h"
#include "optimizers/sharding/shard.h"
#include "optimizers/training/derive.h"

namespace grapnel {

// One micro-batch's forward and backward pass through one stage, on one rank. Its gradients are the
// rank's own, and data_graphs.h sums them.
struct RankStep {
  ShardedStage stage;  // Its graph is the step, with static sizes and no optimizer.
  // The gradient to feed to each of the model's losses, so that it counts once over a stage's
  // ranks.
  double seed = 1;

  // A copy that is optimized as the frameworks would have it, and checkpointed.
  absl::StatusOr<std::pair<Graph, StepBlocks>> Finish(const CheckpointRules& rules) const;
};

// For each stage of the layout, at this place of it. `shapes` are those of one micro-batch. Data
// parallelism alone needs no rule of any op. Elsewhere, Unimplemented names the op that lacks one.
absl::StatusOr<std::vector<RankStep>> DeriveRankSteps(const Graph& forward, const ShapeMap& shapes,
                                                      TrainingOptions options,
                                                      const Parallelism& layout, int64_t place = 0,
                                                      ShardOptions sharding = {});

}  // namespace grapnel

#endif  // GRAPNEL_DISTRIBUTED_GRAPHS_RANK_STEP_H_
