#ifndef GRAPNEL_PLAN_MEMORY_NESTING_H_
#define GRAPNEL_PLAN_MEMORY_NESTING_H_

#include <functional>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "graph/graph.h"

namespace grapnel {

// Whether a node's kernel can read this operand, or write its output for operand -1, with the
// pixels further apart than their channels need.
using TakesPitch = std::function<bool(const Node& node, int operand)>;

// A value that lies among the channels of a larger one, so that joining them copies nothing.
struct Nest {
  const Value* whole;
  int64_t first_channel;
  const Node* owner;  // The Concat that it is a part of, or the cut that gives it.
};

// Nests the parts of each Concat over channels whose writer and readers all allow it. A Concat that
// is itself such a part passes its parts on, so a growing stack of features is one buffer.
absl::flat_hash_map<const Value*, Nest> NestConcats(const std::vector<Node*>& order,
                                                    const TakesPitch& takes_pitch);

// The reverse: a Split or a slice that only cuts the channels can leave its results where they are.
struct CutInPlace {
  const Value* whole;
  Ints first_channels;  // Of each result.
};
// Empty unless the node is such a cut, and all its readers allow it.
std::optional<CutInPlace> AsCutInPlace(const Node& node, const TakesPitch& takes_pitch);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_MEMORY_NESTING_H_
