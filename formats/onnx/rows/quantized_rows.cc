// The standard's quantized ops.
#include <algorithm>

#include "formats/onnx/rows/quantized_operands.h"

namespace grapnel::onnx {
namespace {

Granularity StatedGranularity(Call& call) {
  return {call.Int("axis", 1), call.Int("block_size", 0)};
}

// x / scale, divided in this type and rounded to whole numbers.
Expr StepsIn(Call& call, DType precision, const Granularity& granularity) {
  const Expr x = call.In(0).As(precision);
  Expr scale = Parameter(call.In(1)).As(precision);
  if (granularity.block > 0 && scale.Rank() > 0) {
    scale = scale.Gather(x.Positions(granularity.axis) / granularity.block, granularity.axis);
  } else if (scale.Rank() > 0) {
    scale = scale.Along(granularity.axis, x.Rank());
  }
  return (x / scale).Map(UnaryKind::kRound);
}

Results Quantize(Call& call) {
  call.Find("saturate");  // It is for small floats.
  const int64_t stated = call.Int("output_dtype", 0);
  const DType dtype = stated != 0 ? ReadDType(stated) : DType::kU8;
  if (dtype == DType::kUnknown) return Unsupported("this element type");
  const Granularity granularity = StatedGranularity(call);
  const int64_t asked = call.Int("precision", 0);
  const DType precision = asked != 0 ? ReadDType(asked) : call.dtype(1);
  if (asked != 0 && !IsFloat(precision)) return Unsupported("this precision");
  // Our op divides in f32.
  if (!IsFloat(precision) || precision == DType::kF32)
    return call.Give(ToIntegers(call, call.In(0), 1, dtype, granularity));
  call.DisputeValues();
  const Expr ones = Parameter(call.In(1)).As(DType::kF32).Then(op::FillLike{.ones = true});
  return call.Give(StepsIn(call, precision, granularity)
                       .As(DType::kF32)
                       .Then(op::Quantize{granularity}, {ones, ZeroPoint(call, 2, dtype)}));
}

Results Dequantize(Call& call) {
  const int64_t stated = call.Int("output_dtype", 0);
  return call.Give(RealOperand(call, 0, StatedGranularity(call))
                       .As(stated != 0 ? ReadDType(stated) : call.dtype(1)));
}

// Integers less their zero point.
Expr Centered(Call& call, int operand, int zero, int64_t axis, DType real) {
  return ToReals(call, call.In(operand), call.Enclose().Scalar(real, 1), zero, {axis});
}

// Doubles are exact, and with constant weights the optimizer finds the integer kernel behind them.
// Otherwise it runs on the fast kernels for floats, which hold whole numbers up to 2^24. A term is
// at most 255 * 255, so 256 of them stay within that, and a deeper product is summed in such parts.
Results IntegerMatMul(Call& call) {
  constexpr int64_t kExactDepth = 256, kMostParts = 64;
  const Dim depth = call.shape().rank() > 0 ? call.shape().dims().back() : Dim();
  const bool in_floats =
      depth.known() && depth.value() <= kExactDepth * kMostParts && !call.facts(1).constant;
  const DType real = in_floats ? DType::kF32 : DType::kF64;
  const Expr a = Centered(call, 0, 2, -2, real), b = Centered(call, 1, 3, -1, real);
  if (!in_floats || depth.value() <= kExactDepth)
    return call.Give(ProductOfAnyRank(a, b).As(DType::kI32));
  const auto part = [&](int64_t start) {
    // The last part takes all that is left of b, so that a b which is too deep is an error.
    const int64_t end = start + kExactDepth < depth.value() ? start + kExactDepth : kMaxElements;
    return ProductOfAnyRank(a.Slice(-1, start, end), b.Slice(b.Rank() > 1 ? -2 : 0, start, end))
        .As(DType::kI32);
  };
  Expr sum = part(0);
  for (int64_t start = kExactDepth; start < depth.value(); start += kExactDepth)
    sum = sum + part(start);
  return call.Give(sum);
}

Results IntegerConv(Call& call) {
  ASSIGN_OR_RETURN(const op::Conv conv, ReadConv(call, 1));
  const Expr x = Centered(call, 0, 2, 1, DType::kF64);
  return call.Give(x.Then(conv, {Centered(call, 1, 3, 0, DType::kF64)}).As(DType::kI32));
}

Results QuantizedMatMul(Call& call) {
  const Expr a = RealOperand(call, kA, {-2}), b = RealOperand(call, kB, {-1});
  if (call.shape(kYScale).rank() > 1) return Unsupported("many scales");
  return call.Give(ToIntegers(call, ProductOfAnyRank(a, b), kYScale, call.dtype(kYZero), {-2}));
}

Results QuantizedConv(Call& call) {
  constexpr int kBias = 8;
  ASSIGN_OR_RETURN(const op::Conv conv, ReadConv(call, kB));
  Expr y = RealOperand(call, kA).Then(conv, {RealOperand(call, kB, {0})});
  if (call[kBias] != nullptr)
    y = y.Then(op::BiasAdd{Layout::kChannelsFirst}, {RealBias(call, kBias)});
  return call.Give(ToIntegers(call, y, kYScale, call.dtype(kYZero)));
}

}  // namespace

void AddQuantizedRows(Rows& rows) {
  const auto quantize_dynamically = [](Call& call) {
    return call.GiveAll(QuantizeDynamically(call, call.In(0)));
  };
  rows.insert({{"QuantizeLinear", {2, Quantize}},
               {"DequantizeLinear", {2, Dequantize}},
               {"DynamicQuantizeLinear", {1, quantize_dynamically}},
               {"MatMulInteger", {2, IntegerMatMul}},
               {"ConvInteger", {2, IntegerConv}},
               {"QLinearMatMul", {8, QuantizedMatMul}},
               {"QLinearConv", {8, QuantizedConv}},
               {"com.microsoft.QuantizeLinear", {2, Quantize}},
               {"com.microsoft.DequantizeLinear", {2, Dequantize}}});
}

}  // namespace grapnel::onnx
