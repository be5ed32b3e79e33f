#ifndef GRAPNEL_GRAPH_DESCRIPTORS_MOVEMENT_H_
#define GRAPNEL_GRAPH_DESCRIPTORS_MOVEMENT_H_

#include <algorithm>
#include <cmath>

#include "graph/addressing/indexing.h"
#include "graph/descriptors/descriptor.h"

// Ops that join, gather, pad or resample.

namespace grapnel::descriptors {

// The tracked elements of the first `count` operands, end to end.
inline std::optional<Dims> JoinTracked(const Operands& in, int count) {
  Dims joined;
  for (int i = 0; i < count; ++i) {
    if (!in[i].tracked) return std::nullopt;
    joined.insert(joined.end(), in[i].tracked->begin(), in[i].tracked->end());
  }
  return joined;
}

// Before and after each of `rank` axes.
inline absl::StatusOr<Dims> Margins(std::string_view what, const Facts& facts, int64_t rank) {
  RETURN_IF_ERROR(Expect(what, facts.shape(), Ints{rank, 2}).status());
  Dims margins = facts.Elements().value_or(Dims(2 * rank));
  for (Dim margin : margins) {
    if (margin.value() < 0 || margin.value() > kMaxElements) {
      return Invalid(what, " holds ", margin.value());
    }
  }
  return margins;
}

inline Inferred ShuffleWithBatch(const Operands& in, bool to_batch) {
  Shape shape = in[0].shape();
  const std::optional<Ints> block = in[1].KnownInts();
  if (!shape.ranked() || !block)
    return One(in[0].dtype(), shape.ranked() ? Shape::OfRank(shape.rank()) : shape);
  if (block->size() >= shape.rank())
    return Invalid("the block has too many axes for ", shape.ToString());
  ASSIGN_OR_RETURN(
      const Dims margins,
      Margins(to_batch ? "the list of paddings" : "the list of crops", in[2], block->size()));
  const auto divide = [&](Dim size, int64_t factor) -> absl::StatusOr<Dim> {
    if (!size.known() || size.value() % factor == 0) return ExactQuotient(size, factor);
    return Invalid("a size of ", size.value(), " is no multiple of the block's ", factor);
  };
  for (size_t i = 0; i < block->size(); ++i) {
    const int64_t factor = (*block)[i];
    if (factor < 1) return Invalid("the block has a size of ", factor);
    const Dim margin = margins[2 * i] + margins[2 * i + 1];
    if (to_batch) {
      shape.at(0) = shape[0] * factor;
      ASSIGN_OR_RETURN(shape.at(i + 1), divide(shape[i + 1] + margin, factor));
    } else {
      ASSIGN_OR_RETURN(shape.at(0), divide(shape[0], factor));
      shape.at(i + 1) = margin.known() ? shape[i + 1] * factor + -margin.value() : Dim();
    }
  }
  return One(in[0].dtype(), shape);
}

template <>
struct Descriptor<op::Concat> : Copy<op::Concat> {
  Letters Signature() const { return Many('T', 1) + "i"; }
  Inferred Infer() const {
    const int parts = in.size() - 1;
    ASSIGN_OR_RETURN(const std::optional<int64_t> index, OneIndex("the axis", in.back()));
    int rank = -1;
    for (int i = 0; i < parts; ++i) rank = std::max(rank, in[i].shape().rank());
    if (!index || rank < 0) return One(in[0].dtype(), rank < 0 ? Shape() : Shape::OfRank(rank));
    ASSIGN_OR_RETURN(const int axis, ResolveAxis(*index, rank));
    Shape shape = Shape::OfRank(rank);
    Dim total = 0;
    for (int i = 0; i < parts; ++i) {
      shape.at(axis) = Dim();
      ASSIGN_OR_RETURN(shape, Expect("a part", in[i].shape(), shape));
      total = total + shape[axis];
    }
    shape.at(axis) = total;
    return One(in[0].dtype(), shape, axis == 0 ? JoinTracked(in, parts) : std::nullopt);
  }
  void Gradient(Backward& b) const {
    const int parts = in.size() - 1;
    const std::optional<Ints> axis = in.back().KnownInts();
    if (!axis) return b.Refuse("its axis is computed");
    std::vector<Expr::Operand> sizes;
    sizes.reserve(parts);
    for (int i = 0; i < parts; ++i) sizes.emplace_back(b.In(i).Size(axis->front()));
    b.SetEach(Iota(0, parts), op::Split{parts, true}, {b.Dy(), b.build().Join(sizes), b.In(parts)});
  }
};

template <>
struct Descriptor<op::Pack> : Copy<op::Pack> {
  Letters Signature() const { return Many('T'); }
  Inferred Infer() const {
    Shape shape;
    for (int i = 0; i < in.size(); ++i) {
      ASSIGN_OR_RETURN(shape, Expect("a part", in[i].shape(), shape));
    }
    if (!shape.ranked()) return One(in[0].dtype(), shape);
    ASSIGN_OR_RETURN(const int axis, ResolveAxis(op.axis, shape.rank() + 1));
    Dims dims = shape.dims();
    dims.insert(dims.begin() + axis, in.size());
    if (axis != 0 || shape.rank() > 0) {
      return One(in[0].dtype(), dims, axis == 0 ? JoinTracked(in, in.size()) : std::nullopt);
    }
    // A list of sizes is worth tracking even when some come from data.
    Dims elements;
    for (int i = 0; i < in.size(); ++i)
      elements.push_back(in[i].tracked ? in[i].tracked->front() : Dim());
    return One(in[0].dtype(), dims, elements);
  }
  void Gradient(Backward& b) const {
    b.SetEach(Iota(0, in.size()), op::Unpack{op.axis, in.size()}, {b.Dy()});
  }
};

template <>
struct Descriptor<op::Gather> : Selection<op::Gather> {
  Letters Signature() const { return "Tii"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const std::optional<int64_t> index, OneIndex("the axis", in[2]));
    const Shape &source = in[0].shape(), &indices = in[1].shape();
    if (op.batch_dims < 0) return Unsupported("negative batch_dims");
    if (!index || !source.ranked() || !indices.ranked()) return One(in[0].dtype(), Shape());
    // With batch dimensions, axis 0 stands for the first axis after them.
    ASSIGN_OR_RETURN(const int axis,
                     ResolveAxis(*index == 0 ? op.batch_dims : *index, source.rank()));
    if (op.batch_dims > std::min(axis, indices.rank())) return Invalid("batch_dims is too large");
    for (int i = 0; i < op.batch_dims; ++i) {
      if (source[i].Contradicts(indices[i])) return Invalid("batch axis ", i, " differs in size");
    }
    Dims dims(source.dims().begin(), source.dims().begin() + axis);
    dims.insert(dims.end(), indices.dims().begin() + op.batch_dims, indices.dims().end());
    dims.insert(dims.end(), source.dims().begin() + axis + 1, source.dims().end());
    if (!in[0].tracked || !in[1].tracked || source.rank() != 1) return One(in[0].dtype(), dims);
    Dims elements;
    for (Dim at : *in[1].tracked) {
      if (op.wraps && at.known() && at.value() < 0) at = at + source[0];
      const bool inside = at.known() && at.value() >= 0 && at.value() < source[0].value();
      elements.push_back(inside ? (*in[0].tracked)[at.value()] : Dim());
    }
    return One(in[0].dtype(), dims, elements);
  }
  void Gradient(Backward& b) const {
    const std::optional<Ints> listed = in[2].KnownInts();
    if (!listed || op.batch_dims != 0) return b.ThroughMovement(op);
    // With the gathered axis first, each index adds one row.
    const Expr x = b.In(0), indices = b.In(1);
    const int axis = ResolveAxis(listed->front(), x.Rank()).value_or(0);
    Ints order = Iota(0, b.Dy().Rank());
    if (!b.build().status().ok()) return;
    std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + indices.Rank());
    const Expr zeros = b.build().Fill(x.MoveAxis(axis, 0).Sizes(), x.dtype(), 0);
    b.Set(
        0,
        zeros.Then(op::ScatterNd{Combiner::kAdd}, {indices.ExpandDims(-1), b.Dy().Transpose(order)})
            .MoveAxis(0, axis));
  }
};

