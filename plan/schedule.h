#ifndef GRAPNEL_PLAN_SCHEDULE_H_
#define GRAPNEL_PLAN_SCHEDULE_H_

#include <vector>

#include "absl/status/statusor.h"
#include "graph/graph.h"

namespace grapnel {

// The order in which nodes run. Of those that are ready, it takes the one that adds least to live
// memory, so a training step finishes each weight's gradient before it moves to the next layer.
absl::StatusOr<std::vector<Node*>> Schedule(const Graph& graph);

// Zero where the size is not known.
int64_t KnownBytes(const Value& value);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_SCHEDULE_H_
