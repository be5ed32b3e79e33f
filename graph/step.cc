#include "graph/step.h"

#include <algorithm>

#include "graph/traversal.h"

namespace grapnel {

Part PartOf(const Node& node) {
  if (const auto* input = node.As<op::Input>()) return input->part;
  const auto* output = node.As<op::Output>();
  return output != nullptr ? output->part : Part::kData;
}

bool IsTrainingStep(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(),
                             [](const Node* node) { return PartOf(*node) != Part::kData; });
}

std::vector<Phase> PhasesOf(const Graph& graph) {
  std::vector<Node*> results = graph.NodesOf<op::Output>();
  std::erase_if(results, [](const Node* output) { return PartOf(*output) != Part::kData; });
  const std::vector<bool> is_forward = Upstream(graph, results);
  std::vector<Phase> phases(graph.id_limit(), Phase::kBackward);
  for (const Node* node : graph.nodes()) {
    if (is_forward[node->id()]) phases[node->id()] = Phase::kForward;
    if (node->Is<op::Update>()) phases[node->id()] = Phase::kUpdate;
  }
  return phases;
}

bool HasFixedOrder(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) { return node->notes.turn > 0; });
}

}  // namespace grapnel
