#ifndef GRAPNEL_DISTRIBUTED_TRAINED_MODEL_H_
#define GRAPNEL_DISTRIBUTED_TRAINED_MODEL_H_

#include "formats/huggingface/architecture.h"
#include "optimizers/training/derive.h"

namespace grapnel {

// A model as its sharded step is derived and priced.
struct TrainedModel {
  Graph graph;
  TrainingOptions options;
  // For each layer of the model, the graph's layer that stands for it, from 1. Empty if the graph
  // has them all.
  std::vector<int> layers;

  // Layers that are alike have one price, so a decoder is built with one of each kind.
  static absl::StatusOr<TrainedModel> OfDecoder(huggingface::Architecture architecture,
                                                TrainingOptions options);
};

}  // namespace grapnel

#endif  // GRAPNEL_DISTRIBUTED_TRAINED_MODEL_H_
