#include "workflows/rewriting/removals.h"

#include <algorithm>

namespace grapnel {

RemovalTracker::RemovalTracker(const Graph& graph) : graph_(graph) {
  for (const Node* node : graph.nodes()) {
    // Reading may add helpers beside a node, and those have no name in the file.
    const bool is_helper = node->output_count() > 0 && node->output()->aliases.empty();
    if (IsInFile(*node) && !is_helper) followed_.push_back({node->name(), node});
  }
}

bool RemovalTracker::IsInFile(const Node& node) const {
  if (node.Is<op::Output>()) return false;
  if (!graph_.source.dialect.lists_tensors_apart) return true;
  return node.Is<op::Constant>() ? node.As<op::Constant>()->is_literal : !node.Is<op::Input>();
}

void RemovalTracker::AfterPass(std::string_view pass) {
  const auto index = static_cast<int>(std::ranges::find(passes_, pass) - passes_.begin());
  if (index == passes_.size()) passes_.emplace_back(pass);
  for (Followed& one : followed_) {
    if (one.removed_by == kPresent && !one.node->removed()) continue;
    const Node* heir = graph_.Find(one.name);
    if (heir != nullptr && IsInFile(*heir)) {
      one = {std::move(one.name), heir};
    } else if (one.removed_by == kPresent) {
      one.removed_by = index;
    }
  }
}

std::vector<Removal> RemovalTracker::Removals() const {
  std::vector<Removal> removals;
  removals.reserve(passes_.size());
  for (const std::string& pass : passes_) removals.push_back({pass});
  for (const Followed& one : followed_) {
    if (one.removed_by != kPresent) ++removals[one.removed_by].nodes;
  }
  std::erase_if(removals, [](const Removal& removal) { return removal.nodes == 0; });
  return removals;
}

}  // namespace grapnel
