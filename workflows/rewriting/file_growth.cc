#include "workflows/rewriting/file_growth.h"

#include <algorithm>

#include "base/status.h"
#include "graph/editing/pattern.h"
#include "plan/memory/schedule.h"

namespace grapnel {
namespace {

// A loop or a branch may read its operand any number of times.
bool MayBeSharedWeights(const Value& value) {
  return ConstantOf(&value) != nullptr && IsFloat(value.dtype()) && value.shape().rank() >= 2 &&
         (value.uses().size() > 1 ||
          std::ranges::any_of(value.uses(), &Node::Is<op::If, op::While>, &Use::node));
}

}  // namespace

int64_t BytesOnDisk(const Graph& graph, ModelFormat format) {
  const absl::StatusOr<absl::Cord> file = SerializeModel(graph, format);
  return file.ok() ? static_cast<int64_t>(file->size()) : WeightBytes(graph);
}

absl::Status RunPipelineWithoutCopies(Graph& graph, const PipelineOptions& options) {
  // Folding adds a few vectors, such as the biases of batch norms.
  constexpr double kUsualGrowth = 1.01;
  Graph folded = graph.Clone();
  RETURN_IF_ERROR(RunPipeline(folded, options).status());
  if (static_cast<double>(WeightBytes(folded)) <=
      kUsualGrowth * static_cast<double>(WeightBytes(graph))) {
    graph = std::move(folded);
    return absl::OkStatus();
  }
  // No pass folds an input, so the shared weights pose as inputs in a second try.
  folded = Graph();
  std::vector<std::pair<Node*, Op>> hidden;
  for (Node* node : graph.NodesOf<op::Constant>()) {
    if (!MayBeSharedWeights(*node->output())) continue;
    hidden.emplace_back(node, node->op());
    graph.SetOp(node, op::Input{"^weights " + node->name(), node->output()->facts.type});
  }
  RETURN_IF_ERROR(RunPipeline(graph, options).status());
  for (auto& [node, constant] : hidden) graph.SetOp(node, std::move(constant));
  graph.Prune();
  return graph.Reinfer();
}

}  // namespace grapnel
