#ifndef GRAPNEL_GRAPH_DESCRIPTORS_RESHAPING_H_
#define GRAPNEL_GRAPH_DESCRIPTORS_RESHAPING_H_

#include <algorithm>

#include "graph/addressing/indexing.h"
#include "graph/descriptors/descriptor.h"

// Ops whose outputs rearrange one operand.

namespace grapnel::descriptors {

inline absl::Status CheckCount(int64_t count) {
  if (count >= 0 && count <= kMaxOutputs) return absl::OkStatus();
  return Invalid("the number of parts must lie between 0 and ", kMaxOutputs, ", not ", count);
}

inline absl::StatusOr<Dims> SplitSizes(const op::Split& split, const Operands& in, Dim total) {
  if (!split.sized) {
    if (total.known() && total.value() % split.count != 0) {
      return Invalid("an axis of ", total.value(), " does not split into ", split.count);
    }
    return Dims(split.count, ExactQuotient(total, split.count));
  }
  RETURN_IF_ERROR(Expect("the list of sizes", in[1].shape(), Shape::Vector(split.count)).status());
  Dims sizes = in[1].Elements().value_or(Dims(split.count));
  const auto rest = std::ranges::find(sizes, Dim(-1));
  if (rest != sizes.end()) *rest = 0;
  Dim sum = 0;
  for (Dim size : sizes) {
    if (size.value() < 0) return Invalid("a part has a negative size");
    sum = sum + size;
  }
  if (rest != sizes.end()) *rest = sum.known() ? total + -sum.value() : Dim();
  if (rest == sizes.end() && sum.Contradicts(total)) {
    return Invalid("the parts add up to ", sum.value(), ", but the axis has ", total.value());
  }
  return sizes;
}

inline Inferred Viewed(const Operands& in, Shape shape) {
  return One(in[0].dtype(), std::move(shape), in[0].tracked);
}

template <>
struct Descriptor<op::Reshape> : View<op::Reshape> {
  Letters Signature() const { return "Ti"; }
  Inferred Infer() const {
    Shape shape = ListedShape(in[1]);
    for (int axis = 0; op.zero_copies && axis < shape.rank(); ++axis) {
      if (shape[axis] != 0) continue;
      if (in[0].shape().ranked() && axis >= in[0].shape().rank())
        return Invalid(in[0].shape().ToString(), " has no axis ", axis, " to copy");
      shape.at(axis) = in[0].shape()[axis];
    }
    const auto free = std::ranges::find(shape.dims(), Dim(-1)) - shape.dims().begin();
    const Dim total = in[0].shape().elements();
    if (free < shape.rank()) {
      shape.at(free) = 1;
      RETURN_IF_ERROR(shape.Validate());
      Dim others = shape.elements();
      Dim kept = total;
      if (others == 0 && in[0].shape().is_static()) {
        // Zeros on both sides cancel, so that an empty batch reshapes like any other.
        const auto nonzero = [](const Shape& sizes) {
          Dim product = 1;
          for (Dim size : sizes.dims()) product = product * (size == 0 ? 1 : size);
          return product;
        };
        others = nonzero(shape);
        kept = nonzero(in[0].shape());
      }
      if (kept.known() && others.known() && others != 0 && kept.value() % others.value() != 0) {
        return Invalid("cannot reshape ", in[0].shape().ToString(), " to ",
                       ListedShape(in[1]).ToString());
      }
      shape.at(free) = ExactQuotient(kept, others);
    }
    RETURN_IF_ERROR(shape.Validate());
    if (shape.elements().Contradicts(total)) {
      return Invalid("cannot reshape ", in[0].shape().ToString(), " to ", shape.ToString());
    }
    return Viewed(in, shape);
  }
  void Gradient(Backward& b) const { b.Set(0, b.Dy().Reshape({b.In(0).Sizes()})); }
};

template <>
struct Descriptor<op::Squeeze> : View<op::Squeeze> {
  Letters Signature() const { return "T"; }
  Inferred Infer() const {
    const Shape& shape = in[0].shape();
    if (!shape.ranked() || (op.axes.empty() && !shape.is_static())) return Viewed(in, Shape());
    ASSIGN_OR_RETURN(const std::vector<bool> listed, ResolveAxes(op.axes, shape.rank()));
    Dims dims;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (listed[axis] && shape[axis].Contradicts(1)) {
        return Invalid("axis ", axis, " of ", shape.ToString(), " is not 1");
      }
      if (op.axes.empty() ? shape[axis] != 1 : !listed[axis]) dims.push_back(shape[axis]);
    }
    return Viewed(in, dims);
  }
  void Gradient(Backward& b) const { b.Set(0, b.Dy().Reshape({b.In(0).Sizes()})); }
};

