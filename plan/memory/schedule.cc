#include "plan/memory/schedule.h"

#include <queue>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "graph/editing/nesting.h"
#include "graph/op_traits.h"
#include "graph/step.h"
#include "graph/traversal.h"
#include "graph/types/nibbles.h"

namespace grapnel {

const Value* BehindViews(const Value* value) {
  while (IsView(value->node()->op())) value = value->node()->input(value->index());
  return value;
}

int64_t KnownBytes(const Value& value) {
  return value.facts.type.is_static() ? value.facts.type.bytes() : 0;
}

int64_t WeightBytes(const Graph& graph) {
  int64_t bytes = 0;
  for (const Node* node : NodesAtAnyDepth(graph)) {
    if (node->Is<op::Constant>()) bytes += StoredBytes(node->output()->facts.type);
  }
  return bytes;
}

absl::StatusOr<std::vector<Node*>> Schedule(const Graph& graph) {
  ASSIGN_OR_RETURN(const std::vector<Node*> topological, TopologicalOrder(graph));
  std::vector<std::vector<Node*>> followers(graph.id_limit());
  std::vector<int> waiting(graph.id_limit());
  std::vector<bool> seen(graph.id_limit());
  for (Node* node : topological) {
    const auto follow = [&](const Node* producer) {
      if (!seen[producer->id()]) return;  // The edge closes a loop.
      followers[producer->id()].push_back(node);
      ++waiting[node->id()];
    };
    for (const Value* value : node->inputs()) follow(value->node());
    for (const Node* other : node->waits_on()) follow(other);
    seen[node->id()] = true;
  }

  absl::flat_hash_map<const Value*, size_t> reads_done(topological.size());
  // Ties go to the node that became ready last, whose operands are still in cache.
  std::priority_queue<std::tuple<int64_t, int64_t, Node*>> ready;
  int64_t clock = 0;
  const bool has_fixed_order = HasFixedOrder(graph);
  const auto enqueue = [&](Node* node) {
    int64_t freed = 0, added = 0;
    for (const Value* value : node->inputs()) {
      const bool is_last_read = reads_done[value] + 1 == value->uses().size();
      if (is_last_read && !value->node()->Is<op::Constant, op::Input>())
        freed = SaturatingAdd(freed, KnownBytes(*value));
    }
    for (int i = 0; i < node->output_count(); ++i)
      added = SaturatingAdd(added, KnownBytes(*node->output(i)));
    int64_t priority = has_fixed_order ? -node->notes.turn : freed - added;
    if (node->Is<op::Constant, op::Input>()) priority = kSaturated;
    // An update may overwrite a weight, so it waits for all that could read one.
    if (node->Is<op::Update>()) priority = -kSaturated;
    ready.emplace(priority, clock++, node);
  };
  for (Node* node : topological) {
    if (waiting[node->id()] == 0) enqueue(node);
  }
  std::vector<Node*> order;
  while (!ready.empty()) {
    const Node* node = order.emplace_back(std::get<Node*>(ready.top()));
    ready.pop();
    for (const Value* value : node->inputs()) ++reads_done[value];
    for (Node* follower : followers[node->id()]) {
      if (--waiting[follower->id()] == 0) enqueue(follower);
    }
  }
  return order;
}

}  // namespace grapnel
