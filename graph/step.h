#ifndef GRAPNEL_GRAPH_STEP_H_
#define GRAPNEL_GRAPH_STEP_H_

#include <vector>

#include "graph/graph.h"

// Questions about a training step that Grapnel derived, and about a graph whose order is fixed.

namespace grapnel {

bool IsTrainingStep(const Graph& graph);

// kData for any node but an Input or an Output.
Part PartOf(const Node& node);

enum class Phase { kForward, kBackward, kUpdate };
constexpr std::string_view EnumNames(Phase) { return "forward backward update"; }
// By node id. Whatever the model's own outputs do not need is part of the backward pass.
std::vector<Phase> PhasesOf(const Graph& graph);

// Whether it was fitted to a memory budget. A rewrite would merge the nodes that it repeats.
bool HasFixedOrder(const Graph& graph);

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_STEP_H_
