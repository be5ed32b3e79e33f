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

// Whether each result is its first operand under other sizes or strides.
bool ChangesOnlyStrides(const Node& node);
// The operand that such a node's output is a view of.
const Value* ViewedBy(const Node& node, int output);
// The uses of a value and of all its views, other than those views and what reads only shapes.
std::vector<Use> ReadersThroughViews(const Value& value);

// The kernel that computes it alone, for a plannable node. One that only changes strides is a copy.
CardKernel KernelKindOf(const Node& node);
// Convolutions, matmuls and attention, which a library runs in the chosen precision.
bool IsLibraryProduct(CardKernel kernel);

// Whether autocast runs it in fp32, whatever its operands are.
bool AutocastWidens(const Node& node);

// For attention: whether its mask comes from a triangle, so that half the scores can be skipped.
bool HasCausalMask(const Node& node);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_RUNTIMES_NODE_KINDS_H_
