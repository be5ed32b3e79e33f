#ifndef GRAPNEL_PLAN_OPS_RECURRENCE_H_
#define GRAPNEL_PLAN_OPS_RECURRENCE_H_

#include <vector>

#include "graph/ops.h"
#include "graph/types/facts.h"

namespace grapnel {

// A product of the state with weights, which the CPU's recurrent kernel makes at each time step.
struct StepProduct {
  Op op;
  std::vector<Facts> in;
  std::vector<Type> out;
};

// One, and for a GRU a second for its candidate.
inline std::vector<StepProduct> StepProducts(const op::Recurrent& recurrent,
                                             const std::vector<Facts>& in) {
  using enum op::Recurrent::Operand;
  const Type& state = in[kHidden].type;
  const auto with = [&](const Facts& weights) {
    return StepProduct{op::MatMul{.matrices = true},
                       {{state}, weights},
                       {{state.dtype, Dims{state.shape[0], weights.shape()[1]}}}};
  };
  std::vector<StepProduct> products = {with(in[kWeights])};
  if (recurrent.cell == Cell::kGru) products.push_back(with(in[kGruWeights]));
  return products;
}

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_OPS_RECURRENCE_H_
