#ifndef GRAPNEL_GRAPH_OP_TRAITS_H_
#define GRAPNEL_GRAPH_OP_TRAITS_H_

#include <optional>
#include <string>
#include <vector>

#include "graph/ops.h"

// Questions that passes, costs and kernels ask of any op.

namespace grapnel {

// Null if the op cannot have one.
const Epilogue* EpilogueOf(const Op& op);
Epilogue* EpilogueOf(Op& op);

// Where an epilogue's operands are among a node's; -1 for those that are absent.
struct EpilogueOperands {
  int first = 0;  // Also the number of the core's operands.
  int bias = -1;
  int side = -1;
  int scale = -1;
  int side_scale = -1;
};
EpilogueOperands LocateEpilogue(const Op& op, size_t operand_count);

bool IsFused(const Op& op);
bool GivesMoments(const Op& op);

// kNone unless the op is opaque.
Role RoleOf(const Op& op);
// Whether it only hands an operand on.
constexpr bool Routes(Role role) { return role >= Role::kPass && role <= Role::kExit; }
// State, control flow and random numbers count.
bool MayHaveEffects(const Op& op);

// Null unless the op's sizes depend on all of its operands' values.
op::Search* SearchOf(Op& op);
inline bool IsSearch(const Op& op) {
  return Holds<op::NonZero, op::UniqueRows, op::NonMaxSuppression>(op);
}
// Whether it is an If or a While whose bodies were specialized to it. It is never written back.
bool IsRunnableFlow(const Op& op);

// What an op reads of its operands.
enum class Access {
  kNone,         // It only marks a place in the graph.
  kView,         // Each output has the bytes of the operand at its own position.
  kShapes,       // It never looks at their elements.
  kPartOfFirst,  // As much of the first as it writes, and all of the others.
  kAll,
};
Access AccessOf(const Op& op);
inline bool IsView(const Op& op) { return AccessOf(op) == Access::kView; }
inline bool ReadsOnlyShapes(const Op& op) { return AccessOf(op) == Access::kShapes; }

// Whether the op needs neither arithmetic nor memory traffic, whatever its shapes.
bool IsFree(const Op& op);

// One for each axis. It is empty where a size has no name.
std::vector<std::string> SizeNames(const op::Input& input);

// Null for ops that slide no window.
const Window* WindowOf(const Op& op);

// Channels last for ops that have no layout.
Layout LayoutOf(const Op& op);
inline int ChannelAxis(Layout layout, int rank) {
  return layout == Layout::kChannelsLast ? rank - 1 : 1;
}

// An op on channels-last images and HWIO filters that does what another op does in its layouts.
struct ChannelsLastForm {
  Op op;
  std::vector<int> image_operands;
  std::vector<int> image_outputs;
  int image_shape_operand = -1;  // Lists an image's sizes.
  int filter_operand = -1;       // Set if it needs converting, from `filter`.
  FilterLayout filter = FilterLayout::kHwio;
};
// Empty if the op has that form already.
std::optional<ChannelsLastForm> ToChannelsLast(const Op& op, size_t operand_count);

// What reports call the op, as in "relu", "max_pool" or "fused_conv".
std::string OpName(const Op& op);
// What a fused op does, as in "conv+bias+side+relu". Otherwise its name.
std::string OpSummary(const Op& op);

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_OP_TRAITS_H_
