#ifndef GRAPNEL_GRAPH_DESCRIPTORS_INDEXED_H_
#define GRAPNEL_GRAPH_DESCRIPTORS_INDEXED_H_

#include "graph/descriptors/movement.h"

// Ops that read or write at the points that another tensor lists.

namespace grapnel::descriptors {

// The shape of the slices of `source` that `indices` address.
inline absl::StatusOr<Shape> AddressedShape(const Shape& source, const Shape& indices,
                                            int64_t batch_dims) {
  if (!source.ranked() || !indices.ranked()) return Shape();
  if (batch_dims < 0 || batch_dims >= indices.rank())
    return Invalid("indices of ", indices.ToString(), " have too few axes");
  const Dim depth = indices.dims().back();
  if (!depth.known()) return Shape();
  bool fits = batch_dims + depth.value() <= source.rank();
  for (int axis = 0; fits && axis < batch_dims; ++axis)
    fits = !source[axis].Contradicts(indices[axis]);
  if (!fits) return Invalid("indices of ", indices.ToString(), " do not fit ", source.ToString());
  Dims dims(indices.dims().begin(), indices.dims().end() - 1);
  dims.insert(dims.end(), source.dims().begin() + batch_dims + depth.value(), source.dims().end());
  return Shape(dims);
}

template <>
struct Descriptor<op::GatherNd> : Selection<op::GatherNd> {
  Letters Signature() const { return "Ti"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const Shape shape,
                     AddressedShape(in[0].shape(), in[1].shape(), op.batch_dims));
    return One(in[0].dtype(), shape);
  }
  void Gradient(Backward& b) const {
    if (op.batch_dims != 0) return b.ThroughMovement(op);
    b.Set(0, b.ZerosLike(0).Then(op::ScatterNd{Combiner::kAdd}, {b.In(1), b.Dy()}));
  }
};

template <OneOf<op::ScatterNd, op::ScatterElements> SomeOp>
struct Descriptor<SomeOp> : Computation<SomeOp> {
  using Computation<SomeOp>::op, Computation<SomeOp>::in;

  Letters Signature() const { return op.combiner == Combiner::kReplace ? "TiT" : "NiN"; }
  Inferred Infer() const {
    Shape updates = in[1].shape();
    if constexpr (std::is_same_v<SomeOp, op::ScatterNd>) {
      ASSIGN_OR_RETURN(updates, AddressedShape(in[0].shape(), in[1].shape(), 0));
    } else {
      const op::GatherElements reading{op.axis};
      RETURN_IF_ERROR((Descriptor<op::GatherElements>{{reading, in}}.Infer().status()));
    }
    RETURN_IF_ERROR(Expect("the updates' shape", in[2].shape(), updates).status());
    return LikeFirst(in);
  }
  Operations Count(const Types&) const {
    return {.steps = Per(in[2].type, op.combiner != Combiner::kReplace)};
  }
  void Gradient(Backward& b) const {
    if (op.combiner != Combiner::kReplace && op.combiner != Combiner::kAdd)
      return b.Refuse("it has no gradient");
    b.Set(0, op.combiner == Combiner::kAdd ? b.Dy() : b.Dy().Then(op, {b.In(1), b.ZerosLike(2)}));
    if constexpr (std::is_same_v<SomeOp, op::ScatterNd>) {
      b.Set(2, b.Dy().Then(op::GatherNd{}, {b.In(1)}));
    } else {
      b.Set(2, b.Dy().Then(op::GatherElements{op.axis}, {b.In(1)}));
    }
  }
};

template <>
struct Descriptor<op::GridSample> : Computation<op::GridSample> {
  Letters Signature() const { return "Ff"; }
  Inferred Infer() const {
    const int rank = std::max(in[0].shape().rank(), in[1].shape().rank());
    if (rank < 0) return One(in[0].dtype(), Shape());
    if (rank < 3 || rank > 5) return Unsupported("an image of ", rank, " axes");
    ASSIGN_OR_RETURN(Shape shape, Expect("the image", in[0].shape(), Shape::OfRank(rank)));
    Shape grid = Shape::OfRank(rank);
    grid.at(0) = shape[0], grid.at(rank - 1) = rank - 2;
    ASSIGN_OR_RETURN(grid, Expect("the grid", in[1].shape(), grid));
    for (int axis = 2; axis < rank; ++axis) {
      if (shape[axis] == 0) return Invalid("the image ", shape.ToString(), " has no pixels");
      shape.at(axis) = grid[axis - 1];
    }
    return One(in[0].dtype(), shape);
  }
  // A product and a sum for each tap.
  Operations Count(const Types& out) const {
    const int64_t width =
        op.sampling == Sampling::kCubic ? 4 : 1 + (op.sampling == Sampling::kLinear);
    return {.steps = Per(out[0], 2 * Product(Ints(out[0].shape.rank() - 2, width)))};
  }
};

template <>
struct Descriptor<op::RoiAlign> : Computation<op::RoiAlign> {
  static constexpr int64_t kMostSamples = 1 << 10;

  Letters Signature() const { return "FFi"; }
  Inferred Infer() const {
    if (op.height < 1 || op.width < 1 || op.samples < 0 || op.samples > kMostSamples)
      return Invalid("it needs positive sizes, and at most ", kMostSamples, " samples");
    ASSIGN_OR_RETURN(const Shape image, Expect("the image", in[0].shape(), Shape::OfRank(4)));
    ASSIGN_OR_RETURN(const Shape boxes, Expect("the boxes' shape", in[1].shape(), Dims{Dim(), 4}));
    RETURN_IF_ERROR(Expect("the list of images", in[2].shape(), Shape::Vector(boxes[0])).status());
    if (image[2] == 0 || image[3] == 0)
      return Invalid("the image ", image.ToString(), " has no pixels");
    return One(in[0].dtype(), Dims{boxes[0], image[1], op.height, op.width});
  }
  // Four taps a sample. Where the boxes decide the samples, two a side are assumed.
  Operations Count(const Types& out) const {
    const int64_t samples = op.samples > 0 ? op.samples : 2;
    return {.steps = Per(out[0], 8 * samples * samples)};
  }
};

}  // namespace grapnel::descriptors

#endif  // GRAPNEL_GRAPH_DESCRIPTORS_INDEXED_H_
