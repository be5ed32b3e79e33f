#ifndef GRAPNEL_GRAPH_DESCRIPTORS_REDUCTIONS_H_
#define GRAPNEL_GRAPH_DESCRIPTORS_REDUCTIONS_H_

#include "graph/addressing/indexing.h"
#include "graph/descriptors/descriptor.h"

// Ops that combine the elements along some axes.

namespace grapnel::descriptors {

template <>
struct Descriptor<op::Reduce> : Computation<op::Reduce> {
  Letters Signature() const { return IsLogical(op.kind) ? "bi" : "Ni"; }
  Inferred Infer() const {
    const Shape& shape = in[0].shape();
    const std::optional<Ints> axes = in[1].KnownInts();
    if (!shape.ranked() || !axes) {
      return One(in[0].dtype(),
                 shape.ranked() && op.keep_dims ? Shape::OfRank(shape.rank()) : Shape());
    }
    ASSIGN_OR_RETURN(const std::vector<bool> reduced, ResolveAxes(*axes, shape.rank()));
    Dims dims;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (!reduced[axis] || op.keep_dims) dims.push_back(reduced[axis] ? 1 : shape[axis]);
    }
    const bool counts =
        op.kind == ReduceKind::kProd && in[0].tracked && shape.rank() == 1 && reduced[0];
    return One(in[0].dtype(), dims,
               counts ? std::optional(Dims{Shape(*in[0].tracked).elements()}) : std::nullopt);
  }
  Operations Count(const Types&) const { return {.steps = Per(in[0].type, 1)}; }
  void Gradient(Backward& b) const {
    const Expr x = b.In(0);
    const std::optional<Ints> axes = in[1].KnownInts();
    if (!axes) return b.Refuse("its axes are computed");
    const std::vector<bool> reduced = ResolveAxes(*axes, x.Rank()).value_or(std::vector<bool>());
    const auto kept = [&](Expr result) {
      for (int axis = 0; axis < std::ssize(reduced) && !op.keep_dims; ++axis)
        result = reduced[axis] ? result.ExpandDims(axis) : result;
      return result;
    };
    Expr dy = kept(b.Dy());
    if (op.kind == ReduceKind::kProd) {
      // An element's slope is the product of the others, which division gives unless it is zero.
      const Expr is_zero = x.Equals(0), nonzero = is_zero.Choose(1, x),
                 flags = is_zero.As(x.dtype());
      const Expr other_zeros = flags.Reduce(ReduceKind::kSum, *axes, true) - flags;
      return b.Set(
          0, (other_zeros > 0).Choose(0, dy * nonzero.Reduce(op.kind, *axes, true) / nonzero));
    }
    if (op.kind == ReduceKind::kMax || op.kind == ReduceKind::kMin) {
      const Expr winners = x.Equals(kept(b.Out())).As(x.dtype());
      return b.Set(0, winners * (dy / winners.Reduce(ReduceKind::kSum, *axes, true)));
    }
    for (int axis = 0; axis < std::ssize(reduced) && op.kind == ReduceKind::kMean; ++axis)
      dy = reduced[axis] ? dy / x.Size(axis).As(x.dtype()) : dy;
    b.Set(0, dy.BroadcastTo(x.Sizes()));
  }
};

template <>
struct Descriptor<op::BiasGrad> : Computation<op::BiasGrad> {
  Letters Signature() const { return "F"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const Dim channels, Channels(in[0].shape(), op.layout));
    return One(in[0].dtype(), Shape::Vector(channels));
  }
  Operations Count(const Types&) const { return {.steps = Per(in[0].type, 1)}; }
};

template <>
struct Descriptor<op::ArgReduce> : Computation<op::ArgReduce> {
  Letters Signature() const { return "Ni"; }
  Inferred Infer() const {
    if (!IsIndex(op.to)) return Unsupported("this index type");
    ASSIGN_OR_RETURN(const std::optional<int64_t> index, OneIndex("the axis", in[1]));
    const Shape& shape = in[0].shape();
    if (!shape.ranked() || !index) return One(op.to, Shape());
    ASSIGN_OR_RETURN(const int axis, ResolveAxis(*index, shape.rank()));
    if (shape[axis] == 0) return Invalid("axis ", axis, " of ", shape.ToString(), " is empty");
    Dims dims = shape.dims();
    dims.erase(dims.begin() + axis);
    return One(op.to, dims);
  }
  Operations Count(const Types&) const { return {.steps = Per(in[0].type, 1)}; }
};

