#include "runtime/verification/coverage.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "graph/editing/nesting.h"
#include "graph/op_traits.h"

namespace grapnel {
namespace {

bool Computes(const Node* node) {
  return !node->Is<op::Input, op::Output, op::Constant, op::NoOp>();
}

// Made-up names, since the nodes of two bodies may share theirs.
std::vector<std::string> OpsOfBody(const Node& owner, int body) {
  std::vector<std::string> names(
      std::ranges::count_if(NodesAtAnyDepth(*BodiesOf(owner)[body]), Computes));
  for (size_t i = 0; i < names.size(); ++i)
    names[i] = absl::StrCat("^", owner.name(), "/", body, "/", i);
  return names;
}

std::vector<std::string> OpsUntilMerge(const Value* side) {
  absl::flat_hash_set<std::string> names;
  for (std::vector<const Value*> pending = {side}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    for (const Use& use : value->uses()) {
      const Node* node = use.node;
      if (!Computes(node) || RoleOf(node->op()) == Role::kMerge ||
          !names.insert(node->name()).second)
        continue;
      for (int i = 0; i < node->output_count(); ++i) pending.push_back(node->output(i));
    }
  }
  return {names.begin(), names.end()};
}

}  // namespace

void Coverage::AddOps(const Graph& graph) {
  for (const Node* node : graph.nodes()) {
    if (Computes(node)) ops_.insert(node->name());
    // A body's ops count too. The session's observer says which bodies a run enters.
    for (int body = 0; body < std::ssize(BodiesOf(*node)); ++body) {
      for (std::string& name : OpsOfBody(*node, body)) ops_.insert(std::move(name));
    }
  }
}

void Coverage::AddRun(const Graph& graph) {
  for (const Node* node : graph.nodes()) {
    if (Computes(node)) run_.insert(node->name());
  }
}

void Coverage::AddBranch(const Node& branch, int taken) {
  if (!taken_.emplace(branch.name(), taken).second) return;
  if (taken < std::ssize(BodiesOf(branch))) {
    for (std::string& name : OpsOfBody(branch, taken)) run_.insert(std::move(name));
  }
  const bool is_switch = RoleOf(branch.op()) == Role::kSwitch;
  const int sides = is_switch ? branch.output_count() : static_cast<int>(BodiesOf(branch).size());
  for (int side = 0; side < sides; ++side) {
    if (side == taken) continue;
    passed_over_[{branch.name(), side}] =
        is_switch ? OpsUntilMerge(branch.output(side)) : OpsOfBody(branch, side);
  }
}

void Coverage::Merge(const Coverage& other) {
  ops_.insert(other.ops_.begin(), other.ops_.end());
  run_.insert(other.run_.begin(), other.run_.end());
  passed_over_.insert(other.passed_over_.begin(), other.passed_over_.end());
  taken_.insert(other.taken_.begin(), other.taken_.end());
}

bool Coverage::HasUntakenBranch() const {
  return std::ranges::any_of(passed_over_, [&](const auto& side) {
    return !side.second.empty() && !taken_.contains(side.first);
  });
}

double Coverage::Share() const {
  absl::flat_hash_set<std::string> not_run;
  const auto add = [&](const auto& names) {
    for (const std::string& name : names) {
      if (!run_.contains(name)) not_run.insert(name);
    }
  };
  add(ops_);
  for (const auto& [side, names] : passed_over_) {
    if (!taken_.contains(side)) add(names);
  }
  return not_run.empty() ? 1 : static_cast<double>(run_.size()) / (run_.size() + not_run.size());
}

}  // namespace grapnel