template <>
struct Descriptor<op::ExpandDims> : View<op::ExpandDims> {
  Letters Signature() const { return "Ti"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const std::optional<int64_t> index, OneIndex("the axis", in[1]));
    if (!index || !in[0].shape().ranked()) return Viewed(in, Shape());
    Dims dims = in[0].shape().dims();
    ASSIGN_OR_RETURN(const int axis, ResolveAxis(*index, dims.size() + 1));
    dims.insert(dims.begin() + axis, 1);
    return Viewed(in, dims);
  }
  void Gradient(Backward& b) const { b.Set(0, b.Dy().Reshape({b.In(0).Sizes()})); }
};

template <>
struct Descriptor<op::Transpose> : Copy<op::Transpose> {
  Letters Signature() const { return "Ti"; }
  Inferred Infer() const {
    const Shape& shape = in[0].shape();
    const std::optional<Ints> permutation = in[1].KnownInts();
    if (!permutation)
      return One(in[0].dtype(), shape.ranked() ? Shape::OfRank(shape.rank()) : Shape());
    const int rank = shape.ranked() ? shape.rank() : std::ssize(*permutation);
    ASSIGN_OR_RETURN(const std::vector<bool> seen, ResolveAxes(*permutation, rank));
    if (permutation->size() != rank || std::ranges::count(seen, true) != rank) {
      return Invalid("the permutation does not list each of ", rank, " axes once");
    }
    Dims dims;
    for (int64_t axis : *permutation) dims.push_back(shape[*ResolveAxis(axis, rank)]);
    return One(in[0].dtype(), dims);
  }
  void Gradient(Backward& b) const {
    std::optional<Ints> order = in[1].KnownInts();
    if (!order) return b.ThroughMovement(op);
    for (int64_t& axis : *order) axis = *ResolveAxis(axis, std::ssize(*order));
    b.Set(0, b.Dy().Transpose(InversePermutation(*order)));
  }
};

template <>
struct Descriptor<op::Unpack> : Copy<op::Unpack> {
  Letters Signature() const { return "T"; }
  Inferred Infer() const {
    RETURN_IF_ERROR(CheckCount(op.count));
    Facts part{{in[0].dtype(), Shape()}};
    if (in[0].shape().ranked()) {
      Dims dims = in[0].shape().dims();
      ASSIGN_OR_RETURN(const int axis, ResolveAxis(op.axis, dims.size()));
      if (dims[axis].Contradicts(op.count)) {
        return Invalid("axis ", axis, " of ", in[0].shape().ToString(), " is not ", op.count);
      }
      dims.erase(dims.begin() + axis);
      part.type.shape = dims;
    }
    return std::vector(op.count, part);
  }
  void Gradient(Backward& b) const { b.Set(0, b.build().Add(op::Pack{op.axis}, b.AllDy())); }
};

template <>
struct Descriptor<op::Split> : Copy<op::Split> {
  Letters Signature() const { return op.sized ? "Tii" : "iT"; }
  Inferred Infer() const {
    RETURN_IF_ERROR(CheckCount(op.count));
    if (op.count == 0) return Invalid("it splits into no parts");
    const Facts& source = in[op.sized ? 0 : 1];
    ASSIGN_OR_RETURN(const std::optional<int64_t> index,
                     OneIndex("the axis", in[op.sized ? 2 : 0]));
    if (!index || !source.shape().ranked())
      return std::vector(op.count, Facts{{source.dtype(), Shape()}});
    ASSIGN_OR_RETURN(const int axis, ResolveAxis(*index, source.shape().rank()));
    ASSIGN_OR_RETURN(const Dims sizes, SplitSizes(op, in, source.shape()[axis]));
    std::vector<Facts> out(op.count, Facts{source.type});
    for (int64_t i = 0; i < op.count; ++i) out[i].type.shape.at(axis) = sizes[i];
    return out;
  }
  void Gradient(Backward& b) const {
    Values parts = b.AllDy();
    parts.push_back(b.In(op.sized ? 2 : 0));
    b.Set(op.sized ? 0 : 1, b.build().Add(op::Concat{}, parts));
  }
};

