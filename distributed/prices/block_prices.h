#ifndef GRAPNEL_DISTRIBUTED_PRICES_BLOCK_PRICES_H_
#define GRAPNEL_DISTRIBUTED_PRICES_BLOCK_PRICES_H_

#include <string>
#include <vector>

#include "costs/estimator.h"
#include "distributed/graphs/rank_step.h"

// The price of one rank's step, summed by block. Schedules and memory are worked out from these.

namespace grapnel {

// The kernels and the exchanges of one pass through a block, as the estimator prices them.
struct PassWork {
  double product_us = 0, attention_us = 0, experts_us = 0, other_us = 0;
  double tensor_us = 0, context_us = 0, expert_exchange_us = 0;
  double launches = 0;
};

// The part of a pass that a node counts in.
double& TimeOfKind(const Node& node, PassWork& pass);

struct BlockWeight {
  std::string name;
  Ints dims;  // Of the rank's part.
  TensorPlacement placement;
  int64_t whole_elements = 0;
  bool is_trained = false;
  int64_t frozen_bytes = 0;  // As it is stored.
  bool is_tied = false;      // The last block reads it, and the first one owns it.
};

struct BlockPrice {
  PassWork forward, backward, repeated;
  double model_flops = 0;  // Of the products in both passes, with nothing repeated.
  double weight_macs = 0;  // Of the forward products with weights.
  // What the forward pass leaves for the backward one, and the most that either pass holds with it.
  double saved_bytes = 0, peak_bytes = 0;
  double sent_bytes = 0;      // To the next block.
  double gathered_bytes = 0;  // By tensor parallelism, in the forward pass.
  double logits = 0;
  std::vector<BlockWeight> weights;
};

struct RankPrice {
  Graph graph;  // Owns the nodes that the rest point to.
  StepBlocks parts;
  GraphCost cost;
  std::vector<BlockPrice> blocks;

  // `forward` is the unsharded model, and the device has a trainer's runtime.
  static absl::StatusOr<RankPrice> Of(const Graph& forward, const RankStep& step,
                                      const CheckpointRules& rules, const Device& device);
};

}  // namespace grapnel

#endif  // GRAPNEL_DISTRIBUTED_PRICES_BLOCK_PRICES_H_
