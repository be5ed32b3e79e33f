#ifndef GRAPNEL_RUNTIME_RANDOM_FEEDS_H_
#define GRAPNEL_RUNTIME_RANDOM_FEEDS_H_

#include <cstdint>

#include "graph/interface.h"
#include "optimizers/specialize.h"

namespace grapnel {

// Adds a value to `feeds` for each input in `shapes` that has none: signed for reals, except that
// variances are positive, and within range for indices and labels.
absl::Status FillRandomFeeds(const Graph& graph, const ShapeMap& shapes, TensorMap& feeds);

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_RANDOM_FEEDS_H_
