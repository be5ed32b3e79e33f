#ifndef GRAPNEL_PLAN_MEMORY_MEMORY_PLAN_H_
#define GRAPNEL_PLAN_MEMORY_MEMORY_PLAN_H_

#include <functional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "graph/graph.h"
#include "plan/memory/nesting.h"
#include "plan/memory/schedule.h"

namespace grapnel {

// When each node runs, and where each value lives. Both pricing and execution read it.
struct MemoryPlan {
  struct Place {
    const Value* external = nullptr;  // A constant or an input, or null for the arena.
    int64_t offset = 0;
    // For a value that lies among the channels of a Concat's result or of a cut's operand: that
    // node, and the elements from one pixel to the next.
    const Node* nested_in = nullptr;
    int64_t pitch = 0;
    size_t block = 0;
  };
  // The memory behind a value, its views, and the values that overwrite it.
  struct Block {
    const Value* value;
    int64_t bytes;
    size_t first_step, last_step;  // Positions in `order`.
    int64_t offset = 0;
  };

  std::vector<Node*> order;
  absl::flat_hash_map<const Value*, Place> places;
  std::vector<Block> blocks;
  int64_t arena_bytes = 0;
  // The end of the arena, for the results of updates. A caller who has them written over their
  // operands never touches it, so a price leaves it out.
  int64_t updated_bytes = 0;
  int64_t input_bytes = 0;
  int64_t weight_bytes = 0;

  int64_t activation_bytes() const {
    return SaturatingAdd(arena_bytes == kSaturated ? kSaturated : arena_bytes - updated_bytes,
                         input_bytes);
  }
  // How much of a Concat's result its parts' producers have written already.
  int64_t BytesInPlace(const Node& node) const;
};

struct MemoryRules {
  bool overwrites = true;
  std::function<int64_t(const Value&)> bytes_of = KnownBytes;
  TakesPitch takes_pitch;  // Without it, no Concat and no cut is in place.
};

// Views share their operand's place. A node's first output may overwrite an operand that
// OverwritableOperands() lists, if that was its last read and it is neither fed nor fetched.
absl::StatusOr<MemoryPlan> PlanMemory(const Graph& graph, const MemoryRules& rules = {});
// The same for an order that Schedule() gave, without updates and without repacking.
MemoryPlan PlanMemory(std::vector<Node*> order, const MemoryRules& rules);

// Every kernel must be correct when its first output is one of these operands.
std::vector<int> OverwritableOperands(const Op& op, size_t operand_count);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_MEMORY_MEMORY_PLAN_H_
