#ifndef GRAPNEL_GRAPH_DESCRIPTORS_SHAPE_ARITHMETIC_H_
#define GRAPNEL_GRAPH_DESCRIPTORS_SHAPE_ARITHMETIC_H_

#include <algorithm>
#include <cmath>

#include "absl/numeric/int128.h"
#include "graph/addressing/indexing.h"
#include "graph/descriptors/descriptor.h"

// Ops that compute on shapes. Their rules track every element, so they double as their kernels.

namespace grapnel::descriptors {

inline Facts IndexVector(DType dtype, Dims elements) {
  const Shape shape = Shape::Vector(std::ssize(elements));
  return {{dtype, shape}, std::move(elements)};
}

inline std::optional<int64_t> KnownInteger(const Facts& facts) {
  const std::optional<Ints> values = facts.constant ? facts.constant->ToInts() : facts.KnownInts();
  return values ? std::optional(values->front()) : std::nullopt;
}

// How many steps lie between a range's bounds, which is negative if they lead away from its limit.
// Empty if an operand is not known.
inline std::optional<double> StepsOfRange(const op::Range& range, const Operands& in) {
  if (IsFloat(in[0].dtype())) {
    const auto start = in[0].KnownScalar(), limit = in[1].KnownScalar(), step = in[2].KnownScalar();
    if (!start || !limit || !step) return std::nullopt;
    if (in[0].dtype() != DType::kF32) return (*limit - *start) / *step;
    // 0 to 0.3 by 0.1 in f32 has three elements if the quotient is a float, and four in double.
    const auto distance = static_cast<float>(*limit - *start);
    return range.counts_in_double ? distance / *step : distance / static_cast<float>(*step);
  }
  const auto start = KnownInteger(in[0]), limit = KnownInteger(in[1]), step = KnownInteger(in[2]);
  if (!start || !limit || !step) return std::nullopt;
  if (*step == 0) return NAN;
  // A double cannot tell large integers apart, so the division comes first.
  const absl::int128 distance = absl::int128(*limit) - *start;
  const bool leads_away = distance != 0 && (distance < 0) != (*step < 0);
  return leads_away ? -1 : static_cast<double>(distance / *step + (distance % *step != 0 ? 1 : 0));
}

// The length of a range that counts up by ones between sizes, as from `past` to `past + tokens`.
inline Dim LengthBetweenSizes(const Operands& in) {
  if (!in[0].tracked || !in[1].tracked || in[2].tracked != Dims{1}) return {};
  const Dim length = Difference(in[1].tracked->front(), in[0].tracked->front());
  return length.value() >= 0 ? length : Dim();
}

template <>
struct Descriptor<op::ShapeOf> : ShapeQuery<op::ShapeOf> {
  Letters Signature() const { return Many('a'); }
  Inferred Infer() const {
    if (!IsIndex(op.to)) return Unsupported("this index type");
    std::vector<Facts> out;
    for (int i = 0; i < in.size(); ++i) {
      const Shape& shape = in[i].shape();
      out.push_back(shape.ranked() ? IndexVector(op.to, shape.dims())
                                   : Facts{{op.to, Shape::OfRank(1)}});
    }
    return out;
  }
};

template <>
struct Descriptor<op::SizeOf> : ShapeQuery<op::SizeOf> {
  Letters Signature() const { return "a"; }
  Inferred Infer() const {
    if (!IsIndex(op.to)) return Unsupported("this index type");
    return One(op.to, Shape::Scalar(), Dims{in[0].shape().elements()});
  }
};

template <>
struct Descriptor<op::RankOf> : ShapeQuery<op::RankOf> {
  Letters Signature() const { return "a"; }
  Inferred Infer() const {
    return One(DType::kI32, Shape::Scalar(),
               Dims{in[0].shape().ranked() ? in[0].shape().rank() : Dim()});
  }
};

template <>
struct Descriptor<op::Range> : Computation<op::Range> {
  Letters Signature() const { return "NNN"; }
  Inferred Infer() const {
    for (int i = 0; i < 3; ++i) RETURN_IF_ERROR(OneIndex("each bound", in[i]).status());
    const std::optional<double> steps = StepsOfRange(op, in);
    if (!steps) return One(in[0].dtype(), Shape::Vector(LengthBetweenSizes(in)));
    if (!std::isfinite(*steps)) return Invalid("no range has a zero step or an infinite bound");
    if (*steps < 0 && !op.may_be_empty) return Invalid("no range steps away from its limit");
    if (*steps > kMaxElements) return Invalid("it is past the limit of 2^48 elements");
    const auto count = static_cast<int64_t>(std::ceil(std::max(*steps, 0.0)));
    if (!IsIndex(in[0].dtype()) || count > kMaxTrackedElements) {
      return One(in[0].dtype(), Shape::Vector(count));
    }
    Dims elements;
    for (int64_t i = 0; i < count; ++i)
      elements.push_back(i == 0 ? *KnownInteger(in[0]) : elements.back() + *KnownInteger(in[2]));
    return std::vector{IndexVector(in[0].dtype(), elements)};
  }
  Operations Count(const Types& out) const { return {.steps = Per(out[0], 1)}; }
};

template <>
struct Descriptor<op::BroadcastAxes> : Copy<op::BroadcastAxes> {
  Letters Signature() const { return "ii"; }
  Inferred Infer() const {
    const DType dtype = in[0].dtype();
    const Shape a = ListedShape(in[0]), b = ListedShape(in[1]);
    if (a == b) return std::vector(2, IndexVector(dtype, {}));
    if (!a.is_static() || !b.is_static()) return std::vector(2, Facts{{dtype, Shape::OfRank(1)}});
    ASSIGN_OR_RETURN(const Shape both, Broadcast(a, b));
    RETURN_IF_ERROR(both.Validate());
    std::vector<Facts> out;
    for (const Shape* shape : {&a, &b}) {
      const int missing = both.rank() - shape->rank();
      Dims axes;
      for (int axis = 0; axis < both.rank(); ++axis) {
        if (axis < missing || (*shape)[axis - missing] == 1) axes.emplace_back(axis);
      }
      out.push_back(IndexVector(dtype, axes));
    }
    return out;
  }
};

template <>
struct Descriptor<op::ConcatOffsets> : Copy<op::ConcatOffsets> {
  Letters Signature() const { return "i" + Many('i', 1); }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const std::optional<int64_t> index, OneIndex("the axis", in[0]));
    std::vector<Facts> out;
    Dim offset = 0;
    for (int i = 1; i < in.size(); ++i) {
      const Shape part = ListedShape(in[i]);
      if (!index || !part.ranked())
        return std::vector(in.size() - 1, Facts{{in[1].dtype(), Shape::OfRank(1)}});
      RETURN_IF_ERROR(part.Validate());
      ASSIGN_OR_RETURN(const int axis, ResolveAxis(*index, part.rank()));
      Dims origin(part.rank(), 0);
      origin[axis] = std::exchange(offset, offset + part[axis]);
      out.push_back(IndexVector(in[1].dtype(), origin));
    }
    return out;
  }
};

template <>
struct Descriptor<op::InvertPermutation> : Copy<op::InvertPermutation> {
  Letters Signature() const { return "i"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const Shape shape, Expect("the permutation", in[0].shape(), Shape::OfRank(1)));
    const std::optional<Ints> permutation = in[0].KnownInts();
    if (!permutation) return One(in[0].dtype(), shape);
    Ints sorted = *permutation;
    std::ranges::sort(sorted);
    for (size_t i = 0; i < sorted.size(); ++i) {
      if (sorted[i] != i) return Invalid("the permutation lacks ", i);
    }
    return One(in[0].dtype(), shape, Shape(InversePermutation(*permutation)).dims());
  }
};

}  // namespace grapnel::descriptors

#endif  // GRAPNEL_GRAPH_DESCRIPTORS_SHAPE_ARITHMETIC_H_
