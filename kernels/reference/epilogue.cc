#include <algorithm>
#include <cmath>

#include "graph/op_traits.h"
#include "kernels/reference/families.h"

namespace grapnel::reference {
namespace {

// Each step rounds as it would if it were an op of its own: (core + 1e9) - 1e9 has lost the core's
// fraction, fused or not. Every other kernel keeps this order.
template <typename Real>
Real Combine(bool bias_last, Real core, Real scale, Real bias, Real side, Real side_scale) {
  if (bias_last) return std::fma(side, side_scale, core * scale) + bias;
  return std::fma(side, side_scale, std::fma(core, scale, bias));
}

}  // namespace

absl::StatusOr<Tensor> ApplyEpilogue(const Call& call, Reals core) {
  const Epilogue& epilogue = *EpilogueOf(call.op);
  if (epilogue.empty()) return call.Make(core);
  const EpilogueOperands at = LocateEpilogue(call.op, call.in.size());
  const auto read = [&](int operand, double absent) {
    return operand < 0 ? Reals{absent} : call.in[operand].ToReals();
  };
  const Reals bias = read(at.bias, 0), scale = read(at.scale, 1);
  const double side_scale = read(at.side_scale, 1)[0];
  const Reals side = read(epilogue.lazy_side && side_scale == 0 ? -1 : at.side, 0);
  const bool quantized = call.out[0].dtype == DType::kQI8;
  for (size_t i = 0; i < core.size(); ++i) {
    const auto combine = [&]<typename Real>(Real) {
      return Combine<Real>(epilogue.bias_last, core[i], scale[i % scale.size()],
                           bias[i % bias.size()], side[i % side.size()], side_scale);
    };
    core[i] = ApplyUnary(epilogue.activation, epilogue.alpha,
                         call.out[0].dtype == DType::kF64 ? combine(double{}) : combine(float{}));
    if (quantized) core[i] = std::clamp(std::nearbyint(core[i]), -128.0, 127.0);
  }
  return call.Make(core);
}

}  // namespace grapnel::reference