template <>
struct Descriptor<op::GatherElements> : Selection<op::GatherElements> {
  Letters Signature() const { return "Ti"; }
  Inferred Infer() const {
    const Shape &source = in[0].shape(), &indices = in[1].shape();
    if (source.ranked() && indices.ranked()) {
      ASSIGN_OR_RETURN(const int along, ResolveAxis(op.axis, source.rank()));
      bool fits = indices.rank() == source.rank();
      for (int axis = 0; fits && axis < source.rank(); ++axis) {
        fits = axis == along || !source[axis].known() || !indices[axis].known() ||
               indices[axis].value() <= source[axis].value();
      }
      if (!fits)
        return Invalid("indices of ", indices.ToString(), " do not fit ", source.ToString());
    }
    return One(in[0].dtype(), indices);
  }
  void Gradient(Backward& b) const {
    b.Set(0, b.ZerosLike(0).Then(op::ScatterElements{op.axis, Combiner::kAdd}, {b.In(1), b.Dy()}));
  }
};

template <>
struct Descriptor<op::Stitch> : Copy<op::Stitch> {
  Letters Signature() const {
    return Letters(std::max(in.size() / 2, 1), 'i') + Letters(std::max(in.size() / 2, 1), 'T');
  }
  Inferred Infer() const {
    const int pairs = in.size() / 2;
    Shape row;
    Dim rows = 0;
    for (int i = 0; i < pairs; ++i) {
      const Shape &indices = in[i].shape(), &data = in[pairs + i].shape();
      if (indices.ranked() && data.ranked()) {
        const auto split = data.dims().begin() + std::min(indices.rank(), data.rank());
        RETURN_IF_ERROR(
            Expect("the data's leading shape", Dims(data.dims().begin(), split), indices).status());
        ASSIGN_OR_RETURN(row, Expect("a row", Dims(split, data.dims().end()), row));
      }
      const std::optional<Ints> targets = in[i].KnownInts();
      if (!targets) rows = Dim();
      for (int64_t target : targets.value_or(Ints())) {
        if (target < 0 || target > kMaxElements) return Invalid("an index is ", target);
        if (rows.known()) rows = std::max(rows.value(), target + 1);
      }
    }
    if (!row.ranked()) return One(in[pairs].dtype(), row);
    Dims dims = row.dims();
    dims.insert(dims.begin(), rows);
    if (row.rank() > 0 || !rows.known() || rows.value() > kMaxTrackedElements) {
      return One(in[pairs].dtype(), dims);
    }
    Dims elements(rows.value());
    for (int i = 0; i < pairs; ++i) {
      const Ints targets = *in[i].KnownInts();
      const std::optional<Dims>& data = in[pairs + i].tracked;
      for (size_t j = 0; j < targets.size(); ++j) elements[targets[j]] = data ? (*data)[j] : Dim();
    }
    return One(in[pairs].dtype(), dims, elements);
  }
};

