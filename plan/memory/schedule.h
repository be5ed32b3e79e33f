#ifndef GRAPNEL_PLAN_MEMORY_SCHEDULE_H_
#define GRAPNEL_PLAN_MEMORY_SCHEDULE_H_

#include <vector>

#include "absl/status/statusor.h"
#include "graph/graph.h"

namespace grapnel {

// The order in which nodes run. Of those that are ready, it takes the one that adds least to live
// memory, so a training step finishes each weight's gradient before it moves to the next layer.
// A graph that was fitted to a memory budget keeps the order that it was given.
absl::StatusOr<std::vector<Node*>> Schedule(const Graph& graph);

// The value that a kernel wrote, or the input or constant, behind any views of it.
const Value* BehindViews(const Value* value);

// Zero where the size is not known.
int64_t KnownBytes(const Value& value);
// Of the constants, in bodies too.
int64_t WeightBytes(const Graph& graph);
// Past this many, memory matters more than time, and weights are not read or copied without need.
inline constexpr int64_t kLargeModelBytes = int64_t{256} << 20;

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_MEMORY_SCHEDULE_H_
