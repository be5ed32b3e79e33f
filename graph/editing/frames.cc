// In a frame, each variable of a loop goes round like this:
//
//   enter -> merge -> switch -(false)-> exit
//              ^         |(true)
//            next <--- the body
//
// The condition is what leads from the merges to the switches' flag, and the body is what leads
// from the switches to the nodes that close the loop. Each is copied into a graph of its own.

#include "graph/editing/frames.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/status.h"
#include "graph/editing/nesting.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"

namespace grapnel {
namespace {

bool Enters(const Node& node) {
  return RoleOf(node.op()) == Role::kEnter || RoleOf(node.op()) == Role::kEnterEachTrip;
}

using Waiters = absl::flat_hash_map<const Node*, std::vector<Node*>>;

class Frame {
 public:
  Frame(Graph& graph, std::string name, std::vector<Node*> entries)
      : graph_(graph), name_(std::move(name)), members_(std::move(entries)) {}

  // False if another frame lies within, or its nodes lack their operands.
  bool FindMembers(const Waiters& waiters) {
    inside_.insert(members_.begin(), members_.end());
    const size_t entries = members_.size();
    for (size_t i = 0; i < members_.size(); ++i) {
      const Node& node = *members_[i];
      const Role role = RoleOf(node.op());
      if ((i >= entries && Enters(node)) || node.Is<op::Output>() ||
          (Routes(role) && node.inputs().size() < (role == Role::kSwitch ? 2 : 1)))
        return false;
      if (role == Role::kExit) continue;
      const auto add = [&](Node* next) {
        if (inside_.insert(next).second) members_.push_back(next);
      };
      for (int output = 0; output < node.output_count(); ++output) {
        for (const Use& use : node.output(output)->uses()) add(use.node);
      }
      if (waiters.contains(&node)) std::ranges::for_each(waiters.at(&node), add);
    }
    return true;
  }

  // `position` is each node's place in a topological order. A failure changes nothing.
  absl::Status Raise(const std::vector<size_t>& position) {
    std::ranges::sort(members_, {}, [&](const Node* node) { return position[node->id()]; });
    RETURN_IF_ERROR(FindVariables());
    std::vector<Value*> next;
    std::vector<Node*> effects;
    for (const Node* closing : closers_) {
      next.push_back(closing->input(0));
      effects.insert(effects.end(), closing->waits_on().begin(), closing->waits_on().end());
    }
    std::vector<std::pair<Node*, int>> exits;
    for (Node* node : members_) {
      if (RoleOf(node->op()) != Role::kExit) continue;
      const Value* left = node->input(0);
      const auto variable = IsLoopSwitch(*left->node())
                                ? std::ranges::find(heads_, left->node()->input(0)->node())
                                : heads_.end();
      if (left->index() != 0 || variable == heads_.end())
        return Unsupported("an exit does not follow a variable's switch");
      exits.emplace_back(node, variable - heads_.begin());
    }
    ASSIGN_OR_RETURN(auto condition, Extract({flag_->node()->input(0)}, {}));
    ASSIGN_OR_RETURN(auto body, Extract(next, effects));
    ASSIGN_OR_RETURN(
        Node * loop,
        graph_.Add(name_, op::While{{.name = "While", .bodies = {condition, body}}}, operands_));
    graph_.SetWaitsOn(loop, awaited_);
    for (const auto& [exit, variable] : exits) {
      graph_.RedirectWaiters(exit, loop);
      if (exit->output_count() == 0) continue;
      Value* result = *graph_.OutputOf(loop, variable);
      result->facts.type = exit->output()->facts.type.KnownPart();
      graph_.ReplaceAllUses(exit->output(), result);
    }
    return absl::OkStatus();
  }

 private:
  absl::Status FindVariables() {
    for (Node* node : members_) {
      if (!IsLoopHead(*node)) continue;
      const int back = ClosesLoop(*node->input(0)->node()) ? 0 : 1;
      if (node->inputs().size() != 2 || node->output_count() != 1 ||
          !Enters(*node->input(1 - back)->node()))
        return Unsupported("a variable does not start at an entry");
      heads_.push_back(node);
      closers_.push_back(node->input(back)->node());
      operands_.push_back(node->input(1 - back)->node()->input(0));
      for (const Use& use : node->output()->uses()) {
        if (RoleOf(use.node->op()) == Role::kSwitch && use.operand == 0 &&
            RoleOf(use.node->input(1)->node()->op()) == Role::kPass)
          flag_ = use.node->input(1);
      }
    }
    for (const Node* node : members_) {
      std::ranges::copy_if(node->waits_on(), std::back_inserter(awaited_),
                           [&](const Node* other) { return !inside_.contains(other); });
    }
    return flag_ != nullptr ? absl::OkStatus() : Unsupported("it has no condition");
  }

  bool IsLoopSwitch(const Node& node) const {
    return RoleOf(node.op()) == Role::kSwitch && inside_.contains(&node) && node.input(1) == flag_;
  }
  // What an entry or one of the loop's own switches hands on. Null for other nodes.
  Value* Passed(const Node& node) const {
    return inside_.contains(&node) && (Enters(node) || IsLoopSwitch(node)) ? node.input(0)
                                                                           : nullptr;
  }