template <>
struct Descriptor<op::Pad> : Copy<op::Pad> {
  Letters Signature() const {
    return in.size() > 2 && op.mode == PadMode::kConstant ? "TiT" : "Ti";
  }
  Inferred Infer() const {
    if (in.size() == 3) RETURN_IF_ERROR(OneIndex("the value", in[2]).status());
    Shape shape = in[0].shape();
    if (!shape.ranked()) {
      const Dim rank = in[1].shape().rank() == 2 ? in[1].shape()[0] : Dim();
      if (!rank.known() || rank.value() > kMaxRank) return One(in[0].dtype(), shape);
      shape = Shape::OfRank(rank.value());
    }
    ASSIGN_OR_RETURN(const Dims pads, Margins("the list of paddings", in[1], shape.rank()));
    for (int64_t axis = 0; axis < shape.rank(); ++axis) {
      for (Dim margin : {pads[2 * axis], pads[2 * axis + 1]}) {
        const bool mirrors = op.mode != PadMode::kConstant && shape[axis].known() && margin.known();
        if (mirrors && margin != 0 &&
            margin.value() > shape[axis].value() - (op.mode == PadMode::kReflect)) {
          return Invalid("cannot mirror ", margin.value(), " elements of ", shape[axis].value());
        }
      }
      shape.at(axis) = shape[axis] + (pads[2 * axis] + pads[2 * axis + 1]);
    }
    return One(in[0].dtype(), shape);
  }
  void Gradient(Backward& b) const {
    if (b.WantsAnyFrom(2)) return b.Refuse("its padding value has no gradient");
    if (op.mode != PadMode::kConstant) return b.ThroughMovement(op);
    b.Set(0, b.Dy().Then(op::Slice{}, {b.In(1).Gather(0, 1).As(DType::kI64), b.In(0).Sizes()}));
  }
};

template <>
struct Descriptor<op::SpaceToBatch> : Copy<op::SpaceToBatch> {
  Letters Signature() const { return "Tii"; }
  Inferred Infer() const { return ShuffleWithBatch(in, /*to_batch=*/true); }
  void Gradient(Backward& b) const { b.ThroughMovement(op); }
};

template <>
struct Descriptor<op::BatchToSpace> : Copy<op::BatchToSpace> {
  Letters Signature() const { return "Tii"; }
  Inferred Infer() const { return ShuffleWithBatch(in, /*to_batch=*/false); }
  void Gradient(Backward& b) const { b.ThroughMovement(op); }
};

