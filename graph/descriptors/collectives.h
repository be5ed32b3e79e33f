#ifndef GRAPNEL_GRAPH_DESCRIPTORS_COLLECTIVES_H_
#define GRAPNEL_GRAPH_DESCRIPTORS_COLLECTIVES_H_

#include "graph/addressing/indexing.h"
#include "graph/descriptors/descriptor.h"

// Exchanges among the cards that share a model.

namespace grapnel::descriptors {

template <>
struct Descriptor<op::Collective> : Computation<op::Collective> {
  using enum CollectiveKind;
  static constexpr int64_t kMaxRanks = int64_t{1} << 24;

  bool Reduces() const { return op.kind == kAllReduce || op.kind == kReduceScatter; }

  Letters Signature() const { return Reduces() ? "N" : "T"; }
  Inferred Infer() const {
    if (op.ranks < 1 || op.ranks > kMaxRanks || op.stride < 1 || op.stride > kMaxRanks)
      return Invalid("a group cannot have ", op.ranks, " ranks that lie ", op.stride, " apart");
    if (op.combiner == Combiner::kReplace || op.combiner == Combiner::kMul)
      return Invalid("it combines by add, max or min");
    Shape shape = in[0].shape();
    if (op.kind == kAllReduce || !op.needs_peers() || !shape.ranked()) return LikeFirst(in);
    ASSIGN_OR_RETURN(const int axis, ResolveAxis(op.axis, shape.rank()));
    const Dim size = shape[axis];
    if (op.kind != kAllGather && size.known() && size.value() % op.ranks != 0) {
      return Invalid("axis ", axis, " of ", shape.ToString(), " does not divide among ", op.ranks,
                     " ranks");
    }
    if (op.kind == kAllGather) shape.at(axis) = size * op.ranks;
    if (op.kind == kReduceScatter) shape.at(axis) = ExactQuotient(size, op.ranks);
    return One(in[0].dtype(), shape);
  }
  // Each rank does its share of the group's additions.
  Operations Count(const Types&) const {
    return {.steps = Reduces() ? Per(in[0].type, op.ranks - 1) / op.ranks : 0};
  }
  // Over all ranks together each kind is a linear map, and this is its transpose. So the gradient
  // of a value that several ranks hold is the sum of what each of them finds for it.
  void Gradient(Backward& b) const {
    if (op.combiner != Combiner::kAdd) return b.Refuse("only a sum has a gradient");
    op::Collective back = op;
    if (op.kind == kAllGather) back.kind = kReduceScatter;
    if (op.kind == kReduceScatter) back.kind = kAllGather;
    if (op.kind == kSend) back.kind = kReceive;
    if (op.kind == kReceive) back.kind = kSend;
    b.Set(0, b.Dy().Then(back));
  }
};

}  // namespace grapnel::descriptors

#endif  // GRAPNEL_GRAPH_DESCRIPTORS_COLLECTIVES_H_
