// Ops that draw random numbers. A node's own seed decides them, or else its name.
#include <bit>

#include "formats/onnx/call.h"
#include "formats/spelling/spellings.h"

namespace grapnel::onnx {
namespace {

Expr Draw(Call& call, Expr sizes, bool normal = false) {
  const ox::AttributeProto* seed = call.Find("seed");
  return sizes.Then(op::Random{normal, seed == nullptr ? spelling::SeedFor(call.name())
                                       : seed->has_i() ? seed->i()
                                                       : std::bit_cast<int32_t>(seed->f())});
}

DType ResultType(Call& call, DType standard) {
  return ReadDType(call.Int("dtype", WriteDType(standard)));
}

// With an operand, it has that one's shape and type.
Results Distributed(Call& call, bool normal) {
  const bool is_like = call.size() > 0;
  const Expr sizes =
      is_like ? call.In(0).Sizes() : call.Enclose().Indices(call.List("shape").value_or(Ints()));
  const double start = call.Float(normal ? "mean" : "low", 0),
               spread = normal ? call.Float("scale", 1) : call.Float("high", 1) - start;
  return call.Give((Draw(call, sizes, normal) * spread + start)
                       .As(ResultType(call, is_like ? call.dtype() : DType::kF32)));
}

Results Bernoulli(Call& call) {
  const Expr chances = call.In(0).As(DType::kF32);
  return call.Give((Draw(call, chances.Sizes()) < chances).As(ResultType(call, call.dtype())));
}

// Adding Gumbel noise to the logits and taking the largest draws each class by its probability.
Results Multinomial(Call& call) {
  using enum UnaryKind;
  const Expr logits = call.In(0).As(DType::kF32);
  const Expr uniform =
      Draw(call, call.Join({logits.Size(0), call.Int("sample_size", 1), logits.Size(1)}));
  const Expr noisy = logits.ExpandDims(1) - (-uniform.Map(kLog)).Map(kLog);
  return call.Give(noisy.Then(op::ArgReduce{.to = ResultType(call, DType::kI32)}, {call.Index(2)}));
}

// (x, [ratio], [whether it is training]) -> y, the mask of what is kept
Results Dropout(Call& call) {
  for (const char* of_training : {"ratio", "seed"}) call.Find(of_training);
  const bool may_train = call[2] != nullptr && call.facts(2).KnownScalar() != 0 &&
                         (call[1] == nullptr || call.facts(1).KnownScalar() != 0);
  if (!may_train && !call.Gives(1)) return call.Give(op::Identity{}, {call[0]});
  // Before opset 10 the mask is of x's type, and before 12 runtimes differ on its values.
  if (!may_train && call.opset() < 12) return call.Give(op::Identity{}, {call[0]});
  const Expr x = call.In(0);
  if (!may_train) return call.GiveAll({x, call.Fill(x.Sizes(), DType::kBool, 1)});
  const Expr ratio = call.In(2).Choose(call.In(1, DType::kF32, 0.5).As(DType::kF32), 0);
  const Expr is_kept = Draw(call, x.Sizes()) >= ratio;
  return call.GiveAll(
      {is_kept.Choose(x * (-ratio + 1).Map(UnaryKind::kReciprocal).As(x.dtype()), 0), is_kept});
}

}  // namespace

void AddRandomRows(Rows& rows) {
  const auto uniform = [](Call& call) { return Distributed(call, /*normal=*/false); };
  const auto normal = [](Call& call) { return Distributed(call, /*normal=*/true); };
  rows.insert({{"RandomUniform", {0, uniform}},
               {"RandomUniformLike", {1, uniform}},
               {"RandomNormal", {0, normal}},
               {"RandomNormalLike", {1, normal}},
               {"Bernoulli", {1, Bernoulli}},
               {"Multinomial", {1, Multinomial}},
               {"Dropout", {1, Dropout}}});
}

}  // namespace grapnel::onnx