  absl::StatusOr<std::shared_ptr<const Graph>> Extract(std::vector<Value*> results,
                                                       const std::vector<Node*>& effects) {
    auto body = std::make_shared<Graph>();
    body->source.dialect = graph_.source.dialect;
    absl::flat_hash_map<const Node*, Node*> twins;
    std::map<int64_t, Value*> inputs;
    const auto twin_of = [&](Value* value) -> absl::StatusOr<Value*> {
      while (Value* passed = Passed(*value->node())) value = passed;
      if (twins.contains(value->node()))
        return body->OutputOf(twins[value->node()], value->index());
      int64_t operand = std::ranges::find(heads_, value->node()) - heads_.begin();
      const bool varies = operand < std::ssize(heads_);
      if (!varies && inside_.contains(value->node())) return Unsupported("it has a stray cycle");
      if (!varies) {
        operand =
            std::find(operands_.begin() + operand, operands_.end(), value) - operands_.begin();
        if (operand == std::ssize(operands_)) operands_.push_back(value);
      }
      if (inputs.contains(operand)) return inputs[operand];
      ASSIGN_OR_RETURN(const Node* input,
                       body->Add(value->node()->name(),
                                 op::Input{"", value->facts.type.KnownPart(), operand, varies}));
      return inputs[operand] = input->output();
    };
    // The edges that only tie a node to the loop's trips go, since a body runs once for each.
    const auto twins_of = [&](const std::vector<Node*>& awaited) {
      std::vector<Node*> found;
      for (const Node* other : awaited) {
        if (twins.contains(other) && !IsPivot(*other)) found.push_back(twins[other]);
      }
      return found;
    };
    const absl::flat_hash_set<const Node*> needed = Needed(results, effects);
    for (const Node* node : members_) {
      if (!needed.contains(node) || IsLoopHead(*node) || Passed(*node) != nullptr) continue;
      std::vector<Value*> operands;
      for (Value* value : node->inputs()) {
        ASSIGN_OR_RETURN(operands.emplace_back(), twin_of(value));
      }
      ASSIGN_OR_RETURN(Node * twin, body->Add(node->name(), node->op(), operands));
      twins[node] = twin;
      twin->notes = node->notes;
      body->SetWaitsOn(twin, twins_of(node->waits_on()));
      for (int i = 0; node->verbatim() != nullptr && i < node->output_count(); ++i) {
        Value& output = **body->OutputOf(twin, i);
        output.facts.type = node->output(i)->facts.type.KnownPart();
        output.declared = node->output(i)->declared;
      }
    }
    for (Value*& result : results) {
      ASSIGN_OR_RETURN(result, twin_of(result));
    }
    RETURN_IF_ERROR(AddResults(*body, results, twins_of(effects)));
    return body;
  }

  bool IsPivot(const Node& node) const {
    return node.Is<op::Identity>() && node.waits_on().empty() &&
           IsLoopSwitch(*node.input(0)->node());
  }

  absl::flat_hash_set<const Node*> Needed(const std::vector<Value*>& results,
                                          std::vector<Node*> pending) const {
    for (const Value* result : results) pending.push_back(result->node());
    absl::flat_hash_set<const Node*> needed;
    while (!pending.empty()) {
      const Node* node = pending.back();
      pending.pop_back();
      if (!inside_.contains(node) || IsLoopHead(*node) || !needed.insert(node).second) continue;
      if (const Value* passed = Passed(*node)) {
        pending.push_back(passed->node());
        continue;
      }
      for (const Value* value : node->inputs()) pending.push_back(value->node());
      pending.insert(pending.end(), node->waits_on().begin(), node->waits_on().end());
    }
    return needed;
  }

  Graph& graph_;
  std::string name_;
  std::vector<Node*> members_, awaited_;
  absl::flat_hash_set<const Node*> inside_;
  std::vector<Node*> heads_, closers_;  // For each variable.
  std::vector<Value*> operands_;        // The variables' first values, and then what is only read.
  Value* flag_ = nullptr;
};

// Raises the innermost frames, and says whether there were any.
absl::StatusOr<bool> RaiseInnermost(Graph& graph) {
  std::map<std::string, std::vector<Node*>> entries;
  Waiters waiters;
  for (Node* node : graph.nodes()) {
    if (Enters(*node)) entries[node->As<op::Opaque>()->frame].push_back(node);
    for (const Node* other : node->waits_on()) waiters[other].push_back(node);
  }
  if (entries.empty()) return false;
  ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(graph));
  std::vector<size_t> position(graph.id_limit());
  for (size_t i = 0; i < order.size(); ++i) position[order[i]->id()] = i;
  std::vector<Frame> frames;
  for (auto& [name, nodes] : entries) {
    if (!frames.emplace_back(graph, name, std::move(nodes)).FindMembers(waiters)) frames.pop_back();
  }
  const size_t before = graph.NodesOf<op::Opaque>().size();
  for (Frame& frame : frames) frame.Raise(position).IgnoreError();
  graph.Prune();
  return graph.NodesOf<op::Opaque>().size() < before;
}

}  // namespace

absl::Status RaiseFrames(Graph& graph) {
  for (bool is_first = true;; is_first = false) {
    ASSIGN_OR_RETURN(const bool raised, RaiseInnermost(graph));
    if (!raised) return is_first ? absl::OkStatus() : graph.Reinfer();
  }
}

}  // namespace grapnel
