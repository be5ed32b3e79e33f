#ifndef GRAPNEL_GRAPH_DESCRIPTORS_ELEMENTWISE_H_
#define GRAPNEL_GRAPH_DESCRIPTORS_ELEMENTWISE_H_

#include <algorithm>
#include <numbers>

#include "graph/descriptors/descriptor.h"

// Ops that compute each element from those at its own position. `graph/kinds.h` has a row for each
// function of Unary and Binary.

namespace grapnel::descriptors {

inline Dim Combine(BinaryKind kind, Dim a, Dim b) {
  using enum BinaryKind;
  const bool known = a.known() && b.known();
  if (!known && (a.value() < 0 || b.value() < 0)) return {};
  const int64_t x = a.value(), y = b.value();
  switch (kind) {
    case kAdd:
      return a + b;
    case kMul:
      return a * b;
    case kSub:
      return Difference(a, b);
    case kMax:
      return known ? std::max(x, y) : Dim::Derived("max", {a, b});
    case kMin:
      return known ? std::min(x, y) : Dim::Derived("min", {a, b});
    case kDiv:
    case kFloorDiv:
      if (!b.known() || y <= 0 || x < 0) return {};
      return known || x % y == 0 ? (known ? x / y : ExactQuotient(a, b))
                                 : Dim::Derived("floor", {a, b});
    case kFloorMod:
      return known && y > 0 ? x % y + (x % y < 0 ? y : 0) : Dim();
    default:
      return {};
  }
}

inline std::optional<Dims> CombineTracked(BinaryKind kind, const Facts& a, const Facts& b) {
  if (!a.tracked || !b.tracked || a.shape().rank() > 1 || b.shape().rank() > 1) return std::nullopt;
  const Dims &x = *a.tracked, &y = *b.tracked;
  Dims result(x.size() == 1 ? y.size() : x.size());
  for (size_t i = 0; i < result.size(); ++i)
    result[i] = Combine(kind, x[i % x.size()], y[i % y.size()]);
  return result;
}

inline std::optional<Dims> SelectTracked(const Operands& in) {
  if (!in[0].constant || !in[1].tracked || !in[2].tracked || in[0].shape() != in[1].shape() ||
      in[0].shape() != in[2].shape())
    return std::nullopt;
  const Ints flags = in[0].constant->ToInts();
  Dims chosen(flags.size());
  for (size_t i = 0; i < flags.size(); ++i) chosen[i] = (*in[flags[i] != 0 ? 1 : 2].tracked)[i];
  return chosen;
}

inline char LetterOf(ElementTypes types) {
  switch (types) {
    case ElementTypes::kReals:
      return 'F';
    case ElementTypes::kIntegers:
      return 'I';
    case ElementTypes::kNumbers:
      return 'N';
    case ElementTypes::kBooleans:
      return 'b';
    case ElementTypes::kAny:
      break;
  }
  return 'T';
}

// Null where the function is flat wherever it has a slope.
inline Value* UnaryGradient(const op::Unary& op, Expr x, Expr y, Expr dy) {
  using enum UnaryKind;
  using enum BinaryKind;
  const auto normal_density = [&](double spread) {
    return (x.Map(kSquare) * (-0.5 / spread / spread)).Map(kExp) *
           (std::numbers::inv_sqrtpi / std::numbers::sqrt2 / spread);
  };
  switch (op.kind) {
    case kIdentity:
      return dy;
    // These read the result, which the next layer keeps anyway.
    case kRelu:
      return dy.Apply(kReluGrad, y);
    case kRelu6:
      return dy.Apply(kRelu6Grad, y);
    case kElu:
      return dy.Apply(kEluGrad, y);
    case kSigmoid:
      return y.Apply(kSigmoidGrad, dy);
    case kTanh:
      return y.Apply(kTanhGrad, dy);
    case kLeakyRelu:
      return dy.Then(op::Binary{kLeakyReluGrad, op.alpha}, {x});
    case kSwish: {
      const Expr gate = x.Map(kSigmoid);
      return dy * gate * ((-gate + 1) * x + 1);
    }
    case kHardSwish:  // x relu6(x + 3) / 6
      return ((dy * x).Apply(kRelu6Grad, x + 3) + dy * (x + 3).Map(kRelu6)) / 6;
    case kGelu:  // x times the normal distribution's share below x
      return dy * ((x * (1 / std::numbers::sqrt2)).Map(kErf) * 0.5 + 0.5 + x * normal_density(1));
    case kGeluTanh: {  // x sigmoid(a x + b x^3)
      constexpr double kA = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi, kB = 0.044715 * kA;
      const Expr square = x.Map(kSquare), gate = ((square * kB + kA) * x).Map(kSigmoid);
      return dy * (gate + gate.Apply(kSigmoidGrad, (square * (3 * kB) + kA) * x));
    }
    case kSelu:
      return dy * (x > 0).Choose(1.0507009873554805, y + 1.7580993408473768);
    case kSoftplus:
      return dy * x.Map(kSigmoid);
    // A root is vertical at zero. There it is the tip of a norm or of a deviation, whose smallest
    // subgradient is 0, and an infinite slope would meet the squares' slope of 0 and give NaN.
    case kSqrt:
      return dy.Apply(kDivNoNan, y * 2);
    case kRsqrt:
      return dy * y.Map(kSquare) * y * -0.5;
    case kReciprocal:
      return -dy * y.Map(kSquare);
    case kExp:
      return dy * y;
    case kExpm1:
      return dy * (y + 1);
    case kLog:
      return dy / x;
    case kLog1p:
      return dy / (x + 1);
    case kErf:
      return dy * normal_density(1 / std::numbers::sqrt2) * 2;
    case kSin:
      return dy * x.Map(kCos);
    case kCos:
      return -dy * x.Map(kSin);
    case kTan:
      return dy * (y.Map(kSquare) + 1);
    case kAsin:
      return dy * (-x.Map(kSquare) + 1).Map(kRsqrt);
    case kAcos:
      return -dy * (-x.Map(kSquare) + 1).Map(kRsqrt);
    case kAtan:
      return dy / (x.Map(kSquare) + 1);
    case kSinh:
      return dy * x.Map(kCosh);
    case kCosh:
      return dy * x.Map(kSinh);
    case kAsinh:
      return dy * (x.Map(kSquare) + 1).Map(kRsqrt);
    case kAcosh:
      return dy * (x.Map(kSquare) - 1).Map(kRsqrt);
    case kAtanh:
      return dy / (-x.Map(kSquare) + 1);
    case kAbs:
      return dy * x.Map(kSign);
    case kNeg:
      return -dy;
    case kSquare:
      return dy * x * 2;
    case kFloor:
    case kCeil:
    case kRound:
    case kSign:
    case kNot:
      break;
  }
  return nullptr;
}

// Of a^b in a. With b below 1 it is a root, whose slope at zero is taken as 0, like a square
// root's.
inline Expr SlopeOfPower(Expr a, Expr b) {
  const Expr slope = a.Apply(BinaryKind::kPow, b - 1).Apply(BinaryKind::kMulNoNan, b);
  const Value* exponent = b;
  if (exponent->facts.KnownScalar().value_or(0) >= 1) return slope;
  return a.Equals(0).And(b < 1).Choose(0, slope);
}

// For the first operand and for the second, before they are summed over what was broadcast.
inline std::pair<Value*, Value*> BinaryGradients(BinaryKind kind, Expr a, Expr b, Expr y, Expr dy) {
  using enum BinaryKind;
  switch (kind) {
    case kAdd:
      return {dy, dy};
    case kSub:
      return {dy, -dy};
    case kMul:
      return {dy * b, dy * a};
    case kMulNoNan:
      return {dy.Apply(kMulNoNan, b), dy * a};
    case kDiv:
      return {dy / b, -(dy / b * y)};
    case kDivNoNan:
      return {dy.Apply(kDivNoNan, b), -(dy * y).Apply(kDivNoNan, b)};
    case kSquaredDifference:
      return {dy * (a - b) * 2, dy * (a - b) * -2};
    case kPow:
      return {dy * SlopeOfPower(a, b), dy * y * (a > 0).Choose(a, 1).Map(UnaryKind::kLog)};
    case kFloorMod:
      return {dy, -dy * a.Apply(kFloorDiv, b)};
    case kFloorDiv:
      return {};
    case kMax:
    case kMin: {
      // A tie goes to the first, as in TensorFlow. formats/training_form.h spells other rules.
      const Expr is_first = kind == kMax ? a >= b : a <= b;
      return {is_first.Choose(dy, 0), is_first.Choose(0, dy)};
    }
    default:
      return {a.build().Fail(Unsupported("it has no gradient")), nullptr};
  }
}

template <>
struct Descriptor<op::Unary> : Computation<op::Unary> {
  Letters Signature() const { return Letters(1, LetterOf(Properties(op.kind).takes)); }
  Inferred Infer() const { return LikeFirst(in); }
  Operations Count(const Types& out) const { return {.steps = Per(out[0], 1)}; }
  void Gradient(Backward& b) const { b.Set(0, UnaryGradient(op, b.In(0), b.Out(), b.Dy())); }
};

template <>
struct Descriptor<op::Binary> : Computation<op::Binary> {
  Letters Signature() const { return Letters(2, LetterOf(Properties(op.kind).takes)); }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const Shape shape, Broadcast(in[0].shape(), in[1].shape()));
    return One(IsPredicate(op.kind) ? DType::kBool : in[0].dtype(), shape,
               CombineTracked(op.kind, in[0], in[1]));
  }
  Operations Count(const Types& out) const { return {.steps = Per(out[0], 1)}; }
  void Gradient(Backward& b) const {
    const auto [first, second] = BinaryGradients(op.kind, b.In(0), b.In(1), b.Out(), b.Dy());
    b.SetSummed(0, first);
    b.SetSummed(1, second);
  }
};

