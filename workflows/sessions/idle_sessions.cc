#include "workflows/sessions/idle_sessions.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace grapnel {

std::optional<KeptSession> IdleSessions::Take(absl::FunctionRef<bool(const KeptSession&)> suits) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(idle_, suits, &Idle::kept);
  if (found == idle_.end()) return std::nullopt;
  KeptSession taken = std::move(found->kept);
  idle_.erase(found);
  return taken;
}

void IdleSessions::Keep(KeptSession kept, size_t least_count) {
  // What a card's libraries hold for a session cannot be asked, so it counts as this much.
  constexpr int64_t kBytesOnACard = kMostBytes / 5;
  const int64_t bytes =
      kept.graph_bytes + (kept.session->card().empty() ? kept.session->own_bytes() : kBytesOnACard);
  std::list<Idle> dropped;  // Freeing them takes a while, and needs no lock.
  const std::scoped_lock lock(mutex_);
  idle_.push_front({std::move(kept), bytes});
  int64_t total = 0, largest = 0;
  auto end = idle_.begin();
  for (size_t count = 0; end != idle_.end(); ++end, ++count) {
    total += end->bytes, largest = std::max(largest, end->bytes);
    if (count >= least_count && total > std::max(kMostBytes, 3 * largest)) break;
  }
  dropped.splice(dropped.end(), idle_, end, idle_.end());
}

int64_t BytesBeyond(const Graph& graph, const Graph& model) {
  // A node with its values and names, and its share of the plan and the kernels.
  constexpr int64_t kBytesOfANode = 2 << 10;
  absl::flat_hash_set<const void*> shared;
  for (const Node* node : model.NodesOf<op::Constant>())
    shared.insert(node->As<op::Constant>()->value.address());
  int64_t bytes = graph.id_limit() * kBytesOfANode;
  for (const Node* node : graph.NodesOf<op::Constant>()) {
    const Tensor& value = node->As<op::Constant>()->value;
    if (!shared.contains(value.address())) bytes += value.type().bytes();
  }
  return bytes;
}

}  // namespace grapnel
