#include "formats/onnx/rows/quantized_operands.h"

#include <algorithm>

namespace grapnel::onnx {

Expr Parameter(Expr given) { return given.shape().elements() == 1 ? given.Reshape({}) : given; }

Expr ZeroPoint(Call& call, int operand, DType dtype) {
  return Parameter(call.In(operand, dtype, 0));
}

Expr ToReals(Call& call, Expr q, Expr scale, int zero_operand, Granularity granularity) {
  call.DisputeValues();
  const Expr zero = ZeroPoint(call, zero_operand, q.dtype());
  // A matmul may have a scale for each row or column of each matrix.
  if (granularity.block == 0 && std::max(Parameter(scale).shape().rank(), zero.shape().rank()) > 1)
    return (q.As(scale.dtype()) - zero.As(scale.dtype())) * scale;
  return q.Then(op::Dequantize{granularity}, {Parameter(scale), zero});
}

Expr RealOperand(Call& call, int operand, Granularity granularity) {
  return ToReals(call, call.In(operand), call.In(operand + 1).As(DType::kF32), operand + 2,
                 granularity);
}

Expr ToIntegers(Call& call, Expr x, int scale, DType dtype, Granularity granularity) {
  call.DisputeValues();
  return x.As(DType::kF32)
      .Then(op::Quantize{granularity},
            {Parameter(call.In(scale).As(DType::kF32)), ZeroPoint(call, scale + 1, dtype)});
}

Values QuantizeDynamically(Call& call, Expr x) {
  call.DisputeValues();
  const auto extreme = [&](ReduceKind kind) {
    return x.shape().ranked() ? x.Reduce(kind, Iota(0, x.Rank())) : x.ReduceAll(kind);
  };
  const Expr least = extreme(ReduceKind::kMin).AtMost(0),
             range = extreme(ReduceKind::kMax).AtLeast(0) - least;
  const Expr scale = range.Equals(0).Choose(1, range / 255);
  const Expr zero = (-least).Then(op::Quantize{}, {scale, call.Scalar(DType::kU8, 0)});
  return {x.Then(op::Quantize{}, {scale, zero}), scale, zero};
}

Expr RealBias(Call& call, int operand) {
  return call.In(operand).As(DType::kF32) *
         (Parameter(call.In(kAScale)) * Parameter(call.In(kBScale))).As(DType::kF32);
}

Expr WidenedWeights(Call& call, Expr q) {
  call.DisputeValues();
  return q.Then(op::Dequantize{}, {call.Scalar(DType::kF32, 1), q.Number(0)});
}

Results GiveWithBias(Call& call, Expr y, int bias) {
  return call.Give(call[bias] != nullptr ? y + call.In(bias) : y);
}

}  // namespace grapnel::onnx
