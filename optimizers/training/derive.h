#ifndef GRAPNEL_OPTIMIZERS_TRAINING_DERIVE_H_
#define GRAPNEL_OPTIMIZERS_TRAINING_DERIVE_H_

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "optimizers/specialization/specialize.h"
#include "optimizers/training/checkpoint_policy.h"

namespace grapnel {

struct TrainingOptions {
  // Patterns for the names of weights that are not trained, with * and ? as in a shell.
  std::vector<std::string> frozen;
  std::optional<UpdateRule> optimizer;
  // Otherwise attention keeps its weights for the backward pass, as it does op by op in PyTorch.
  bool fuses_attention = true;
  // The outputs whose sum is minimized. If there are none, the loss is found by its shape.
  std::vector<std::string> losses;
  std::vector<std::string> fed_outputs;  // Those whose gradients are known to be fed.

  // These two come from the model's file; see formats/training_form.h.
  std::map<std::string, bool> is_trained;
  bool tracks_biased_variance = false;

  double weight_decay = 0;  // Apart from the gradient, as in AdamW.
  // Unless it is 0, an optimizer scales all gradients alike so that their norm is at most this.
  double max_gradient_norm = 0;
  // Unless it is 0, all weights are frozen, and each linear layer gets an adapter of this rank.
  int64_t lora_rank = 0;
  // Only a price reads it. By default it is kNone, and a search tries each.
  std::optional<Checkpoint> checkpoint;

  // For a pipeline's stage: the inputs whose gradients are given too, as NAME.grad.
  std::vector<std::string> received;

  // "sgd", "momentum", "adam" or "adamw", with PyTorch's defaults.
  absl::Status SetOptimizer(std::string_view name);
  absl::Status Validate() const;
};

// For options with an optimizer.
op::Update UpdateOf(const TrainingOptions& options);

// Among `losses`, this names a decoder's loss on its next tokens, unless an output has the name.
inline constexpr std::string_view kCrossEntropyLoss = "cross_entropy";

// Turns a forward model into one training step.
//
//   inputs   the model's; OUT.grad, by default ones for a loss and otherwise zeros; each weight and
//            running statistic, by default as stored; and with an optimizer, learning_rate and its
//            state
//   outputs  the model's; NAME.grad for each weight; NAME.next for each running statistic; and with
//            an optimizer, NAME.next for each weight and each part of its state
//
// If several outputs could be the loss, their gradients are inputs of Part::kGradient. All are ones
// for a price or a trial. Once one is fed the others are zeros, and a run must feed one.
//
// The step keeps the model's symbolic sizes, unless it can only be derived at `shapes`.
absl::StatusOr<Graph> DeriveStep(const Graph& forward, const ShapeMap& shapes,
                                 const TrainingOptions& options);

// Whether this input of a step that was just derived is the gradient of an output that is no loss.
bool IsZeroUnlessFed(const Node& input);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_TRAINING_DERIVE_H_
