#ifndef GRAPNEL_PLAN_RUNTIMES_NODE_KINDS_H_
#define GRAPNEL_PLAN_RUNTIMES_NODE_KINDS_H_

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "plan/runtimes/runtime.h"

// How a runtime on a card sees each node.

namespace grapnel {

// Whether its op is known and its types are static, so that a runtime's table can place it.
bool IsPlannable(const Node& node);

// Whether it lies within what the model's file had as one op, such as a group norm. Such a value is
// named after that op, and equals no tensor of the file.
bool IsInnerPart(const Value& value);

// Whether each result is its first operand under other sizes or strides. So is a weight of 16 bits
// that a file widens, since a card multiplies it as it is stored.
bool ChangesOnlyStrides(const Node& node);
// The operand that such a node's output is a view of.
const Value* ViewedBy(const Node& node, int output);
// The uses of a value and of all its views, other than those views and what reads only shapes.
std::vector<Use> ReadersThroughViews(const Value& value);
// What a value is a view of, or itself.
const Value* RootOfViews(const Value* value);

// Whether it is a constant or a trained weight, or a view of one.
bool IsWeight(const Value* value);
// A decoder's cache is a concatenation of what was fed with the new tokens, which is fetched.
bool IsCache(const Node& node);
bool IsSum(const Node& node);

// The kernel that computes it alone, for a plannable node. One that only changes strides is a copy.
CardKernel KernelKindOf(const Node& node);
// Convolutions, matmuls and attention, which a library runs in the chosen precision.
bool IsLibraryProduct(CardKernel kernel);

// Whether autocast runs it in fp32, whatever its operands are.
bool AutocastWidens(const Node& node);

// What the mask of attention, or of its gradient, lets a kernel skip.
struct MaskShape {
  bool is_causal = false;  // It comes from a triangle.
  int64_t window = 0;      // Unless it is 0, a query sees only so many keys.

  static MaskShape Of(const Node& attention);
};
// By node id, those that only make causal masks. A kernel that is told of the triangle needs none.
std::vector<bool> MakersOfCausalMasks(const std::vector<Node*>& order, int id_limit);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_RUNTIMES_NODE_KINDS_H_
