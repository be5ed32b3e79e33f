#ifndef GRAPNEL_OPTIMIZERS_TRAINING_STRAIGHT_THROUGH_H_
#define GRAPNEL_OPTIMIZERS_TRAINING_STRAIGHT_THROUGH_H_

#include "graph/graph.h"

namespace grapnel {

// Lets gradients pass from where quantized values become reals again to where they were quantized,
// for each element that was not cut to the integers' range. No result changes.
absl::Status PassGradientsThroughQuantization(Graph& graph);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_TRAINING_STRAIGHT_THROUGH_H_
