#ifndef GRAPNEL_DISTRIBUTED_GRAPHS_CHECKPOINTS_H_
#define GRAPNEL_DISTRIBUTED_GRAPHS_CHECKPOINTS_H_

#include "distributed/graphs/layers.h"
#include "optimizers/training/checkpoint_policy.h"

namespace grapnel {

struct CheckpointRules {
  Checkpoint policy = Checkpoint::kNone;
  // With sequence parallelism, a product's input is kept split and gathered again.
  bool gathers_again = false;
  // kLayers also repeats the end of a layer, which no gradient reads, as reentrant checkpoints do.
  bool repeats_whole_layers = false;
  // The kernel for a gate's gradient applies its activation again, which costs no traffic.
  bool fuses_gates = false;
};

// Has the backward pass read copies of the layers' nodes that the policy does not keep, and fixes
// the step's order. The step must be optimized already, since a pass would merge the copies again.
absl::StatusOr<StepBlocks> ApplyCheckpoints(Graph& step, const CheckpointRules& rules);

}  // namespace grapnel

#endif  // GRAPNEL_DISTRIBUTED_GRAPHS_CHECKPOINTS_H_
