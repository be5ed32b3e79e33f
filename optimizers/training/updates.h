#ifndef GRAPNEL_OPTIMIZERS_TRAINING_UPDATES_H_
#define GRAPNEL_OPTIMIZERS_TRAINING_UPDATES_H_

#include <set>
#include <string>
#include <vector>

#include "graph/editing/expression.h"
#include "optimizers/training/derive.h"

// An optimizer's part of a training step.

namespace grapnel {

// Adds a step's inputs and outputs, and refuses a name that is taken.
class StepBoundary {
 public:
  explicit StepBoundary(Graph& step) : step_(step) {}

  Graph& graph() const { return step_; }
  absl::StatusOr<Value*> AddInput(const std::string& name, const Type& type, Part part,
                                  Value* standard = nullptr);
  absl::Status Give(const std::string& name, Value* value, Part part);
  // For the outputs that the graph has by now.
  void ReserveOutputNames();

 private:
  Graph& step_;
  std::set<std::string> input_names_, output_names_;
};

struct WeightAndGradient {
  std::string name;
  Value* weight = nullptr;
  Value* gradient = nullptr;
  int64_t holders = 1;  // The ranks that hold this same gradient, of which the norm counts one.
};

// Gives NAME.next for each weight and its states, by the options' optimizer. If they clip, the
// squares of all gradients are summed, and then over `all_ranks`.
absl::Status AddUpdates(StepBoundary& step, const std::vector<WeightAndGradient>& weights,
                        const TrainingOptions& options, const op::Collective& all_ranks = {});

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_TRAINING_UPDATES_H_
