#ifndef GRAPNEL_OPTIMIZERS_TRAINING_LOSSES_H_
#define GRAPNEL_OPTIMIZERS_TRAINING_LOSSES_H_

#include <vector>

#include "absl/container/flat_hash_set.h"
#include "graph/editing/backward.h"
#include "optimizers/training/derive.h"

// Which of a model's outputs the backward pass starts from.

namespace grapnel {

// The Output nodes that give real tensors, apart from the next values of its state.
std::vector<const Node*> ResultsOfModel(const Graph& step);

// The values that gradients of `results` would reach, bar batch norms' statistics.
absl::StatusOr<absl::flat_hash_set<const Value*>> ValuesTrainedBy(const Graph& step,
                                                                  const Values& results);

// An output whose gradient is an input of the step.
struct Seed {
  enum Role { kLoss, kPossibleLoss, kOther };
  const Node* output = nullptr;
  Role role = kOther;
};

absl::StatusOr<std::vector<Seed>> ChooseSeeds(const Graph& step, const Backpropagation& backward,
                                              const TrainingOptions& options);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_TRAINING_LOSSES_H_
