#include "runtime/verification/probes.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "base/status.h"

namespace grapnel {
namespace {

std::vector<Value*> ComputedValues(const Graph& graph) {
  std::vector<Value*> values;
  for (const Node* node : graph.nodes()) {
    // A value in a branch may be dead.
    if (node->Is<op::Input, op::Constant>() || node->conditional()) continue;
    for (int i = 0; i < node->output_count(); ++i) {
      if (!node->output(i)->facts.type.is_list()) values.push_back(node->output(i));
    }
  }
  return values;
}

// Null if the value has none of them.
const std::string* AliasAmong(const Value& value, const Aliases& aliases) {
  const auto found = std::ranges::find_if(
      value.aliases, [&](const std::string& alias) { return aliases.contains(alias); });
  return found != value.aliases.end() ? &*found : nullptr;
}

}  // namespace

Aliases SharedValues(const Graph& original, const Graph& rewritten, bool with_bytes) {
  const auto aliases_in = [&](const Graph& graph) {
    Aliases aliases;
    for (const Value* value : ComputedValues(graph)) {
      if (IsFloat(value->dtype()) || (with_bytes && IsByte(value->dtype())))
        aliases.insert(value->aliases.begin(), value->aliases.end());
    }
    return aliases;
  };
  Aliases shared;
  std::ranges::set_intersection(aliases_in(original), aliases_in(rewritten),
                                std::inserter(shared, shared.end()));
  return shared;
}

absl::StatusOr<Graph> Instrument(const Graph& graph, const Aliases& probed, const Aliases& forced) {
  Graph copy = graph.Clone();
  for (Value* value : ComputedValues(copy)) {
    if (const std::string* name = AliasAmong(*value, forced)) {
      ASSIGN_OR_RETURN(const Node* input,
                       copy.Add("forced", op::Input{Probe(*name), value->facts.type}));
      for (const Use& use : std::vector(value->uses())) {
        if (!use.node->Is<op::Output>()) copy.SetInput(use.node, use.operand, input->output());
      }
    }
    for (const std::string& alias : value->aliases) {
      if (probed.contains(alias)) RETURN_IF_ERROR(AddOutput(copy, Probe(alias), value));
    }
  }
  return copy;
}

Aliases NearestBehind(const Graph& graph, const std::set<std::string>& outputs,
                      const Aliases& shared) {
  std::vector<const Node*> pending;
  for (const Node* node : graph.NodesOf<op::Output>()) {
    if (outputs.contains(node->As<op::Output>()->tensor)) pending.push_back(node);
  }
  Aliases nearest;
  absl::flat_hash_set<const Node*> seen;
  while (!pending.empty()) {
    const Node* node = pending.back();
    pending.pop_back();
    for (const Value* value : node->inputs()) {
      if (const std::string* alias = AliasAmong(*value, shared)) {
        nearest.insert(*alias);
      } else if (seen.insert(value->node()).second) {
        pending.push_back(value->node());
      }
    }
  }
  return nearest;
}

Aliases WithoutAliasesOf(Aliases aliases, const Graph& graph, const std::string& output) {
  for (const Node* node : graph.NodesOf<op::Output>()) {
    if (node->As<op::Output>()->tensor != output) continue;
    for (const std::string& alias : node->input(0)->aliases) aliases.erase(alias);
  }
  return aliases;
}

Graph KeepingOnly(Graph graph, const std::set<std::string>& outputs) {
  for (Node* node : graph.NodesOf<op::Output>()) {
    if (!outputs.contains(node->As<op::Output>()->tensor)) graph.RemoveIfUnused(node);
  }
  graph.Prune(/*keep_inputs=*/false);
  return graph;
}

void EraseRepeats(const Graph& probed, TensorMap& values) {
  for (const Value* value : ComputedValues(probed)) {
    const auto first =
        value->aliases.empty() ? values.end() : values.find(Probe(value->aliases.front()));
    if (first == values.end()) continue;
    for (const Use& use : value->uses()) {
      const auto* output = use.node->As<op::Output>();
      const auto other = output != nullptr ? values.find(output->tensor) : values.end();
      if (other != values.end() && other != first && other->second.type() == first->second.type() &&
          other->second.bytes().view == first->second.bytes().view)
        values.erase(other);
    }
  }
}

}  // namespace grapnel
