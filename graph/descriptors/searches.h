#ifndef GRAPNEL_GRAPH_DESCRIPTORS_SEARCHES_H_
#define GRAPNEL_GRAPH_DESCRIPTORS_SEARCHES_H_

#include <bit>

#include "graph/descriptors/descriptor.h"

// Ops that give as many results as they find. Each states the most that it can.

namespace grapnel::descriptors {

// The comparisons of a sort, for each of `count` items.
inline int64_t SortDepth(Dim count) { return std::bit_width(static_cast<uint64_t>(count.value())); }

template <>
struct Descriptor<op::NonZero> : Computation<op::NonZero> {
  Letters Signature() const { return "T"; }
  Inferred Infer() const {
    const Shape& shape = in[0].shape();
    return One(DType::kI64, Dims{shape.ranked() ? std::max(shape.rank(), 1) : Dim(),
                                 op.at_bound ? shape.elements() : Dim()});
  }
  Operations Count(const Types&) const { return {.steps = Per(in[0].type, 1)}; }
};

template <>
struct Descriptor<op::UniqueRows> : Computation<op::UniqueRows> {
  Letters Signature() const { return "T"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const Shape shape, Expect("its operand", in[0].shape(), Shape::OfRank(2)));
    const Facts found{{DType::kI64, Shape::Vector(op.at_bound ? shape[0] : Dim())}};
    return std::vector<Facts>{found, {{DType::kI64, Shape::Vector(shape[0])}}, found};
  }
  Operations Count(const Types&) const {
    return {.steps = Per(in[0].type, SortDepth(in[0].shape()[0]))};
  }
};

template <>
struct Descriptor<op::NonMaxSuppression> : Computation<op::NonMaxSuppression> {
  Letters Signature() const { return in.size() > 4 ? "FFiff" : "FFif"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const Shape boxes,
                     Expect("the boxes' shape", in[0].shape(), Dims{Dim(), Dim(), 4}));
    ASSIGN_OR_RETURN(const Shape scores,
                     Expect("the scores' shape", in[1].shape(), Dims{boxes[0], Dim(), boxes[1]}));
    for (int i = 3; i < in.size(); ++i) RETURN_IF_ERROR(OneIndex("a threshold", in[i]).status());
    ASSIGN_OR_RETURN(const std::optional<int64_t> most, OneIndex("the most boxes", in[2]));
    Dim each = scores[2];
    if (most && each.known()) each = std::clamp<int64_t>(*most, 0, each.value());
    return One(DType::kI64, Dims{op.at_bound ? scores[0] * scores[1] * each : Dim(), 3});
  }
  // A sort, and three steps for each pair of boxes that are kept, since most are apart on one axis.
  Operations Count(const Types& out) const {
    const Shape& scores = in[1].shape();
    const int64_t kept = out[0].shape[0].value(),
                  each = kept / std::max<int64_t>((scores[0] * scores[1]).value(), 1);
    return {.steps = SaturatingAdd(Per(in[1].type, SortDepth(scores[2])),
                                   SaturatingMul(kept, 3 * each / 2))};
  }
};

}  // namespace grapnel::descriptors

#endif  // GRAPNEL_GRAPH_DESCRIPTORS_SEARCHES_H_
