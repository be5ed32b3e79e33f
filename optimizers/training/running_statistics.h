#ifndef GRAPNEL_OPTIMIZERS_TRAINING_RUNNING_STATISTICS_H_
#define GRAPNEL_OPTIMIZERS_TRAINING_RUNNING_STATISTICS_H_

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "optimizers/training/stored_tensors.h"

namespace grapnel {

using NextValues = absl::flat_hash_map<const StoredTensor*, Value*>;

// For each stored mean and variance of a batch norm in training mode, its value after the step.
// Batch norms that share them, as the calls of one layer do, update them one after the other.
absl::StatusOr<NextValues> AdvanceRunningStatistics(Graph& step,
                                                    const std::vector<StoredTensor>& stored,
                                                    bool tracks_biased_variance);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_TRAINING_RUNNING_STATISTICS_H_
