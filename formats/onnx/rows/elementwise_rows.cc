#include <algorithm>
#include <cfloat>
#include <cmath>

#include "formats/onnx/call.h"
#include "formats/spelling/spellings.h"
#include "graph/addressing/indexing.h"

namespace grapnel::onnx {
namespace {

using enum BinaryKind;
using enum UnaryKind;

// relu(x) + alpha * (exp(min(x, 0) / inner) - 1)
Value* ScaledElu(Call& call, double alpha, double inner = 1) {
  Builder& build = call.Enclose();
  Value* exponent = build.Binary(kDiv, build.Binary(kMin, call[0], 0.0), inner);
  // Elu is the more accurate near zero, but is exp() - 1 only for a negative operand.
  Value* negative = inner > 0 ? build.Unary(kElu, exponent)
                              : build.Binary(kSub, build.Unary(kExp, exponent), 1.0);
  return build.Binary(kAdd, build.Unary(kRelu, call[0]), build.Binary(kMul, negative, alpha));
}

Results HardSigmoid(Call& call) {
  const double alpha = call.Float("alpha", 0.2F), beta = call.Float("beta", 0.5F);
  Builder& build = call.Enclose();
  // In the spelling that hard-swish is found by.
  Value* scaled = std::abs(6 * alpha - 1) < 1e-6 ? call[0] : build.Binary(kMul, call[0], 6 * alpha);
  return call.Give(
      build.Binary(kMul, build.Unary(kRelu6, build.Binary(kAdd, scaled, 6 * beta)), 1.0 / 6));
}

Results Gelu(Call& call) {
  const bool approximates = call.Text("approximate", "none") == "tanh";
  Builder& build = call.Enclose();
  return call.Give(build.Unary(approximates ? kGeluTanh : kGelu, call[0]));
}

Results BiasAndGelu(Call& call, UnaryKind kind) {
  Builder& build = call.Enclose();
  return call.Give(
      build.Unary(kind, call[1] != nullptr ? build.Binary(kAdd, call[0], call[1]) : call[0]));
}

// x * sigmoid(alpha * x)
Results Swish(Call& call, float standard_alpha) {
  Builder& build = call.Enclose();
  Value* scaled = build.Binary(kMul, call[0], call.Float("alpha", standard_alpha));
  return call.Give(build.Binary(kMul, call[0], build.Unary(kSigmoid, scaled)));
}

Results Clip(Call& call) {
  const std::array<const ox::AttributeProto*, 2> stated = {call.Find("min"), call.Find("max")};
  const auto known = [&](int side) -> std::optional<double> {
    if (stated[side] != nullptr) return stated[side]->f();
    return call[side + 1] != nullptr ? call.facts(side + 1).KnownScalar() : std::nullopt;
  };
  if (known(0) == 0 && known(1) == 6 && IsFloat(call.dtype()))
    return call.Give(op::Unary{kRelu6}, {call[0]});
  Builder& build = call.Enclose();
  Value* y = call[0];
  for (const int side : {0, 1}) {
    Value* bound = stated[side] != nullptr ? call.Number(0, stated[side]->f()) : call[side + 1];
    // A missing bound is the largest finite number, so it still clips an infinity. Half precision
    // is left alone, since runtimes compute it in float.
    const double largest = call.dtype() == DType::kF64 && call.opset() >= 11 ? DBL_MAX : FLT_MAX;
    if (bound == nullptr && IsFloat(call.dtype()) && !IsHalf(call.dtype()))
      bound = call.Number(0, side == 0 ? -largest : largest);
    if (bound != nullptr) y = build.Binary(side == 0 ? kMax : kMin, y, build.Reshape(bound, {}));
  }
  return call.Give(y);
}

void AddActivationRows(Rows& rows) {
  for (const auto& [name, kind] : kUnaryOps)
    rows[name] = {1, [kind](Call& call) { return call.Give(op::Unary{kind}, {call[0]}); }};
  rows["LeakyRelu"] = {1, [](Call& call) {
                         return call.Give(op::Unary{kLeakyRelu, call.Float("alpha", 0.01F)},
                                          {call[0]});
                       }};
  rows["Elu"] = {1, [](Call& call) {
                   const float alpha = call.Float("alpha", 1);
                   return alpha == 1 ? call.Give(op::Unary{kElu}, {call[0]})
                                     : call.Give(ScaledElu(call, alpha));
                 }};
  rows["Celu"] = {
      1, [](Call& call) {
        return call.Give(ScaledElu(call, call.Float("alpha", 1), call.Float("alpha", 1)));
      }};
  rows["Selu"] = {
      1, [](Call& call) {
        Value* y = ScaledElu(call, call.Float("alpha", 1.67326319F));
        return call.Give(call.build().Binary(kMul, y, call.Float("gamma", 1.05070102F)));
      }};
  rows["PRelu"] = {2, [](Call& call) {
                     Builder& build = call.Enclose();
                     return call.Give(build.Binary(
                         kAdd, build.Unary(kRelu, call[0]),
                         build.Binary(kMul, build.Binary(kMin, call[0], 0.0), call[1])));
                   }};
  rows["ThresholdedRelu"] = {
      1, [](Call& call) {
        Builder& build = call.Enclose();
        return call.Give(op::Select{}, {build.Binary(kGreater, call[0], call.Float("alpha", 1)),
                                        call[0], call.Number(0, 0)});
      }};
  rows["Shrink"] = {
      1, [](Call& call) {
        const Expr x = call.In(0);
        const float edge = call.Float("lambd", 0.5F), bias = call.Float("bias", 0);
        return call.Give((x < -edge).Choose(x + bias, (x > edge).Choose(x - bias, 0)));
      }};
  rows["Swish"] = {1, [](Call& call) { return Swish(call, 1); }};
  rows["Mish"] = {1, [](Call& call) {
                    Builder& build = call.Enclose();
                    return call.Give(build.Binary(
                        kMul, call[0], build.Unary(kTanh, build.Unary(kSoftplus, call[0]))));
                  }};
  rows["Softsign"] = {1, [](Call& call) {
                        Builder& build = call.Enclose();
                        return call.Give(build.Binary(
                            kDiv, call[0], build.Binary(kAdd, build.Unary(kAbs, call[0]), 1.0)));
                      }};
  rows["HardSigmoid"] = {1, HardSigmoid};
  rows["Gelu"] = {1, Gelu};
  rows["com.microsoft.Gelu"] = {1, Gelu};
  rows["com.microsoft.BiasGelu"] = {2, [](Call& call) { return BiasAndGelu(call, kGelu); }};
  rows["com.microsoft.FastGelu"] = {1, [](Call& call) { return BiasAndGelu(call, kGeluTanh); }};
  rows["com.microsoft.QuickGelu"] = {1, [](Call& call) { return Swish(call, 1.702F); }};
  rows["Clip"] = {1, Clip};
}

Value* Fold(Call& call, BinaryKind kind) {
  if (call.size() != 2) call.Enclose();
  Value* y = call[0];
  for (int i = 1; i < call.size(); ++i) y = call.build().Binary(kind, y, call[i]);
  return y;
}

Results Pow(Call& call) {
  const DType base = call.dtype(0), exponent = call.dtype(1);
  if (base == exponent) return call.Give(op::Binary{kPow}, {call[0], call[1]});
  Builder& build = call.Enclose();
  // Rounding the exponent could change whether it is odd, and so the result's sign.
  const std::optional<double> power = call.facts(1).KnownScalar();
  const bool fits = (!IsFloat(base) && !IsFloat(exponent)) ||
                    (IsFloat(base) && power && Tensor::Scalar(base, *power).FirstReal() == *power);
  const DType common = fits ? base : DType::kF64;
  return call.Give(build.Cast(
      build.Binary(kPow, build.Cast(call[0], common), build.Cast(call[1], common)), base));
}

Results Mod(Call& call) {
  Builder& build = call.Enclose();
  if (call.Int("fmod", 0) == 0) return call.Give(build.Binary(kFloorMod, call[0], call[1]));
  // Integer division truncates, and the lowest integer has no absolute value.
  if (!IsFloat(call.dtype())) {
    return call.Give(build.Binary(
        kSub, call[0], build.Binary(kMul, build.Binary(kDiv, call[0], call[1]), call[1])));
  }
  Value* size = build.Binary(kFloorMod, build.Unary(kAbs, call[0]), build.Unary(kAbs, call[1]));
  return call.Give(build.Binary(kMul, build.Unary(kSign, call[0]), size));
}

Results Cast(Call& call, DType to) {
  for (const char* of_small_floats : {"saturate", "round_mode"}) call.Find(of_small_floats);
  return call.Give(op::Cast{to}, {call[0]});
}

Results IsInf(Call& call) {
  const Expr x = call.In(0);
  // Nothing equals NaN.
  const auto is = [&](std::string_view attribute, double infinity) {
    return x.Equals(call.Int(attribute, 1) != 0 ? infinity : NAN);
  };
  const Expr is_positive = is("detect_positive", INFINITY);
  return call.Give(is_positive.Apply(kOr, is("detect_negative", -INFINITY)));
}

void AddBitRows(Rows& rows) {
  rows["BitwiseAnd"] = Enclosed(2, op::Binary{kBitAnd});
  rows["BitwiseOr"] = Enclosed(2, op::Binary{kBitOr});
  rows["BitwiseXor"] = Enclosed(2, op::Binary{kBitXor});
  rows["BitwiseNot"] = {
      1, [](Call& call) {
        return call.Give(call.In(0).Apply(kBitXor, call.Enclose().Index(-1).As(call.dtype())));
      }};
  rows["BitShift"] = {
      2, [](Call& call) {
        const bool is_left = call.Text("direction", "") == "LEFT";
        return call.Give(call.In(0).Apply(is_left ? kShiftLeft : kShiftRight, call.In(1)));
      }};
  rows["BitCast"] = {1, [](Call& call) {
                       return call.Give(call.In(0).Then(op::BitCast{ReadDType(call.Int("to", 0))}));
                     }};
}

void AddArithmeticRows(Rows& rows) {
  rows["IsInf"] = {1, IsInf};
  for (const auto& [name, kind] : kBinaryOps)
    rows[name] = {2, [kind](Call& call) { return call.Give(op::Binary{kind}, call.operands()); }};
  for (const auto& [name, kind] : {std::pair{"Max", kMax}, {"Min", kMin}, {"Sum", kAdd}})
    rows[name] = {Row::kAll, [kind](Call& call) { return call.Give(Fold(call, kind)); }};
  rows["Mean"] = {Row::kAll, [](Call& call) {
                    Builder& build = call.Enclose();
                    return call.Give(build.Binary(kDiv, Fold(call, kAdd), 1.0 * call.size()));
                  }};
  rows["Xor"] = {2, [](Call& call) {
                   call.Enclose();
                   return call.Give(op::Binary{kNotEqual}, {call[0], call[1]});
                 }};
  rows["IsNaN"] = {1, [](Call& call) {
                     call.Enclose();
                     return call.Give(op::Binary{kNotEqual}, {call[0], call[0]});
                   }};
  rows["Pow"] = {2, Pow};
  rows["Mod"] = {2, Mod};
  rows["Where"] = {3,
                   [](Call& call) { return call.Give(op::Select{}, {call[0], call[1], call[2]}); }};
  rows["Cast"] = {1, [](Call& call) { return Cast(call, ReadDType(call.Int("to", 0))); }};
  rows["CastLike"] = {2, [](Call& call) { return Cast(call, call.dtype(1)); }};
}

// No axes means all of them, unless the node says none. A reduction of ours cannot say that.
absl::StatusOr<Value*> Reduced(Call& call, ReduceKind kind, const std::function<Value*()>& operand,
                               bool always_keeps = false) {
  if (call.dtype() == DType::kBool && (kind == ReduceKind::kMax || kind == ReduceKind::kMin)) {
    call.Enclose();
    kind = kind == ReduceKind::kMax ? ReduceKind::kAny : ReduceKind::kAll;
  }
  const bool may_skip = call.Int("noop_with_empty_axes", 0) != 0;
  if (may_skip) call.Enclose();
  const Ints listed = call.List("axes").value_or(Ints());
  Value* axes = call[1] != nullptr ? call[1] : call.Indices(listed);
  const Dim count = call[1] != nullptr ? call.shape(1).elements() : std::ssize(listed);
  if (!count.known()) return Unsupported("the number of its axes is unknown");
  if (count == 0 && !may_skip) {
    ASSIGN_OR_RETURN(const int rank, call.Rank());
    axes = call.Indices(Iota(0, rank));
  }
  return call.Add(op::Reduce{kind, call.Int("keepdims", 1) != 0 || always_keeps},
                  {operand(), axes});
}

// The largest term is taken out, so that no exponential overflows.
Results LogSumExp(Call& call) {
  const Expr x = call.In(0);
  ASSIGN_OR_RETURN(Value * most,
                   Reduced(call, ReduceKind::kMax, [&] { return x; }, /*always_keeps=*/true));
  const Expr shift = (call.Of(most).Map(kAbs) < INFINITY).Choose(most, 0);
  ASSIGN_OR_RETURN(Value * sum,
                   Reduced(call, ReduceKind::kSum, [&] { return (x - shift).Map(kExp); }));
  return call.Give(call.Of(sum).Map(kLog) + call.ReshapeLike(shift, sum));
}

Results Hardmax(Call& call) {
  ASSIGN_OR_RETURN(const int rank, call.Rank());
  const bool flattens = call.opset() < 13;
  ASSIGN_OR_RETURN(int axis, ResolveAxis(call.Int("axis", flattens ? 1 : -1), rank));
  Expr x = call.In(0);
  if (flattens) x = call.Of(call.Flatten(x, std::exchange(axis, 1), rank));
  const Expr best = x.Then(op::ArgReduce{}, {call.Index(axis)});
  return call.Give(
      call.ReshapeLike(spelling::OneHot(best, x.Size(axis), axis).As(call.dtype()), call[0]));
}

Row Cumulative(bool multiplies) {
  return {2, [multiplies](Call& call) {
            const op::CumulativeSum op{call.Int("exclusive", 0) != 0, call.Int("reverse", 0) != 0,
                                       multiplies};
            return call.Give(call.In(0).Then(op, {call.In(1)}));
          }};
}

Row SumBetween(UnaryKind before, UnaryKind after) {
  return {1, [=](Call& call) -> Results {
            Builder& build = call.Enclose();
            ASSIGN_OR_RETURN(Value * sum, Reduced(call, ReduceKind::kSum, [&] {
                               return before == kIdentity ? call[0] : build.Unary(before, call[0]);
                             }));
            return call.Give(after == kIdentity ? sum : build.Unary(after, sum));
          }};
}

Results Softmax(Call& call, bool log) {
  const bool flattens = call.opset() < 13;
  const int64_t given = call.Int("axis", flattens ? 1 : -1);
  if (given == -1) return call.Give(op::Softmax{log}, {call[0]});
  ASSIGN_OR_RETURN(const int rank, call.Rank());
  ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, rank));
  if (axis == rank - 1) return call.Give(op::Softmax{log}, {call[0]});
  Builder& build = call.Enclose();
  if (flattens)
    return call.Give(
        call.ReshapeLike(call.Add(op::Softmax{log}, {call.Flatten(call[0], axis, rank)}), call[0]));
  Ints order = Iota(0, rank);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return call.Give(build.Transpose(call.Add(op::Softmax{log}, {build.Transpose(call[0], order)}),
                                   InversePermutation(order)));
}