template <>
struct Descriptor<op::Resize> : Computation<op::Resize> {
  Letters Signature() const { return "Ni"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(Shape shape, Expect("the image", in[0].shape(), Shape::OfRank(4)));
    ASSIGN_OR_RETURN(const Shape size,
                     Expect("the new size", ListedShape(in[1]), Shape::OfRank(2)));
    if (shape[1] == 0 || shape[2] == 0)
      return Invalid("the image ", shape.ToString(), " has no pixels");
    shape.at(1) = size[0];
    shape.at(2) = size[1];
    return One(op.bilinear ? DType::kF32 : in[0].dtype(), shape);
  }
  // Three interpolations of three steps.
  Operations Count(const Types& out) const { return {.steps = Per(out[0], op.bilinear ? 9 : 0)}; }
  // It is linear along each axis, and resizing an identity matrix gives that map.
  void Gradient(Backward& b) const {
    Expr dx = b.Dy();
    for (const int axis : {1, 2}) {
      const Expr size = b.In(0).Size(axis),
                 column = b.IdentityMatrix(size).Reshape({1, size, 1, size});
      const Expr map =
          column.Then(op, {b.build().Join({b.Out().Size(axis), 1})}).Reshape({-1, size});
      dx = dx.MoveAxis(axis, -1).MatMul(map).MoveAxis(-1, axis);
    }
    b.Set(0, dx);
  }
};

template <>
struct Descriptor<op::Interpolate> : Computation<op::Interpolate> {
  Letters Signature() const { return "Fa"; }
  Inferred Infer() const {
    Shape shape = in[0].shape();
    if (!IsIndex(in[1].dtype()) && in[1].dtype() != DType::kF32) return Unsupported("these scales");
    if (!shape.ranked()) return One(in[0].dtype(), shape);
    RETURN_IF_ERROR(
        Expect("the list of sizes or scales", in[1].shape(), Shape::Vector(shape.rank())).status());
    if (IsIndex(in[1].dtype())) {
      const Shape sized = Refine(ListedShape(in[1]), Shape::OfRank(shape.rank()));
      if (shape.elements() == 0 && sized.elements().Contradicts(0))
        return Unsupported("an empty image has nothing to sample");
      return One(in[0].dtype(), sized);
    }
    if (!in[1].constant) return One(in[0].dtype(), Shape::OfRank(shape.rank()));
    const std::vector<double> scales = in[1].constant->ToReals();
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const auto scale = static_cast<float>(scales[axis]);
      const float size = scale * static_cast<float>(shape[axis].value());
      if (!(scale > 0 && size < kMaxElements)) return Invalid("a scale is ", scale);
      if (scale == std::floor(scale)) {
        shape.at(axis) = shape[axis] * static_cast<int64_t>(scale);
      } else {
        shape.at(axis) = shape[axis].known() ? static_cast<int64_t>(size) : Dim();
      }
    }
    return One(in[0].dtype(), shape);
  }
  // Two passes, of a product and a sum for each tap.
  Operations Count(const Types& out) const {
    const int taps = op.sampling == Sampling::kCubic ? 4 : 2;
    return {.steps = Per(out[0], op.sampling == Sampling::kNearest ? 0 : 2 * 2 * taps)};
  }
  // It is linear along each axis, and resampling an identity matrix gives that map.
  void Gradient(Backward& b) const {
    const Expr x = b.In(0), listed = b.In(1);
    const bool lists_scales = IsFloat(listed.dtype());
    if (lists_scales && !in[1].constant) return b.Refuse("its scales are computed");
    Expr dx = b.Dy();
    for (int axis = 0; axis < x.Rank(); ++axis) {
      const double scale = lists_scales ? in[1].constant->ToReals()[axis] : 0;
      if (lists_scales ? scale == 1 : x.shape()[axis] == b.Out().shape()[axis]) continue;
      const Expr size = x.Size(axis);
      Value* target =
          lists_scales
              ? b.build().Constant("scales", Tensor::FromReals(listed.dtype(), {2}, {scale, 1}))
              : b.build().Join({listed.Gather(axis), size});
      dx = dx.MoveAxis(axis, -1)
               .MatMul(b.IdentityMatrix(size).Then(op, {target}))
               .MoveAxis(-1, axis);
    }
    b.Set(0, dx);
  }
};

}  // namespace grapnel::descriptors

#endif  // GRAPNEL_GRAPH_DESCRIPTORS_MOVEMENT_H_
