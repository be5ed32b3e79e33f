#ifndef GRAPNEL_RUNTIME_RANDOM_FEEDS_H_
#define GRAPNEL_RUNTIME_RANDOM_FEEDS_H_

#include <cstdint>

#include "graph/editing/interface.h"
#include "optimizers/specialization/specialize.h"

namespace grapnel {

struct FeedStyle {
  int seed = 0;  // A flag, which is a single boolean, is true for odd seeds.
  // For a graph that signed values do not suit: reals lie between 0 and 1, and masks hide nothing.
  bool gentle = false;
};

// Adds a value to `feeds` for each input in `shapes` that has none. Reals are signed, except that
// variances are positive. Indices and labels are in range, and masks keep the start of each row.
absl::Status FillRandomFeeds(const Graph& graph, const ShapeMap& shapes, TensorMap& feeds,
                             FeedStyle style = {});

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_RANDOM_FEEDS_H_
