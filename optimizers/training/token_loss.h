#ifndef GRAPNEL_OPTIMIZERS_TRAINING_TOKEN_LOSS_H_
#define GRAPNEL_OPTIMIZERS_TRAINING_TOKEN_LOSS_H_

#include <vector>

#include "graph/graph.h"
#include "optimizers/training/derive.h"

// A decoder's loss on its next tokens, as transformers computes it: position i is scored against
// label i + 1, a negative label is left out, and the loss is the mean over the others.

namespace grapnel {

// What one rank has of the logits. By default it is all of them.
struct LogitsPart {
  Shape labels;    // The whole [batch, sequence]. If it is given, the labels must be fed.
  Ints positions;  // In the sequence.
  int64_t first_word = 0;
  std::vector<op::Collective> word_sums;  // All-reduces among the ranks with the other words.
};

// Whether the options ask for this loss, and not for an output of the same name.
bool AsksForTokenLoss(const Graph& model, const TrainingOptions& options);

// The output "logits", or else the only one of three axes.
absl::StatusOr<Node*> LogitsOf(const Graph& model);

// Replaces that output with "cross_entropy", and adds the input "labels", which is by default the
// model's own tokens. With some of the positions, it is their share of the loss.
absl::Status AddTokenLoss(Graph& model, const LogitsPart& part = {});

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_TRAINING_TOKEN_LOSS_H_
