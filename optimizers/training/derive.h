#ifndef GRAPNEL_OPTIMIZERS_TRAINING_DERIVE_H_
#define GRAPNEL_OPTIMIZERS_TRAINING_DERIVE_H_

#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "optimizers/specialization/specialize.h"

namespace grapnel {

struct TrainingOptions {
  // Patterns for the names of weights that are not trained, with * and ? as in a shell.
  std::vector<std::string> frozen;
  std::optional<UpdateRule> optimizer;
  // Otherwise attention keeps its weights for the backward pass, as it does op by op in PyTorch.
  bool fuses_attention = true;
};

// Turns a forward model into one training step.
//
//   inputs   the model's; OUT.grad for each real output, by default ones; each weight, by default
//            as stored; and with an optimizer, learning_rate and the state, by default zeros
//   outputs  the model's; NAME.grad for each weight; and with an optimizer, NAME.next for each
//            weight and each part of the state
//
// The step keeps the model's symbolic sizes, unless it can only be derived at `shapes`.
absl::StatusOr<Graph> DeriveStep(const Graph& forward, const ShapeMap& shapes,
                                 const TrainingOptions& options);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_TRAINING_DERIVE_H_
