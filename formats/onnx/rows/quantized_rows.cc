// Quantized ops, computed in reals. They are never folded in a model that is written back, since
// runtimes look for them to choose their integer kernels.

#include "formats/onnx/call.h"

namespace grapnel::onnx {
namespace {

// A scale or a zero point, made to broadcast against x. It is one number, one for each place on an
// axis, or one for each block of places.
Expr Spread(Expr parameter, Expr x, int64_t axis, int64_t block = 0) {
  if (block > 0) return parameter.Gather(x.Positions(axis) / block, axis);
  const Shape shape = parameter.shape();
  if (shape.elements() == 1) return parameter.Reshape({});
  return shape.rank() == 1 ? parameter.Along(axis, x.Rank()) : parameter;
}

// An operand less its zero point, which is operand `zero`.
Expr Centered(Call& call, int operand, int zero, int64_t axis, DType real = DType::kF32,
              int64_t block = 0) {
  call.DisputeValues();
  const Expr x = call.In(operand).As(real);
  return call[zero] != nullptr ? x - Spread(call.In(zero).As(real), x, axis, block) : x;
}

Expr Saturated(Expr steps, Expr zero, DType to) {
  if (!IsInteger(to) || SizeOf(to) > 2)
    return zero.build().Of(zero.build().Fail(Unsupported("this element type")));
  const bool is_signed = to == DType::kI8 || to == DType::kI16;
  const int count = 1 << (8 * SizeOf(to)), least = is_signed ? -count / 2 : 0;
  return (steps.Map(UnaryKind::kRound) + zero.As(DType::kF32))
      .AtLeast(least)
      .AtMost(least + count - 1)
      .As(to);
}

Results Quantize(Call& call) {
  for (const char* of_small_floats : {"saturate", "precision"}) call.Find(of_small_floats);
  const int64_t axis = call.Int("axis", 1), block = call.Int("block_size", 0),
                stated = call.Int("output_dtype", 0);
  const DType to = call[2] != nullptr ? call.dtype(2)
                   : stated != 0      ? ReadDType(stated)
                                      : DType::kU8;
  call.DisputeValues();
  const Expr x = call.In(0).As(DType::kF32);
  const Expr zero = call[2] != nullptr ? Spread(call.In(2), x, axis, block) : x.Number(0);
  return call.Give(Saturated(x / Spread(call.In(1).As(DType::kF32), x, axis, block), zero, to));
}

Results Dequantize(Call& call) {
  const int64_t axis = call.Int("axis", 1), block = call.Int("block_size", 0),
                stated = call.Int("output_dtype", 0);
  const Expr x = Centered(call, 0, 2, axis, DType::kF32, block);
  return call.Give((x * Spread(call.In(1).As(DType::kF32), x, axis, block))
                       .As(stated != 0 ? ReadDType(stated) : call.dtype(1)));
}

// -> y, its scale, its zero point. The range always holds zero.
Results QuantizeDynamically(Call& call) {
  const Expr x = call.In(0), least = x.ReduceAll(ReduceKind::kMin).AtMost(0),
             range = x.ReduceAll(ReduceKind::kMax).AtLeast(0) - least,
             scale = range.Equals(0).Choose(1, range / 255),
             zero = Saturated(-least / scale, x.Number(0), DType::kU8);
  call.DisputeValues();
  return call.GiveAll({Saturated(x / scale, zero, DType::kU8), scale, zero});
}

// Floats hold whole numbers up to 2^24. With b in two parts of at most 16 in size, and a at most
// 255, sums of 4,096 terms stay within that, and so are exact on the fast kernels.
Results IntegerMatMul(Call& call) {
  constexpr int64_t kExactDepth = 4096;
  const Dim depth = call.shape().rank() > 0 ? call.shape().dims().back() : Dim();
  const bool is_short = depth.known() && depth.value() <= kExactDepth;
  const DType real = is_short ? DType::kF32 : DType::kF64;
  const Expr a = Centered(call, 0, 2, -2, real), b = Centered(call, 1, 3, -1, real);
  if (a.Rank() < 2 || b.Rank() < 2) return Unsupported("a vector");
  if (!is_short) return call.Give(a.MatMul(b).As(DType::kI32));
  const Expr high = (b / 16).Map(UnaryKind::kFloor);
  return call.Give(a.MatMul(high).As(DType::kI32) * 16 + a.MatMul(b - high * 16).As(DType::kI32));
}

Results IntegerConv(Call& call) {
  ASSIGN_OR_RETURN(const op::Conv conv, ReadConv(call, 1));
  const Expr x = Centered(call, 0, 2, 1, DType::kF64);
  return call.Give(x.Then(conv, {Centered(call, 1, 3, 0, DType::kF64)}).As(DType::kI32));
}

// The operands of QLinearMatMul and QLinearConv.
enum QLinear { kA, kAScale, kAZero, kB, kBScale, kBZero, kYScale, kYZero, kIntegerBias };

Results Requantized(Call& call, Expr sums, int64_t rows_axis, int64_t columns_axis) {
  const auto scale = [&](int operand, int64_t axis) {
    return Spread(call.In(operand).As(DType::kF32), sums, axis);
  };
  const Expr factor =
      scale(kAScale, rows_axis) * scale(kBScale, columns_axis) / scale(kYScale, rows_axis);
  return call.Give(
      Saturated(sums * factor, Spread(call.In(kYZero), sums, rows_axis), call.dtype(kYZero)));
}

Results QuantizedMatMul(Call& call) {
  const Expr a = Centered(call, kA, kAZero, -2), b = Centered(call, kB, kBZero, -1);
  if (a.Rank() < 2 || b.Rank() < 2) return Unsupported("a vector");
  return Requantized(call, a.MatMul(b), -2, -1);
}

Results QuantizedConv(Call& call) {
  ASSIGN_OR_RETURN(const op::Conv conv, ReadConv(call, kB));
  Expr sums = Centered(call, kA, kAZero, 1).Then(conv, {Centered(call, kB, kBZero, 0)});
  if (call[kIntegerBias] != nullptr)
    sums = sums.Then(op::BiasAdd{Layout::kChannelsFirst}, {call.In(kIntegerBias).As(DType::kF32)});
  return Requantized(call, sums, 0, 1);
}

}  // namespace

void AddQuantizedRows(Rows& rows) {
  rows.insert({{"QuantizeLinear", {2, Quantize}},
               {"DequantizeLinear", {2, Dequantize}},
               {"DynamicQuantizeLinear", {1, QuantizeDynamically}},
               {"MatMulInteger", {2, IntegerMatMul}},
               {"ConvInteger", {2, IntegerConv}},
               {"QLinearMatMul", {8, QuantizedMatMul}},
               {"QLinearConv", {8, QuantizedConv}}});
}

}  // namespace grapnel::onnx
