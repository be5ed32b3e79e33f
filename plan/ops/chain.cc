#include "plan/ops/chain.h"

#include <algorithm>

#include "graph/composite.h"

namespace grapnel {

bool IsChainRow(const Shape& operand, const Shape& shape) {
  // The kernel keeps a copy of the row in the first cache.
  constexpr int64_t kLongestRow = 8192;
  return operand.is_static() && operand.rank() >= 1 && shape.rank() >= 1 &&
         operand.dims().back() == shape.dims().back() &&
         operand.elements() == operand.dims().back() && operand.elements().value() <= kLongestRow;
}

bool IsChainStep(const Op& op, const Operands& in, const Type& result, const Shape& shape) {
  if (Holds<op::Quantize, op::Dequantize>(op)) {
    return in[0].shape() == shape && in[1].dtype() == DType::kF32 && IsByte(in[2].dtype()) &&
           in[1].shape().elements() == 1 && in[2].shape().elements() == 1;
  }
  const auto* unary = std::get_if<op::Unary>(&op);
  const auto* binary = std::get_if<op::Binary>(&op);
  if (!(unary && HasRowKernel(unary->kind)) && !(binary && HasRowKernel(binary->kind)))
    return false;
  for (int i = 0; i < in.size(); ++i) {
    const Shape& operand = in[i].shape();
    if (operand != shape && operand.elements() != 1 && !IsChainRow(operand, shape)) return false;
  }
  return result == Type{DType::kF32, shape};
}

bool RunsAsChain(const op::Composite& composite, const std::vector<Facts>& in) {
  const absl::StatusOr<std::vector<Facts>> values = InferComposite(composite, Operands(in));
  if (!values.ok()) return false;
  size_t result = in.size();
  for (const CompositeStep& step : *composite.steps) {
    // A conversion's scale and zero point are the chain's own operands.
    const auto is_made = [&](int64_t position) { return position >= std::ssize(in); };
    if (Holds<op::Quantize, op::Dequantize>(step.op) &&
        std::any_of(step.operands.begin() + 1, step.operands.end(), is_made))
      return false;
    const std::vector<Facts> operands = OperandsOf(step, *values);
    if (!IsChainStep(step.op, Operands(operands), (*values)[result++].type, values->back().shape()))
      return false;
  }
  return true;
}

std::optional<int> TableOperand(const std::vector<Facts>& in, const Type& result) {
  constexpr int64_t kLeastElements = 1024;  // Making the table takes the chain on 256.
  const auto varies = [](const Facts& facts) { return facts.shape().elements() != 1; };
  const auto first = std::ranges::find_if(in, varies);
  if (!IsByte(result.dtype) || !result.is_static() ||
      result.shape.elements().value() < kLeastElements || std::ranges::count_if(in, varies) != 1 ||
      !IsByte(first->dtype()))
    return std::nullopt;
  return first - in.begin();
}

}  // namespace grapnel
