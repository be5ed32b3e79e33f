#ifndef GRAPNEL_PLAN_OPS_CHAIN_H_
#define GRAPNEL_PLAN_OPS_CHAIN_H_

#include <optional>
#include <vector>

#include "graph/ops.h"
#include "graph/types/facts.h"

namespace grapnel {

// The functions that the CPU has vector loops for.
constexpr bool HasRowKernel(UnaryKind kind) {
  return Properties(kind).lowering != Lowering::kScalarLoop;
}
constexpr bool HasRowKernel(BinaryKind kind) {
  return Properties(kind).lowering != Lowering::kScalarLoop;
}

// Whether an op may be a step in one pass over f32 tensors of `shape`, rows and single numbers.
bool IsChainStep(const Op& op, const Operands& in, const Type& result, const Shape& shape);
bool RunsAsChain(const op::Composite& composite, const std::vector<Facts>& in);

// Whether the operand is one row, such as a bias, which a chain of this shape reads for every row.
bool IsChainRow(const Shape& operand, const Shape& shape);

// A chain from one tensor of bytes to another has only 256 answers, which it looks up in a table.
// This is the operand that it looks up, if the chain is of that kind.
std::optional<int> TableOperand(const std::vector<Facts>& in, const Type& result);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_OPS_CHAIN_H_