Results ArgReduce(Call& call, bool smallest) {
  const bool takes_last = call.Int("select_last_index", 0) != 0;
  const int64_t axis = call.Int("axis", 0);
  const Expr x = takes_last ? call.In(0).Reverse(axis) : call.In(0);
  Expr y =
      x.Then(op::ArgReduce{.smallest = smallest, .keeps_leading_nan = true}, {call.Index(axis)});
  if (takes_last) y = x.Size(axis) - 1 - y;
  return call.Give(call.Int("keepdims", 1) != 0 ? y.ExpandDims(axis) : y);
}

void AddReductionRows(Rows& rows) {
  for (const auto& [name, kind] : kReduceOps) {
    rows[name] = {1, [kind](Call& call) -> Results {
                    ASSIGN_OR_RETURN(Value * y, Reduced(call, kind, [&] { return call[0]; }));
                    return call.Give(y);
                  }};
  }
  rows["ReduceL1"] = SumBetween(kAbs, kIdentity);
  rows["ReduceL2"] = SumBetween(kSquare, kSqrt);
  rows["ReduceSumSquare"] = SumBetween(kSquare, kIdentity);
  rows["ReduceLogSum"] = SumBetween(kIdentity, kLog);
  for (const bool other : {false, true}) {
    rows[other ? "LogSoftmax" : "Softmax"] = {1,
                                              [other](Call& call) { return Softmax(call, other); }};
    rows[other ? "ArgMin" : "ArgMax"] = {1, [other](Call& call) { return ArgReduce(call, other); }};
  }
  rows["TopK"] = {1, [](Call& call) {
                    call.Enclose();
                    call.Find("sorted");
                    return call.Give(
                        op::TopK{call.Int("axis", -1), call.Int("largest", 1) == 0},
                        {call[0], call[1] != nullptr ? call[1] : call.Index(call.Int("k", 0))});
                  }};
  rows["CumSum"] = Cumulative(/*multiplies=*/false);
  rows["CumProd"] = Cumulative(/*multiplies=*/true);
  rows["ReduceLogSumExp"] = {1, LogSumExp};
  rows["Hardmax"] = {1, Hardmax};
}

}  // namespace

void AddElementwiseRows(Rows& rows) {
  AddActivationRows(rows);
  AddArithmeticRows(rows);
  AddBitRows(rows);
  AddReductionRows(rows);
}

}  // namespace grapnel::onnx
