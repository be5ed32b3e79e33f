// The ops on bytes that ONNX Runtime's quantizer and optimizer write.
#include "formats/onnx/rows/quantized_operands.h"

namespace grapnel::onnx {
namespace {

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

// (condition, each of the two with its scale and zero point, those of the result)
Results QuantizedWhere(Call& call) {
  const Expr chosen = call.In(0).Choose(RealOperand(call, 1), RealOperand(call, 4));
  return call.Give(ToIntegers(call, chosen, 7, call.dtype(1)));
}

// Another op's row on `operands`. If `channels_last`, the first of those and the result are so.
Expr InEitherLayout(Call& call, std::string_view op, Values operands, bool channels_last) {
  if (channels_last) operands[0] = call.Of(operands[0]).MoveAxis(-1, 1);
  const Results results = call.Delegate(op, operands);
  const Expr y = call.Of(results.ok() ? results->front() : call.Fail(results.status()));
  return channels_last ? y.MoveAxis(1, -1) : y;
}

Expr PooledByAverage(Call& call, Expr x) {
  return InEitherLayout(call, "AveragePool", {x}, call.Int("channels_last", 0) != 0);
}

Results ChannelsLastMaxPool(Call& call) {
  return call.Give(InEitherLayout(call, "MaxPool", {call.In(0)}, /*channels_last=*/true));
}

Results QuantizedConvInEitherLayout(Call& call) {
  call.Enclose();
  return call.Give(
      InEitherLayout(call, "QLinearConv", call.operands(), call.Int("channels_last", 0) != 0));
}

// The optimizer writes the two scales in the order in which it found them multiplied. So neither
// belongs to one factor: each broadcasts against the product, and a vector goes along its columns.
Results IntegerMatMulToFloat(Call& call) {
  enum { kLeft, kRight, kFirstScale, kSecondScale, kLeftZero, kRightZero, kBias };
  const auto is_single = [&](int scale) { return call.shape(scale).elements() == 1; };
  const bool swaps = !is_single(kFirstScale) && is_single(kSecondScale);
  const int left = swaps ? kSecondScale : kFirstScale, right = swaps ? kFirstScale : kSecondScale;
  // An integer kernel wants one number with the left factor, and at most a vector with the right.
  const bool joins_left = is_single(left),
             joins_right = is_single(right) || call.shape(right).rank() == 1;
  const Expr one = call.Enclose().Scalar(call.dtype(left), 1);
  Expr y = ProductOfAnyRank(
      ToReals(call, call.In(kLeft), joins_left ? call.In(left) : one, kLeftZero, {-2}),
      ToReals(call, call.In(kRight), joins_right ? call.In(right) : one, kRightZero, {-1}));
  if (!joins_left) y = y * call.In(left);
  if (!joins_right) y = y * call.In(right);
  return GiveWithBias(call, y, kBias);
}

// As it is after a dynamic quantization.
Expr Coarsened(Call& call, Expr x) {
  return call.Of(call.Add(op::Dequantize{}, QuantizeDynamically(call, x)));
}

// (a, b, b's scale and zero point, bias)
Results DynamicMatMul(Call& call) {
  const Expr a = Coarsened(call, call.In(0));
  return GiveWithBias(call, ProductOfAnyRank(a, RealOperand(call, 1, {-1})), 4);
}

// An LSTM's operands, with both weights transposed and in bytes, and then the scales and zero
// points of those. ONNX Runtime also quantizes the state on every step, by a range that depends on
// how its threads share the batch. Here the state stays real.
Results DynamicLstm(Call& call) {
  constexpr int kLstmOperands = 8;
  Values operands;
  for (int i = 0; i < kLstmOperands; ++i) operands.push_back(call.In(i));
  operands[0] = Coarsened(call, call.In(0));
  for (const int i : {1, 2}) {
    const int scale = kLstmOperands + 2 * (i - 1);
    const auto by_column = [&](int operand) {
      return call.In(operand).As(DType::kF32).Reshape({call.In(i).Size(0), 1, -1});
    };
    operands[i] = ((WidenedWeights(call, call.In(i)) - by_column(scale + 1)) * by_column(scale))
                      .Transpose({0, 2, 1});
  }
  return call.Delegate("LSTM", operands);
}

// The operands of EmbedLayerNormalization, then the scales of its five real ones, and then their
// zero points.
Results QuantizedEmbedding(Call& call) {
  constexpr int kFirstReal = 2, kReals = 5, kFirstScale = 8;
  Values operands;
  for (int i = 0; i < kFirstScale; ++i) operands.push_back(call.In(i));
  for (int i = 0; i < kReals; ++i) {
    Value*& operand = operands[kFirstReal + i];
    if (operand != nullptr)
      operand = ToReals(call, call.Of(operand), call.In(kFirstScale + i), kFirstScale + kReals + i);
  }
  return call.Delegate("com.microsoft.EmbedLayerNormalization", operands);
}

}  // namespace

void AddVendorQuantizedRows(Rows& rows) {
  const auto sigmoid = [](Call&, Expr x) { return x.Map(UnaryKind::kSigmoid); };
  const auto leaky_relu = [](Call& call, Expr x) {
    return x.Then(op::Unary{UnaryKind::kLeakyRelu, call.Float("alpha", 0.01F)});
  };
  rows.insert({{"com.microsoft.QGemm", {6, QuantizedGemm}},
               {"com.microsoft.QLinearAdd", QuantizedBinary(BinaryKind::kAdd)},
               {"com.microsoft.QLinearMul", QuantizedBinary(BinaryKind::kMul)},
               {"com.microsoft.QLinearSigmoid", QuantizedFunction(sigmoid)},
               {"com.microsoft.QLinearLeakyRelu", QuantizedFunction(leaky_relu)},
               {"com.microsoft.QLinearSoftmax", QuantizedFunction(QuantizedSoftmax)},
               {"com.microsoft.QLinearGlobalAveragePool", QuantizedFunction(PooledGlobally)},
               {"com.microsoft.QLinearAveragePool", QuantizedFunction(PooledByAverage)},
               {"com.microsoft.QLinearConcat", {Row::kAll, QuantizedConcat}},
               {"com.microsoft.QLinearWhere", {9, QuantizedWhere}},
               {"com.microsoft.QLinearConv", {8, QuantizedConvInEitherLayout}},
               {"com.microsoft.NhwcMaxPool", {1, ChannelsLastMaxPool}},
               {"com.microsoft.MatMulIntegerToFloat", {4, IntegerMatMulToFloat}},
               {"com.microsoft.DynamicQuantizeMatMul", {3, DynamicMatMul}},
               {"com.microsoft.DynamicQuantizeLSTM", {3, DynamicLstm}},
               {"com.microsoft.QEmbedLayerNormalization", {1, QuantizedEmbedding}}});
}

}  // namespace grapnel::onnx
