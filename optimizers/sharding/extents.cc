#include "optimizers/sharding/extents.h"

#include <algorithm>
#include <utility>

namespace grapnel::sharding {
namespace {

// An extent with more parts than this is left whole. That bounds the work for any graph.
constexpr int kMostParts = 256;

// What `larger` has beyond `smaller`, as a factor or as a term.
std::optional<int64_t> Excess(Joint joint, Dim larger, Dim smaller) {
  if (!larger.known() || !smaller.known() || smaller.value() < 1 ||
      larger.value() <= smaller.value())
    return std::nullopt;
  if (joint == Joint::kSum) return larger.value() - smaller.value();
  if (larger.value() % smaller.value() != 0) return std::nullopt;
  return larger.value() / smaller.value();
}

}  // namespace

int Extents::Add(Dim size) {
  extents_.push_back({size});
  return parents_.emplace_back(static_cast<int>(parents_.size()));
}

int Extents::Pair(Joint joint, int first, int second) {
  const Dim a = extents_[Root(first)].size, b = extents_[Root(second)].size;
  const int pair = Add(joint == Joint::kSum ? a + b : a * b);
  extents_[pair].joint = joint, extents_[pair].first = first, extents_[pair].second = second;
  return pair;
}

int Extents::Join(Joint joint, const Labels& parts) {
  int joined = parts.back();
  for (size_t i = parts.size() - 1; i-- > 0;) joined = Pair(joint, parts[i], joined);
  return joined;
}

int Extents::Root(int extent) {
  while (parents_[extent] != extent) extent = parents_[extent] = parents_[parents_[extent]];
  return extent;
}

void Extents::Obstruct(int extent, Obstacle obstacle, const Node* node) {
  for (Labels pending = {extent}; !pending.empty();) {
    Extent& next = extents_[Root(pending.back())];
    pending.pop_back();
    if (next.obstacle >= obstacle) continue;
    next.obstacle = obstacle, next.obstructor = node;
    if (next.joint) pending.insert(pending.end(), {next.first, next.second});
  }
}

// Two products, or two sums, may be bracketed differently. With A = a1 a2 and B = b1 b2, where a1
// is the larger, there is a middle part m for which a1 = b1 m and b2 = m a2.
void Extents::Unify(int a, int b, const Node& node) {
  absl::InlinedVector<std::pair<int, int>, 4> pending = {{a, b}};
  for (int steps = 0; !pending.empty(); ++steps) {
    const int kept = Root(pending.back().first), other = Root(pending.back().second);
    pending.pop_back();
    if (kept == other) continue;
    const Extent x = extents_[kept], y = extents_[other];
    Obstruct(kept, y.obstacle, y.obstructor);
    Obstruct(other, x.obstacle, x.obstructor);

    const auto size = [&](int extent) { return extents_[Root(extent)].size; };
    const auto rebracket = [&](const Extent& p, const Extent& q) {
      const Joint joint = *p.joint;
      std::optional<int64_t> excess = Excess(joint, size(p.first), size(q.first));
      if (!excess) excess = Excess(joint, size(q.second), size(p.second));
      if (!excess) return false;
      const int middle = Add(*excess);
      pending.emplace_back(p.first, Pair(joint, q.first, middle));
      pending.emplace_back(q.second, Pair(joint, middle, p.second));
      return true;
    };
    if (x.joint && y.joint) {
      const bool may_agree = x.joint == y.joint && steps < kMostParts;
      if (may_agree && (size(x.first) == size(y.first) || size(x.second) == size(y.second))) {
        pending.insert(pending.end(), {{x.first, y.first}, {x.second, y.second}});
      } else if (!may_agree || !(rebracket(x, y) || rebracket(y, x))) {
        for (const int extent : {kept, other}) Obstruct(extent, Obstacle::kNoRule, &node);
      }
    }
    const int root = x.joint || !y.joint ? kept : other;
    parents_[kept] = parents_[other] = root;
    extents_[root].size = Refine(x.size, y.size);
  }
}

void Extents::Finish() {
  for (Extent& extent : extents_) {
    if (extent.joint) extent.first = Root(extent.first), extent.second = Root(extent.second);
  }
  leaves_.resize(extents_.size());
  for (int root = 0; root < size(); ++root) {
    if (parents_[root] != root) continue;
    Labels pending = {root};
    for (int parts = 0; !pending.empty() && parts < kMostParts; ++parts) {
      const int part = pending.back();
      pending.pop_back();
      if (const Extent& extent = extents_[part]; extent.joint) {
        pending.insert(pending.end(), {extent.second, extent.first});
      } else if (std::ranges::count(leaves_[root], part) == 0) {
        leaves_[root].push_back(part);
      }
    }
    if (!pending.empty()) Obstruct(root, Obstacle::kNeededWhole, nullptr);
  }
}

}  // namespace grapnel::sharding
