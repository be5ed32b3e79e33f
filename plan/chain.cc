#include "plan/chain.h"

#include <algorithm>

#include "graph/composite.h"

namespace grapnel {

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
    if (in[i].shape() != shape && in[i].shape().elements() != 1) return false;
  }
  return result == Type{DType::kF32, shape};
}

bool RunsAsChain(const op::Composite& composite, const std::vector<Facts>& in) {
  const absl::StatusOr<std::vector<Facts>> values = InferComposite(composite, Operands(in));
  if (!values.ok()) return false;
  size_t result = in.size();
  for (const CompositeStep& step : *composite.steps) {
    // A conversion's integers, scale and zero point are the chain's own operands, or its result.
    const auto is_made = [&](int64_t position) { return position >= std::ssize(in); };
    if (Holds<op::Quantize, op::Dequantize>(step.op) &&
        std::any_of(step.operands.begin() + Holds<op::Quantize>(step.op), step.operands.end(),
                    is_made))
      return false;
    const std::vector<Facts> operands = OperandsOf(step, *values);
    if (!IsChainStep(step.op, Operands(operands), (*values)[result++].type, values->back().shape()))
      return false;
  }
  return true;
}

}  // namespace grapnel