template <>
struct Descriptor<op::TopK> : Computation<op::TopK> {
  Letters Signature() const { return "Ni"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const std::optional<int64_t> count, OneIndex("k", in[1]));
    Shape shape = in[0].shape();
    if (shape.ranked()) {
      ASSIGN_OR_RETURN(const int axis, ResolveAxis(op.axis, shape.rank()));
      if (count && shape[axis].known() && *count > shape[axis].value())
        return Invalid("an axis of ", shape[axis].value(), " has no top ", *count);
      shape.at(axis) = count ? Dim(*count) : Dim();
    }
    return std::vector<Facts>{{{in[0].dtype(), shape}}, {{DType::kI64, shape}}};
  }
  Operations Count(const Types&) const { return {.steps = Per(in[0].type, 1)}; }
  void Gradient(Backward& b) const {
    b.Set(0, b.ZerosLike(0).Then(op::ScatterElements{op.axis, Combiner::kAdd}, {b.Out(1), b.Dy()}));
  }
};

template <>
struct Descriptor<op::CumulativeSum> : Computation<op::CumulativeSum> {
  Letters Signature() const { return "Ni"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const std::optional<int64_t> axis, OneIndex("the axis", in[1]));
    if (axis && in[0].shape().ranked())
      RETURN_IF_ERROR(ResolveAxis(*axis, in[0].shape().rank()).status());
    return LikeFirst(in);
  }
  Operations Count(const Types&) const { return {.steps = Per(in[0].type, 1)}; }
  void Gradient(Backward& b) const {
    if (op.multiplies) return b.Refuse("it has no gradient");
    b.Set(0, b.Dy().Then(op::CumulativeSum{op.exclusive, !op.reverse}, {b.In(1)}));
  }
};

template <>
struct Descriptor<op::Softmax> : Computation<op::Softmax> {
  Letters Signature() const { return "F"; }
  Inferred Infer() const {
    RETURN_IF_ERROR(Channels(in[0].shape(), Layout::kChannelsLast).status());
    return LikeFirst(in);
  }
  // Maximum, subtraction, exponential, sum and division.
  Operations Count(const Types& out) const { return {.steps = Per(out[0], 5)}; }
  void Gradient(Backward& b) const {
    const Expr y = b.Out(), dy = b.Dy();
    const auto row_sums = [](Expr x) { return x.Reduce(ReduceKind::kSum, {-1}, true); };
    if (op.log) return b.Set(0, dy - y.Map(UnaryKind::kExp) * row_sums(dy));
    // A row that a mask has made NaN gives zeros, if nothing flows back to it.
    b.Set(0, y.Apply(BinaryKind::kMulNoNan, dy - row_sums(y.Apply(BinaryKind::kMulNoNan, dy))));
  }
};

template <>
struct Descriptor<op::CrossEntropy> : Computation<op::CrossEntropy> {
  Letters Signature() const { return op.sparse ? "Fi" : "FF"; }
  Inferred Infer() const {
    Shape logits = in[0].shape();
    if (!op.sparse) {
      ASSIGN_OR_RETURN(logits, Broadcast(logits, in[1].shape()));
    }
    ASSIGN_OR_RETURN(logits, Expect("the logits' shape", logits, Shape::OfRank(2)));
    const Shape rows = Shape::Vector(logits[0]);
    if (op.sparse) RETURN_IF_ERROR(Expect("the labels' shape", in[1].shape(), rows).status());
    return std::vector<Facts>{{{in[0].dtype(), rows}}, {{in[0].dtype(), logits}}};
  }
  // A softmax, a logarithm, a product and the gradient.
  Operations Count(const Types& out) const { return {.steps = Per(out[1], 8)}; }
  void Gradient(Backward& b) const {
    if (b.HasDy(1)) return b.Refuse("its second output has no gradient");
    const Expr dy = b.Dy().ExpandDims(1);
    b.SetSummed(0, b.Out(1) * dy);
    if (!op.sparse) b.SetSummed(1, -b.In(0).Then(op::Softmax{.log = true}) * dy);
  }
};

}  // namespace grapnel::descriptors

#endif  // GRAPNEL_GRAPH_DESCRIPTORS_REDUCTIONS_H_
