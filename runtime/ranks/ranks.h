#ifndef GRAPNEL_RUNTIME_RANKS_RANKS_H_
#define GRAPNEL_RUNTIME_RANKS_RANKS_H_

#include <vector>

#include "graph/editing/interface.h"
#include "optimizers/sharding/shard.h"

// Runs all the ranks of a sharded model in one process, on the reference kernels. It shows that
// what is priced computes the model's results, and makes nothing faster.

namespace grapnel {

// Runs graph i as rank i on feeds i, and gives each one's outputs. The graphs are those of one
// pipeline stage, forward or backward, and have the same collectives in the same order. They need
// not be specialized, and feeds that a graph has no input for are passed over.
absl::StatusOr<std::vector<TensorMap>> RunRanks(const std::vector<const Graph*>& graphs,
                                                const std::vector<TensorMap>& feeds);

// The whole model's outputs for the whole model's feeds. dp divides the first axis of each output,
// and of each feed that is longer than 1 there.
absl::StatusOr<TensorMap> RunSharded(const Sharder& sharder, const Parallelism& layout,
                                     const TensorMap& feeds);
// The same for a model that is studied at the sizes of these feeds.
absl::StatusOr<TensorMap> RunSharded(const Graph& model, const Parallelism& layout,
                                     const TensorMap& feeds);

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_RANKS_RANKS_H_
