#ifndef GRAPNEL_OPTIMIZERS_MEMORY_FIT_H_
#define GRAPNEL_OPTIMIZERS_MEMORY_FIT_H_

#include <vector>

#include "costs/estimator.h"
#include "graph/graph.h"

// Makes a graph fit in less memory: first by its order, and then by computing some values twice.
// Each takes a graph with static shapes that is optimized already. No result changes.

namespace grapnel {

struct FittedGraph {
  Graph graph;  // Its order is fixed.
  int repeated_nodes = 0;
  int64_t peak_bytes = 0;
  double time_us = 0;
};

// The budget is for the peak that a price gives. If nothing fits, the error says what does.
// What to compute again is chosen as fusions are, by ForChoosing(device).
absl::StatusOr<FittedGraph> FitInMemory(const Graph& graph, const Device& device, int64_t budget);

struct MemoryPoint {
  int64_t peak_bytes = 0;
  double time_us = 0;
  int repeated_nodes = 0;
};
// From the graph as it is, down to the least memory. Each point is smaller than the one before.
absl::StatusOr<std::vector<MemoryPoint>> TimeAgainstMemory(const Graph& graph,
                                                           const Estimator& estimator);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_MEMORY_FIT_H_
