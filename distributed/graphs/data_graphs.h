#ifndef GRAPNEL_DISTRIBUTED_GRAPHS_DATA_GRAPHS_H_
#define GRAPNEL_DISTRIBUTED_GRAPHS_DATA_GRAPHS_H_

#include <string>
#include <vector>

#include "optimizers/sharding/parallelism.h"
#include "optimizers/training/derive.h"

namespace grapnel {

// A rank's part of a trained weight, as its passes read it.
struct RankWeight {
  std::string name;
  Ints dims;
  std::vector<RankGroup> copies;  // The groups whose ranks hold the same part.

  // The replicas among those, over which ZeRO shares it out. It may be a group of one.
  RankGroup Replicas() const;
};

// What one rank does with its weights and gradients around the passes. If they are sharded, it owns
// one of equal pieces of each flattened weight, with zeros after the last. Otherwise it owns it
// all. ZeRO's stages differ only in when they run these, and so in what they keep:
//
//   optimizer   gather once, and reduce the sum of the micro-batches' gradients
//   gradients   gather and reduce for each micro-batch
//   all         likewise, and gather again for the backward pass
struct DataGraphs {
  Graph gather;  // NAME: what it owns -> what its passes read
  Graph reduce;  // NAME.grad: what its passes gave -> the sum over all copies, of what it owns
  Graph update;  // As in DeriveStep(), for what it owns. It is empty without an optimizer.

  // `cards` are all that take part in the step, over which gradients are clipped.
  static absl::StatusOr<DataGraphs> Of(const std::vector<RankWeight>& weights, bool is_sharded,
                                       const TrainingOptions& options, int64_t cards);
};

}  // namespace grapnel

#endif  // GRAPNEL_DISTRIBUTED_GRAPHS_DATA_GRAPHS_H_
