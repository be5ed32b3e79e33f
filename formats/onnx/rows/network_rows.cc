// Products, batch norm, and what else image networks hold beside their windows.
#include <algorithm>

#include "formats/onnx/call.h"
#include "formats/spelling/spellings.h"

namespace grapnel::onnx {
namespace {

using enum BinaryKind;

Results GlobalPool(Call& call, ReduceKind kind) {
  ASSIGN_OR_RETURN(const int rank, call.Rank());
  call.Enclose();
  return call.Give(op::Reduce{kind, true}, {call[0], call.Indices(Iota(2, rank))});
}

Results MatMul(Call& call) {
  ASSIGN_OR_RETURN(const int left, call.Rank(0));
  ASSIGN_OR_RETURN(const int right, call.Rank(1));
  if (left != 1 && right != 1)
    return call.Give(op::MatMul{.matrices = left == 2 && right == 2}, {call[0], call[1]});
  return call.Give(ProductOfAnyRank(call.In(0), call.In(1)));
}

Results Gemm(Call& call) {
  const op::MatMul product{true, call.Int("transA", 0) != 0, call.Int("transB", 0) != 0};
  const float alpha = call.Float("alpha", 1), beta = call.Float("beta", 1);
  const bool adds = call[2] != nullptr && beta != 0;
  const Dim columns = call.shape(1).rank() == 2 ? call.shape(1)[!product.transpose_b] : Dim();
  const bool adds_bias = adds && beta == 1 && call.shape(2) == Shape::Vector(columns);
  if (alpha != 1 || (adds && !adds_bias)) call.Enclose();
  Builder& build = call.build();
  Value* y = call.Add(product, {call[0], call[1]});
  if (!IsFloat(call.dtype()) && call.body() != nullptr) return Unsupported("this element type");
  if (alpha != 1) y = build.Binary(kMul, y, alpha);
  if (adds_bias) return call.Give(op::BiasAdd{}, {y, call[2]});
  return call.Give(adds ? build.Binary(kAdd, y, build.Binary(kMul, call[2], beta)) : y);
}

// -> y, the running mean and variance. Unlike TensorFlow's, that variance is the biased one.
Results TrainingBatchNorm(Call& call) {
  const float momentum = call.Float("momentum", 0.9F);
  const op::BatchNorm norm{.epsilon = call.Float("epsilon", 1e-5F),
                           .training = true,
                           .average_factor = 1 - momentum,
                           .layout = Layout::kChannelsFirst};
  call.Enclose();
  const Values parts = call.AddAll(norm, call.operands(), 5);
  const auto running = [&](int i) {
    return call.In(i) * momentum + call.Of(parts[i]) * (1 - momentum);
  };
  return call.GiveAll({parts[0], running(3), running(4)});
}

Results GlobalLpPool(Call& call) {
  ASSIGN_OR_RETURN(const int rank, call.Rank());
  const auto p = static_cast<double>(call.Int("p", 2));
  const Expr powers = call.In(0).Map(UnaryKind::kAbs).Apply(kPow, p);
  return call.Give(powers.Reduce(ReduceKind::kSum, Iota(2, rank), true).Apply(kPow, 1 / p));
}

Results Einsum(Call& call) {
  ArrayBuilder& build = call.Enclose();
  ASSIGN_OR_RETURN(Value * y, spelling::Einsum(build, call.Text("equation", ""), call.operands()));
  return call.Give(y);
}

Results BatchNorm(Call& call) {
  if (call.Int("training_mode", 0) != 0) return TrainingBatchNorm(call);
  call.Find("momentum");
  const auto outputs =
      std::ranges::count_if(call.node().output(), std::not_fn(&std::string::empty));
  if (outputs > 1) return Unsupported("it is training");
  if (call.Int("spatial", 1) != 1 || call.shape().rank() == 1)
    return Unsupported("it is not per channel");
  return call.Give(call.Add(
      op::BatchNorm{.epsilon = call.Float("epsilon", 1e-5F), .layout = Layout::kChannelsFirst},
      call.operands()));
}

Results Lrn(Call& call) {
  const int64_t size = call.Int("size", 1);
  if (size % 2 != 1 || call.shape().rank() != 4)
    return Unsupported("an even size, or a rank other than 4");
  const op::Lrn lrn{size / 2, call.Float("bias", 1),
                    call.Float("alpha", 1e-4F) / static_cast<float>(size),
                    call.Float("beta", 0.75F)};
  Builder& build = call.Enclose();
  return call.Give(
      build.Transpose(call.Add(lrn, {build.Transpose(call[0], {0, 2, 3, 1})}), {0, 3, 1, 2}));
}

}  // namespace

Expr ProductOfAnyRank(Expr a, Expr b) {
  Ints added;
  if (a.Rank() == 1) a = a.ExpandDims(0), added.push_back(-2);
  if (b.Rank() == 1) b = b.ExpandDims(1), added.push_back(-1);
  return added.empty() ? a.MatMul(b) : a.MatMul(b).Then(op::Squeeze{added});
}

void AddNetworkRows(Rows& rows) {
  rows["MatMul"] = {2, MatMul};
  rows["Gemm"] = {2, Gemm};
  rows["GlobalAveragePool"] = {1, [](Call& call) { return GlobalPool(call, ReduceKind::kMean); }};
  rows["GlobalMaxPool"] = {1, [](Call& call) { return GlobalPool(call, ReduceKind::kMax); }};
  rows["BatchNormalization"] = {Row::kAll, BatchNorm};
  rows["LRN"] = {1, Lrn};
  rows["GlobalLpPool"] = {1, GlobalLpPool};
  rows["Einsum"] = {Row::kAll, Einsum};
  rows["Det"] = Enclosed(1, op::Determinant{});
}

}  // namespace grapnel::onnx
