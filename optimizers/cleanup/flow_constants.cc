#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"
#include "optimizers/passes.h"

// Inside a loop or a branch made of switches, a constant arrives through a switch or waits on one,
// so no pass may use it. The first pass here frees those that can be, and the second puts free
// constants into the loops that read them.

namespace grapnel::passes {
namespace {

bool HasRole(const Graph& graph, Role role) {
  return std::ranges::any_of(graph.nodes(),
                             [&](const Node* node) { return RoleOf(node->op()) == role; });
}

// A value is dead unless each of these flags has that side.
using Guard = std::pair<const Value*, int>;
using Guards = absl::InlinedVector<Guard, 2>;
constexpr size_t kMaxGuards = 8;

Guard GuardOf(const Value* switched) {
  const Value* flag = switched->node()->inputs().back();
  while (flag->node()->Is<op::Identity>()) flag = flag->node()->input(flag->index());
  return {flag, switched->index()};
}

bool IsSwitched(const Value* value) {
  return RoleOf(value->node()->op()) == Role::kSwitch && value->node()->inputs().size() == 2;
}

// False if the list is full, and so may lack some.
bool Include(Guards& guards, const Guards& more) {
  for (const Guard& guard : more) {
    if (std::ranges::count(guards, guard) == 0) guards.push_back(guard);
  }
  if (guards.size() < kMaxGuards) return true;
  guards.erase(guards.begin(), guards.end() - kMaxGuards);
  return false;
}

class Lifter {
 public:
  explicit Lifter(Graph& graph) : graph_(graph), guards_(graph.id_limit()) {}

  void Visit(Node* node) {
    const Role role = RoleOf(node->op());
    if (role == Role::kMerge && !node->inputs().empty()) {
      Guards& shared = guards_[node->id()] = KnownGuards(node->input(0));
      for (const Value* value : node->inputs()) {
        if (ClosesLoop(*value->node())) continue;
        const Guards other = KnownGuards(value);
        shared.erase(std::remove_if(
                         shared.begin(), shared.end(),
                         [&](const Guard& guard) { return std::ranges::count(other, guard) == 0; }),
                     shared.end());
      }
    } else if (role != Role::kMerge && role != Role::kTrigger) {
      for (const Value* value : node->inputs()) Include(guards_[node->id()], KnownGuards(value));
      for (const Node* other : node->waits_on()) Include(guards_[node->id()], guards_[other->id()]);
    }
    if (!FindTwin(node) && node->verbatim() == nullptr && !node->Is<op::Output>() &&
        !node->pinned())
      FreeOperands(node);
  }

 private:
  // A free constant that equals a value, and exactly what else decides whether the value is live.
  struct Twin {
    Value* value;
    Guards guards;
  };

  // The sides of switches that must be taken for this value to be computed. There may be others.
  Guards KnownGuards(const Value* value) const {
    Guards guards = guards_[value->node()->id()];
    if (IsSwitched(value)) Include(guards, {GuardOf(value)});
    return guards;
  }

  bool FindTwin(Node* node) {
    const Role role = RoleOf(node->op());
    const bool routes = (role == Role::kSwitch && node->inputs().size() == 2) ||
                        (role == Role::kEnterEachTrip && node->inputs().size() == 1);
    if (node->output_count() == 0 || node->Is<op::Input>() ||
        (node->verbatim() != nullptr && !routes))
      return false;
    Guards guards;
    for (const Node* pivot : node->waits_on()) {
      if (!pivot->Is<op::Identity>() || !pivot->waits_on().empty() ||
          !IsSwitched(pivot->input(0)) || !Include(guards, guards_[pivot->id()]))
        return false;
    }
    std::vector<Value*> operands;
    for (const Value* value : node->inputs()) {
      const auto twin = twins_.find(value);
      if (twin == twins_.end() || !Include(guards, twin->second.guards)) return false;
      operands.push_back(twin->second.value);
      if (routes) break;
    }
    absl::StatusOr<Node*> free = node;
    if (!routes && (operands != node->inputs() || !node->waits_on().empty()))
      free = graph_.Add(node->name() + "/free", node->op(), operands);
    for (int i = 0; free.ok() && i < node->output_count(); ++i) {
      Twin twin{routes ? operands[0] : (*free)->output(i), guards};
      if (role != Role::kSwitch || Include(twin.guards, KnownGuards(node->output(i))))
        twins_[node->output(i)] = twin;
    }
    return free.ok();
  }

