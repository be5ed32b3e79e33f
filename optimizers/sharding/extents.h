#ifndef GRAPNEL_OPTIMIZERS_SHARDING_EXTENTS_H_
#define GRAPNEL_OPTIMIZERS_SHARDING_EXTENTS_H_

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "optimizers/sharding/rules.h"

// An *extent* is all the axes of a graph that must be split alike, together with what ops reveal of
// their structure. It is a leaf, or the product or the sum of two extents. They are found as types
// are, by unification. So the columns of a fused projection come to be
//
//   kv_heads * group * depth + kv_heads * depth + kv_heads * depth
//
// from the slices and reshapes that follow it. Splitting the one leaf kv_heads then splits all
// three parts of that matrix, its bias, the cache and the rows of the next matrix.

namespace grapnel::sharding {

// Why an extent may not be split. The later reason prevails.
enum class Obstacle { kNone, kNoRule, kNeededWhole };

struct Extent {
  Dim size;
  std::optional<Joint> joint;  // Empty for a leaf.
  int first = kWhole, second = kWhole;
  Obstacle obstacle = Obstacle::kNone;  // It holds for all its parts too.
  const Node* obstructor = nullptr;
};

class Extents {
 public:
  int Add(Dim size);
  int Join(Joint joint, const Labels& parts);
  // Structures that cannot be reconciled are obstructed by `node`.
  void Unify(int a, int b, const Node& node);
  void Obstruct(int extent, Obstacle obstacle, const Node* node);
  // After the last of those calls. The parts of each extent are then roots.
  void Finish();

  int Root(int extent);
  const Extent& operator[](int root) const { return extents_[root]; }
  int size() const { return static_cast<int>(extents_.size()); }
  // Once finished: the distinct leaves of a root, outermost first.
  const Labels& LeavesOf(int root) const { return leaves_[root]; }

 private:
  int Pair(Joint joint, int first, int second);

  std::vector<Extent> extents_;
  std::vector<int> parents_;
  std::vector<Labels> leaves_;
};

}  // namespace grapnel::sharding

#endif  // GRAPNEL_OPTIMIZERS_SHARDING_EXTENTS_H_
