#ifndef GRAPNEL_GRAPH_DESCRIPTORS_ELEMENTWISE_H_
#define GRAPNEL_GRAPH_DESCRIPTORS_ELEMENTWISE_H_

#include <algorithm>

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
      return known && y != -kSaturated - 1 ? a + -y : Dim();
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

template <>
struct Descriptor<op::Unary> : Computation<op::Unary> {
  Letters Signature() const { return Letters(1, LetterOf(Properties(op.kind).takes)); }
  Inferred Infer() const { return LikeFirst(in); }
  Operations Count(const Types& out) const { return {.steps = Per(out[0], 1)}; }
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
};

template <>
struct Descriptor<op::Cast> : Computation<op::Cast> {
  Letters Signature() const { return "T"; }
  Inferred Infer() const {
    if (op.to == DType::kUnknown || op.to == DType::kQI8) return Unsupported("this cast");
    return One(op.to, in[0].shape(), in[0].tracked);
  }
  Operations Count(const Types& out) const { return {.steps = Per(out[0], 1)}; }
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
