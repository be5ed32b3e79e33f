#ifndef GRAPNEL_OPTIMIZERS_SPECIALIZATION_FLOW_H_
#define GRAPNEL_OPTIMIZERS_SPECIALIZATION_FLOW_H_

#include <functional>
#include <optional>

#include "graph/graph.h"
#include "optimizers/specialization/body_cache.h"

namespace grapnel {

// Specializes the bodies of an If, or of a While with two, to its operands, and gives its outputs
// the types that follow. `specialize` does the work on one body whose Inputs are set. The node
// stays as it is if its bodies do not suit, since they may never run.
//
// A loop whose trips do not follow from sizes gets `assumed_trips`, if there are any.
void SpecializeFlow(Graph& graph, Node* node, std::optional<int64_t> assumed_trips,
                    BodyCache& cache, const std::function<absl::Status(Graph&)>& specialize);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_SPECIALIZATION_FLOW_H_