template <>
struct Descriptor<op::Slice> : Selection<op::Slice> {
  Letters Signature() const { return "Tii"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const SliceRanges ranges, ResolveSlice(op, in));
    return One(in[0].dtype(), ranges.output);
  }
  void Gradient(Backward& b) const { b.ThroughSlice(op); }
};

template <>
struct Descriptor<op::StridedSlice> : Selection<op::StridedSlice> {
  Letters Signature() const { return "Tiii"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const SliceRanges ranges, ResolveSlice(op, in));
    return One(in[0].dtype(), ranges.output);
  }
  void Gradient(Backward& b) const { b.ThroughSlice(op); }
};

template <>
struct Descriptor<op::Tile> : Copy<op::Tile> {
  Letters Signature() const { return "Ti"; }
  Inferred Infer() const {
    Shape shape = ListedShape(in[1]);
    RETURN_IF_ERROR(shape.Validate());
    if (shape.ranked()) {
      RETURN_IF_ERROR(
          Expect("the tiled shape", in[0].shape(), Shape::OfRank(shape.rank())).status());
    }
    for (int axis = 0; axis < shape.rank(); ++axis)
      shape.at(axis) = shape[axis] * in[0].shape()[axis];
    return One(in[0].dtype(), shape);
  }
  void Gradient(Backward& b) const { b.ThroughMovement(op); }
};

template <>
struct Descriptor<op::BroadcastTo> : Copy<op::BroadcastTo> {
  Letters Signature() const { return "Ti"; }
  Inferred Infer() const {
    const Shape shape = ListedShape(in[1]);
    ASSIGN_OR_RETURN(const Shape both, Broadcast(in[0].shape(), shape));
    if (op.mutual) return One(in[0].dtype(), both);
    if (both.Contradicts(shape)) {
      return Invalid("cannot broadcast ", in[0].shape().ToString(), " to ", shape.ToString());
    }
    return One(in[0].dtype(), shape);
  }
  void Gradient(Backward& b) const { b.SetSummed(0, b.Dy()); }
};

template <>
struct Descriptor<op::Fill> : Copy<op::Fill> {
  Letters Signature() const { return "iT"; }
  Inferred Infer() const {
    RETURN_IF_ERROR(OneIndex("the value", in[1]).status());
    return One(in[1].dtype(), ListedShape(in[0]));
  }
  void Gradient(Backward& b) const { b.SetSummed(1, b.Dy()); }
};

template <>
struct Descriptor<op::DepthToSpace> : Copy<op::DepthToSpace> {
  Letters Signature() const { return "T"; }
  Inferred Infer() const {
    const int64_t block = op.block;
    if (block < 1 || block >= 1 << 24) return Invalid("block_size cannot be ", block);
    ASSIGN_OR_RETURN(Shape shape, Expect("the image", in[0].shape(), Shape::OfRank(4)));
    for (int axis = 1; axis < 4; ++axis) {
      const int64_t factor = axis == 3 ? block * block : block;
      const bool grows = op.inverse == (axis == 3);
      if (!grows && shape[axis].known() && shape[axis].value() % factor != 0) {
        return Invalid("axis ", axis, " of ", in[0].shape().ToString(), " is no multiple of ",
                       factor);
      }
      shape.at(axis) = grows ? shape[axis] * factor : ExactQuotient(shape[axis], factor);
    }
    return One(in[0].dtype(), shape);
  }
  void Gradient(Backward& b) const {
    b.Set(0, b.Dy().Then(op::DepthToSpace{op.block, !op.inverse}));
  }
};

}  // namespace grapnel::descriptors

#endif  // GRAPNEL_GRAPH_DESCRIPTORS_RESHAPING_H_
