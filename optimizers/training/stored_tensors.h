#ifndef GRAPNEL_OPTIMIZERS_TRAINING_STORED_TENSORS_H_
#define GRAPNEL_OPTIMIZERS_TRAINING_STORED_TENSORS_H_

#include <string>
#include <vector>

#include "graph/graph.h"

namespace grapnel {

// A tensor of a model's file, which may become a weight or a state of its training step.
struct StoredTensor {
  std::string name;
  const Node* node = nullptr;  // In the model.
  Tensor value;
  std::vector<Value*> copies;  // The step's constants that stand for it.
};

// `step` is a specialized copy of `model`. Literals and empty tensors are left out.
std::vector<StoredTensor> StoredTensorsOf(const Graph& model, const Graph& step);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_TRAINING_STORED_TENSORS_H_