  // The node must stay dead wherever it was, and in its loop, by an operand that no rewrite drops.
  void FreeOperands(Node* node) {
    const bool is_symmetric = node->Is<op::Binary, op::AddN>();
    const auto anchor = std::ranges::find_if(
        node->inputs(), [&](const Value* value) { return !twins_.contains(value); });
    if (anchor == node->inputs().end() || (anchor != node->inputs().begin() && !is_symmetric))
      return;
    const Guards kept = KnownGuards(*anchor);
    for (int i = 0; i < std::ssize(node->inputs()); ++i) {
      const auto twin = twins_.find(node->input(i));
      if (twin != twins_.end() && twin->second.value != node->input(i) &&
          std::ranges::all_of(twin->second.guards, [&](const Guard& guard) {
            return std::ranges::count(kept, guard) > 0;
          }))
        graph_.SetInput(node, i, twin->second.value);
    }
  }

  Graph& graph_;
  std::vector<Guards> guards_;
  absl::flat_hash_map<const Value*, Twin> twins_;
};

class Anchorer {
 public:
  explicit Anchorer(Graph& graph) : graph_(graph), loop_of_(graph.id_limit()) {}

  absl::Status Run() {
    ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(graph_));
    std::vector<bool> is_constant(graph_.id_limit());
    for (Node* node : order) {
      Locate(node);
      is_constant[node->id()] =
          !node->Is<op::Input>() && node->verbatim() == nullptr && node->waits_on().empty() &&
          std::ranges::all_of(node->inputs(), [&](const Value* value) -> bool {
            return is_constant[value->node()->id()];
          });
    }
    // Readers first, so that a copy's own operands are copied in turn.
    std::vector<std::pair<Node*, Loop*>> pending;
    for (Node* node : order) {
      if (node->verbatim() == nullptr && !node->Is<op::Output>())
        pending.emplace_back(node, loop_of_[node->id()]);
    }
    while (!pending.empty()) {
      const auto [node, loop] = pending.back();
      pending.pop_back();
      for (int i = 0; loop != nullptr && loop->head != nullptr && i < std::ssize(node->inputs());
           ++i) {
        const Value* value = node->input(i);
        const Node* outside = value->node();
        if (outside->id() >= is_constant.size() || !is_constant[outside->id()]) continue;
        Node*& copy = loop->copies[outside];
        if (copy == nullptr) {
          ASSIGN_OR_RETURN(
              copy, graph_.Add(outside->name() + "/in_loop", outside->op(), outside->inputs()));
          if (outside->inputs().empty()) graph_.SetWaitsOn(copy, {loop->head});
          pending.emplace_back(copy, loop);
        }
        graph_.SetInput(node, i, copy->output(value->index()));
      }
    }
    return absl::OkStatus();
  }

 private:
  struct Loop {
    Loop* outer = nullptr;
    Node* head = nullptr;  // Runs on every trip, before anything that a constant could hold up.
    absl::flat_hash_map<const Node*, Node*> copies;
  };

  void Locate(Node* node) {
    Loop* loop = nullptr;
    for (const Value* value : node->inputs()) loop = loop ? loop : loop_of_[value->node()->id()];
    for (const Node* other : node->waits_on()) loop = loop ? loop : loop_of_[other->id()];
    const Role role = RoleOf(node->op());
    if (role == Role::kEnter || role == Role::kEnterEachTrip) {
      Loop* outer = std::exchange(loop, &loops_[{loop, node->As<op::Opaque>()->frame}]);
      loop->outer = outer;
    }
    if (role == Role::kExit && loop != nullptr) loop = loop->outer;
    if (loop != nullptr && loop->head == nullptr && IsLoopHead(*node)) loop->head = node;
    loop_of_[node->id()] = loop;
  }

  Graph& graph_;
  std::map<std::pair<Loop*, std::string>, Loop> loops_;
  std::vector<Loop*> loop_of_;
};

}  // namespace

absl::Status FreeFlowConstants(Rewriter& rewriter) {
  Graph& graph = rewriter.graph();
  if (!HasRole(graph, Role::kSwitch)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(graph));
  Lifter lifter(graph);
  for (Node* node : order) lifter.Visit(node);
  graph.Prune();
  return absl::OkStatus();
}

absl::Status AnchorConstants(Rewriter& rewriter) {
  Graph& graph = rewriter.graph();
  return HasRole(graph, Role::kEnter) ? Anchorer(graph).Run() : absl::OkStatus();
}

}  // namespace grapnel::passes
