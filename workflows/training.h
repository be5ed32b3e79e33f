#ifndef GRAPNEL_WORKFLOWS_TRAINING_H_
#define GRAPNEL_WORKFLOWS_TRAINING_H_

#include <string>
#include <vector>

#include "distributed/options.h"
#include "optimizers/training/derive.h"
#include "workflows/model.h"

namespace grapnel {

struct TrainingRequest {
  TrainingOptions options;
  DistributedOptions parallel;  // Only a price reads it.
  double tokens = 0;            // These two are for the days and the cost of a whole run.
  std::string prices_path;
};

// What a training step was derived from.
struct ForwardModel {
  Graph graph;
  TrainingRequest request;
};

// The step keeps the model's feeds.
absl::StatusOr<Model> TrainingStepOf(Model model, const TrainingRequest& request);

// Loads a model and derives its step. Feeds and fetches may name the tensors of either.
absl::StatusOr<Model> LoadTrainingStep(ModelRequest request, const TrainingRequest& training,
                                       Notes& notes);

// A step with several possible losses runs only if the gradient of one is fed. Takes a graph's
// Input nodes.
absl::Status CheckLossIsChosen(const std::vector<Node*>& inputs, const ShapeMap& fed);

// PyTorch keeps the weights of attention that is written out op by op, and has no fused gradient
// for it. If the model is a step, this derives it again in that way.
absl::Status DeriveAsPyTorchWould(Model& model);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_TRAINING_H_