template <>
struct Descriptor<op::AddN> : Computation<op::AddN> {
  Letters Signature() const { return Many('N'); }
  Inferred Infer() const {
    Shape shape = in[0].shape();
    for (int i = 1; i < in.size(); ++i) {
      ASSIGN_OR_RETURN(shape, Expect("an addend", in[i].shape(), shape));
    }
    return One(in[0].dtype(), shape);
  }
  Operations Count(const Types& out) const { return {.steps = Per(out[0], in.size() - 1)}; }
  void Gradient(Backward& b) const {
    for (int i = 0; i < in.size(); ++i) b.Set(i, b.Dy());
  }
};

template <>
struct Descriptor<op::BiasAdd> : Computation<op::BiasAdd> {
  Letters Signature() const { return "NN"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const Dim channels, Channels(in[0].shape(), op.layout));
    RETURN_IF_ERROR(Expect("the bias", in[1].shape(), Shape::Vector(channels)).status());
    return LikeFirst(in);
  }
  Operations Count(const Types& out) const { return {.steps = Per(out[0], 1)}; }
  void Gradient(Backward& b) const {
    b.Set(0, b.Dy());
    b.Set(1, b.Dy().Then(op::BiasGrad{op.layout}));
  }
};

template <>
struct Descriptor<op::Affine> : Computation<op::Affine> {
  Letters Signature() const { return "F"; }
  Inferred Infer() const { return LikeFirst(in); }
  // All its arithmetic is its epilogue's.
  Operations Count(const Types&) const { return {}; }
};

