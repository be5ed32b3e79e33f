#ifndef GRAPNEL_DISTRIBUTED_PRICES_STAGES_H_
#define GRAPNEL_DISTRIBUTED_PRICES_STAGES_H_

#include <vector>

#include "distributed/frameworks.h"
#include "distributed/prices/block_prices.h"

// A model's blocks as they lie on the cards of one layout.

namespace grapnel {

// What data parallelism does for one block's weights on one rank.
struct BlockStates {
  double gather_us = 0, reduce_us = 0, update_us = 0;
  bool is_measured = true;
  double trained = 0, owned = 0;  // Elements: those that it reads, and those that it updates.
  double frozen_bytes = 0, owned_frozen_bytes = 0;
};

struct PlacedBlock {
  const BlockPrice* price = nullptr;
  const BlockStates* states = nullptr;
  bool is_layer = false;
};
using StageBlocks = std::vector<PlacedBlock>;

// All that a schedule or a count of memory reads. Stage s is on pipeline rank s % pp.
struct PlacedStep {
  TrainingLayout layout;
  FrameworkRules rules;
  const FrameworkFit& fit;
  const Device& device;
  const TrainingOptions& options;
  std::vector<StageBlocks> stages;
  double crowding = 0;  // That of the most crowded rank; see rank_memory.h.

  // The fit's factor on data parallelism's exchanges.
  double DataFactor() const;

  // Of a weight as the passes read it.
  double element_bytes() const { return device.precision < Precision::kFp16 ? 4 : 2; }
  // In a pipeline, FSDP keeps weights gathered and gradients whole until the last micro-batch.
  bool exchanges_each_micro_batch() const {
    return layout.shard >= ZeroStage::kGradients && layout.pp == 1;
  }
};

// Cuts the blocks into `count` stages. With equal layers, the first and the last block count as
// layers only if that is needed to share them out.
absl::StatusOr<std::vector<StageBlocks>> CutStages(const std::vector<PlacedBlock>& blocks,
                                                   int64_t count, bool balances_work);

}  // namespace grapnel

#endif  // GRAPNEL_DISTRIBUTED_PRICES_STAGES_H_
