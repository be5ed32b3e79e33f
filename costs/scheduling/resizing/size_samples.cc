#include "costs/scheduling/resizing/size_samples.h"

#include <algorithm>

#include "base/status.h"
#include "graph/attributes.h"
#include "graph/step.h"

namespace grapnel {
namespace {

bool DifferOnlyInSizes(const Node& a, const Node& b) {
  if (a.op().index() != b.op().index() || a.inputs().size() != b.inputs().size() ||
      a.output_count() != b.output_count() || a.waits_on().size() != b.waits_on().size())
    return false;
  for (int i = 0; i < a.output_count(); ++i) {
    if (a.output(i)->dtype() != b.output(i)->dtype() ||
        a.output(i)->shape().rank() != b.output(i)->shape().rank())
      return false;
  }
  if (const auto* input = a.As<op::Input>()) return input->tensor == b.As<op::Input>()->tensor;
  return a.Is<op::Constant>() || ToText(a.op()).attributes == ToText(b.op()).attributes;
}

}  // namespace

bool SizeSample::IsPlain() const {
  return cost.FirstUnknown() == nullptr && !HasFixedOrder(graph) &&
         std::ranges::all_of(graph.nodes(), [](const Node* node) {
           return node->verbatim() == nullptr &&
                  std::ranges::all_of(node->output_types(), &Type::is_static);
         });
}

absl::Status SizeSample::StripWeights() {
  constexpr int64_t kLeastBytes = 64 << 10;
  const auto multiplies_by_it = [](const Use& use) {
    return use.node->Is<op::Conv, op::ConvBackpropInput, op::MatMul>() && use.operand == 1;
  };
  for (Node* node : graph.NodesOf<op::Constant>()) {
    const Tensor tensor = node->As<op::Constant>()->value;
    // Integers may be zero points or indices, and a card's runtime tells a mask by its values.
    const bool may_be_read = device.runtime
                                 ? !std::ranges::any_of(node->output()->uses(), multiplies_by_it)
                                 : !IsFloat(tensor.dtype()) && tensor.dtype() != DType::kBool;
    if (may_be_read || tensor.stripped() || tensor.type().bytes() < kLeastBytes) continue;
    ASSIGN_OR_RETURN(Tensor stripped, Tensor::Stripped(tensor.dtype(), tensor.dims()));
    graph.SetOp(node, op::Constant{std::move(stripped)});
    RETURN_IF_ERROR(graph.Reinfer(node));
  }
  return absl::OkStatus();
}

// It walks both graphs up from their outputs, since the order in which nodes were made may differ.
std::optional<std::vector<const Node*>> MatchNodes(const Graph& anchor, const Graph& other) {
  const auto computing = [](const Graph& graph) {
    return graph.size() - std::ssize(graph.NodesOf<op::Constant>());
  };
  if (computing(anchor) != computing(other)) return std::nullopt;
  std::vector<std::pair<const Node*, const Node*>> pending;
  const auto pair_up = [&](const std::vector<Node*>& ours, const std::vector<Node*>& theirs) {
    for (size_t i = 0; i < std::min(ours.size(), theirs.size()); ++i)
      pending.emplace_back(ours[i], theirs[i]);
  };
  pair_up(anchor.NodesOf<op::Output>(), other.NodesOf<op::Output>());
  pair_up(anchor.NodesOf<op::Input>(), other.NodesOf<op::Input>());
  std::vector<const Node*> twins(anchor.id_limit());
  while (!pending.empty()) {
    const auto [node, twin] = pending.back();
    pending.pop_back();
    const Node* known = std::exchange(twins[node->id()], twin);
    if (known == twin) continue;
    if (known != nullptr || !DifferOnlyInSizes(*node, *twin)) return std::nullopt;
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      if (node->input(i)->index() != twin->input(i)->index()) return std::nullopt;
      pending.emplace_back(node->input(i)->node(), twin->input(i)->node());
    }
    pair_up(node->waits_on(), twin->waits_on());
  }
  const auto is_matched = [&](const Node* node) { return twins[node->id()] != nullptr; };
  if (!std::ranges::all_of(anchor.nodes(), is_matched)) return std::nullopt;
  return twins;
}

}  // namespace grapnel