template <>
struct Descriptor<op::Select> : Computation<op::Select> {
  Letters Signature() const { return "bTT"; }
  Inferred Infer() const {
    const Shape& condition = in[0].shape();
    if (op.broadcasts) {
      ASSIGN_OR_RETURN(Shape shape, Broadcast(in[1].shape(), in[2].shape()));
      ASSIGN_OR_RETURN(shape, Broadcast(condition, shape));
      return One(in[1].dtype(), shape, SelectTracked(in));
    }
    ASSIGN_OR_RETURN(const Shape shape, Expect("the second choice", in[2].shape(), in[1].shape()));
    if (condition.rank() > 0 && shape.ranked()) {
      const bool picks_rows = condition.rank() == 1 && shape.rank() > 1;
      RETURN_IF_ERROR(
          Expect("the condition", condition, picks_rows ? Shape::Vector(shape[0]) : shape)
              .status());
    }
    return One(in[1].dtype(), shape);
  }
  Operations Count(const Types& out) const { return {.steps = Per(out[0], 1)}; }
  void Gradient(Backward& b) const {
    Expr condition = b.In(0);
    if (!op.broadcasts && in[0].shape().rank() == 1) condition = condition.Along(0, b.Out().Rank());
    b.SetSummed(1, condition.Choose(b.Dy(), 0));
    b.SetSummed(2, condition.Choose(0, b.Dy()));
  }
};

template <>
struct Descriptor<op::Cast> : Computation<op::Cast> {
  Letters Signature() const { return "T"; }
  Inferred Infer() const {
    if (op.to == DType::kUnknown || op.to == DType::kQI8 || IsNibble(op.to))
      return Unsupported("this cast");
    return One(op.to, in[0].shape(), in[0].tracked);
  }
  Operations Count(const Types& out) const { return {.steps = Per(out[0], 1)}; }
  void Gradient(Backward& b) const { b.Set(0, b.Dy().As(in[0].dtype())); }
};

template <>
struct Descriptor<op::BitCast> : Copy<op::BitCast> {
  Letters Signature() const { return "T"; }
  Inferred Infer() const {
    // Most bytes are not a valid bool.
    if ((!IsFloat(op.to) && !IsInteger(op.to)) || SizeOf(op.to) != SizeOf(in[0].dtype()))
      return Unsupported("this cast");
    return One(op.to, in[0].shape());
  }
};

template <>
struct Descriptor<op::Random> : Computation<op::Random> {
  Letters Signature() const { return "i"; }
  Inferred Infer() const { return One(DType::kF32, ListedShape(in[0])); }
  // A hash, and for a normal number a logarithm, a root and a cosine.
  Operations Count(const Types& out) const { return {.steps = Per(out[0], op.normal ? 4 : 1)}; }
};

template <>
struct Descriptor<op::FillLike> : ShapeQuery<op::FillLike> {
  Letters Signature() const { return "T"; }
  Inferred Infer() const { return LikeFirst(in); }
};

}  // namespace grapnel::descriptors

#endif  // GRAPNEL_GRAPH_DESCRIPTORS_ELEMENTWISE_H_
