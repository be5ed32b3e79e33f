#include "base/status.h"
#include "formats/onnx/call.h"
#include "formats/onnx/tensors.h"
#include "graph/types/nibbles.h"

// Quantized ops. Each is spelled as its float op between dequantize and quantize, which the
// optimizer turns into integer kernels. They are never folded in a model that is written back,
// since runtimes look for them to choose their own.

namespace grapnel::onnx {
namespace {

// One number becomes a scalar, so that it suits any layout.
Expr Parameter(Expr given) { return given.shape().elements() == 1 ? given.Reshape({}) : given; }

Expr ZeroPoint(Call& call, int operand, DType dtype) {
  return Parameter(call.In(operand, dtype, 0));
}

Expr ToReals(Call& call, Expr q, Expr scale, int zero_operand, Granularity granularity = {}) {
  call.DisputeValues();
  const Expr zero = ZeroPoint(call, zero_operand, q.dtype());
  // A matmul may have a scale for each row or column of each matrix.
  if (granularity.block == 0 && std::max(Parameter(scale).shape().rank(), zero.shape().rank()) > 1)
    return (q.As(scale.dtype()) - zero.As(scale.dtype())) * scale;
  return q.Then(op::Dequantize{granularity}, {Parameter(scale), zero});
}

// An operand that its scale and its zero point follow.
Expr RealOperand(Call& call, int operand, Granularity granularity = {}) {
  return ToReals(call, call.In(operand), call.In(operand + 1).As(DType::kF32), operand + 2,
                 granularity);
}

// By the scale at this operand, and the zero point after it.
Expr ToIntegers(Call& call, Expr x, int scale, DType dtype, Granularity granularity = {}) {
  call.DisputeValues();
  return x.As(DType::kF32)
      .Then(op::Quantize{granularity},
            {Parameter(call.In(scale).As(DType::kF32)), ZeroPoint(call, scale + 1, dtype)});
}

Granularity StatedGranularity(Call& call) {
  return {call.Int("axis", 1), call.Int("block_size", 0)};
}

Results Quantize(Call& call) {
  for (const char* of_small_floats : {"saturate", "precision"}) call.Find(of_small_floats);
  const int64_t stated = call.Int("output_dtype", 0);
  const DType dtype = stated != 0 ? ReadDType(stated) : DType::kU8;
  if (dtype == DType::kUnknown) return Unsupported("this element type");
  return call.Give(ToIntegers(call, call.In(0), 1, dtype, StatedGranularity(call)));
}

Results Dequantize(Call& call) {
  const int64_t stated = call.Int("output_dtype", 0);
  return call.Give(RealOperand(call, 0, StatedGranularity(call))
                       .As(stated != 0 ? ReadDType(stated) : call.dtype(1)));
}

// -> y, its scale, its zero point. The range always holds zero.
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

// Integers less their zero point.
Expr Centered(Call& call, int operand, int zero, int64_t axis, DType real) {
  return ToReals(call, call.In(operand), call.Enclose().Scalar(real, 1), zero, {axis});
}

// Doubles are exact, and with constant weights the optimizer finds the integer kernel behind them.
// Floats hold whole numbers up to 2^24. With b in two parts of at most 16 in size, and a at most
// 255, sums of 4,096 terms stay within that, and so are exact on the fast kernels.
Results IntegerMatMul(Call& call) {
  constexpr int64_t kExactDepth = 4096;
  const Dim depth = call.shape().rank() > 0 ? call.shape().dims().back() : Dim();
  const bool splits = depth.known() && depth.value() <= kExactDepth && !call.facts(1).constant;
  const DType real = splits ? DType::kF32 : DType::kF64;
  const Expr a = Centered(call, 0, 2, -2, real), b = Centered(call, 1, 3, -1, real);
  if (a.Rank() < 2 || b.Rank() < 2) return Unsupported("a vector");
  if (!splits) return call.Give(a.MatMul(b).As(DType::kI32));
  const Expr high = (b / 16).Map(UnaryKind::kFloor);
  return call.Give(a.MatMul(high).As(DType::kI32) * 16 + a.MatMul(b - high * 16).As(DType::kI32));
}

Results IntegerConv(Call& call) {
  ASSIGN_OR_RETURN(const op::Conv conv, ReadConv(call, 1));
  const Expr x = Centered(call, 0, 2, 1, DType::kF64);
  return call.Give(x.Then(conv, {Centered(call, 1, 3, 0, DType::kF64)}).As(DType::kI32));
}

// The leading operands of QLinearMatMul, QLinearConv, QGemm, QLinearAdd and QLinearMul.
enum QLinear { kA, kAScale, kAZero, kB, kBScale, kBZero, kYScale, kYZero };

// It counts in steps of the product of the factors' scales.
Expr RealBias(Call& call, int operand) {
  return call.In(operand).As(DType::kF32) *
         (Parameter(call.In(kAScale)) * Parameter(call.In(kBScale))).As(DType::kF32);
}

Results QuantizedMatMul(Call& call) {
  const Expr a = RealOperand(call, kA, {-2}), b = RealOperand(call, kB, {-1});
  if (a.Rank() < 2 || b.Rank() < 2 || call.shape(kYScale).rank() > 1)
    return Unsupported("a vector, or many scales");
  return call.Give(ToIntegers(call, a.MatMul(b), kYScale, call.dtype(kYZero), {-2}));
}

Results QuantizedConv(Call& call) {
  constexpr int kBias = 8;
  ASSIGN_OR_RETURN(const op::Conv conv, ReadConv(call, kB));
  Expr y = RealOperand(call, kA).Then(conv, {RealOperand(call, kB, {0})});
  if (call[kBias] != nullptr)
    y = y.Then(op::BiasAdd{Layout::kChannelsFirst}, {RealBias(call, kBias)});
  return call.Give(ToIntegers(call, y, kYScale, call.dtype(kYZero)));
}

// The rest are ONNX Runtime's, and are what its quantizer and optimizer write.

Results QuantizedGemm(Call& call) {
  constexpr int kBias = 6, kScale = 7;
  const op::MatMul product{true, call.Int("transA", 0) != 0, call.Int("transB", 0) != 0};
  Expr y = RealOperand(call, kA).Then(product, {RealOperand(call, kB, {!product.transpose_b})});
  if (call[kBias] != nullptr) y = y + RealBias(call, kBias);
  y = y * call.Float("alpha", 1);
  return call.Give(call[kScale] != nullptr ? ToIntegers(call, y, kScale, call.dtype()) : y);
}

Row QuantizedBinary(BinaryKind kind) {
  return {
      2, [=](Call& call) {
        return call.Give(ToIntegers(call, RealOperand(call, kA).Apply(kind, RealOperand(call, kB)),
                                    kYScale, call.dtype()));
      }};
}

// (x, its scale and zero point, those of y)
Row QuantizedFunction(std::function<Expr(Call&, Expr)> function) {
  return {
      2, [function = std::move(function)](Call& call) {
        return call.Give(ToIntegers(call, function(call, RealOperand(call, 0)), 3, call.dtype()));
      }};
}

Expr PooledGlobally(Call& call, Expr x) {
  const int is_last = call.Int("channels_last", 0) != 0;
  return x.Reduce(ReduceKind::kMean, Iota(2 - is_last, x.Rank() - is_last), /*keep_dims=*/true);
}

Expr QuantizedSoftmax(Call& call, Expr x) {
  constexpr int kFirstAlongOneAxis = 13;
  const int64_t axis = call.Int("axis", -1);
  if (call.Int("opset", 0) < kFirstAlongOneAxis && axis != -1 && axis != x.Rank() - 1)
    call.Fail(Unsupported("a softmax over several axes"));
  return x.MoveAxis(axis, -1).Then(op::Softmax{}).MoveAxis(-1, axis);
}

// (y's scale and zero point, then each part with its own)
Results QuantizedConcat(Call& call) {
  if (call.size() < 5 || call.size() % 3 != 2) return Invalid("it lacks an operand");
  Values parts;
  for (int i = 2; i < call.size(); i += 3) parts.push_back(RealOperand(call, i));
  parts.push_back(call.Index(call.Int("axis", 0)));
  return call.Give(ToIntegers(call, call.Of(call.Add(op::Concat{}, parts)), 0, call.dtype(1)));
}

Results WithBias(Call& call, Expr y, int bias) {
  return call.Give(call[bias] != nullptr ? y + call.In(bias) : y);
}

// (a, b, a's scale, b's scale, a's zero point, b's zero point, bias)
Results IntegerMatMulToFloat(Call& call) {
  const Expr a = ToReals(call, call.In(0), call.In(2), 4, {-2});
  return WithBias(call, a.MatMul(ToReals(call, call.In(1), call.In(3), 5, {-1})), 6);
}

// (a, b, b's scale and zero point, bias)
Results DynamicMatMul(Call& call) {
  const Values a = QuantizeDynamically(call, call.In(0));
  return WithBias(call, call.Of(call.Add(op::Dequantize{}, a)).MatMul(RealOperand(call, 1, {-1})),
                  4);
}

// A constant's packed bytes as `rows` rows of `columns` numbers. Rows may have been padded.
Expr UnpackedRows(Call& call, int operand, DType dtype, int64_t rows, int64_t columns) {
  const Tensor& packed = *call.facts(operand).constant;
  const Type type{dtype, Ints{rows, packed.elements() * (IsNibble(dtype) ? 2 : 1) / rows}};
  const absl::StatusOr<Tensor> numbers = FromStored(type, packed.bytes());
  const Expr all =
      call.Of(numbers.ok() ? call.Constant("unpacked", *numbers) : call.Fail(numbers.status()));
  return type.shape[1] == columns ? all : all.Slice(1, 0, columns);
}

Results BlockMatMul(Call& call) {
  enum { kWeights = 1, kScales, kZeros, kGroups, kBias };
  const int64_t depth = call.Int("K", 0), columns = call.Int("N", 0), bits = call.Int("bits", 4),
                block = call.Int("block_size", 0);
  call.Find("accuracy_level");
  const auto is_packed = [&](int operand) {
    return call.dtype(operand) == DType::kU8 && call.facts(operand).constant;
  };
  if ((bits != 4 && bits != 8) || std::min({depth, columns, block}) < 1 ||
      call[kGroups] != nullptr || !is_packed(kWeights) ||
      (call[kZeros] != nullptr && !is_packed(kZeros)))
    return Unsupported("this form of its weights");
  call.DisputeValues();
  const DType dtype = bits == 4 ? DType::kU4 : DType::kU8;
  const int64_t blocks = CeilDiv(depth, block);
  const Expr scales = call.In(kScales).As(DType::kF32).Reshape({columns, blocks});
  const Expr zeros = call[kZeros] != nullptr ? UnpackedRows(call, kZeros, dtype, columns, blocks)
                                             : call.Scalar(dtype, 1 << (bits - 1));
  const Expr weights = UnpackedRows(call, kWeights, dtype, columns, depth)
                           .Then(op::Dequantize{{1, block}}, {scales, zeros});
  return WithBias(
      call, call.In(0).As(DType::kF32).MatMul(weights, /*transposes_other=*/true).As(call.dtype()),
      kBias);
}

}  // namespace

void AddQuantizedRows(Rows& rows) {
  const auto quantize_dynamically = [](Call& call) {
    return call.GiveAll(QuantizeDynamically(call, call.In(0)));
  };
  const auto sigmoid = [](Call&, Expr x) { return x.Map(UnaryKind::kSigmoid); };
  const auto leaky_relu = [](Call& call, Expr x) {
    return x.Then(op::Unary{UnaryKind::kLeakyRelu, call.Float("alpha", 0.01F)});
  };
  rows.insert({{"QuantizeLinear", {2, Quantize}},
               {"DequantizeLinear", {2, Dequantize}},
               {"DynamicQuantizeLinear", {1, quantize_dynamically}},
               {"MatMulInteger", {2, IntegerMatMul}},
               {"ConvInteger", {2, IntegerConv}},
               {"QLinearMatMul", {8, QuantizedMatMul}},
               {"QLinearConv", {8, QuantizedConv}},
               {"com.microsoft.QuantizeLinear", {2, Quantize}},
               {"com.microsoft.DequantizeLinear", {2, Dequantize}},
               {"com.microsoft.QGemm", {6, QuantizedGemm}},
               {"com.microsoft.QLinearAdd", QuantizedBinary(BinaryKind::kAdd)},
               {"com.microsoft.QLinearMul", QuantizedBinary(BinaryKind::kMul)},
               {"com.microsoft.QLinearSigmoid", QuantizedFunction(sigmoid)},
               {"com.microsoft.QLinearLeakyRelu", QuantizedFunction(leaky_relu)},
               {"com.microsoft.QLinearSoftmax", QuantizedFunction(QuantizedSoftmax)},
               {"com.microsoft.QLinearGlobalAveragePool", QuantizedFunction(PooledGlobally)},
               {"com.microsoft.QLinearConcat", {Row::kAll, QuantizedConcat}},
               {"com.microsoft.MatMulIntegerToFloat", {4, IntegerMatMulToFloat}},
               {"com.microsoft.DynamicQuantizeMatMul", {3, DynamicMatMul}},
               {"com.microsoft.MatMulNBits", {3, BlockMatMul}}});
}

}  // namespace grapnel::onnx
