#ifndef GRAPNEL_GRAPH_DESCRIPTORS_LISTS_H_
#define GRAPNEL_GRAPH_DESCRIPTORS_LISTS_H_

#include "base/enum_names.h"
#include "graph/addressing/indexing.h"
#include "graph/descriptors/descriptor.h"

// Lists of tensors. A list's type says what all of its tensors have in common.

namespace grapnel::descriptors {

template <>
struct Descriptor<op::List> : Copy<op::List> {
  using enum ListKind;

  // The others only hand tensors on.
  Access Reads() const {
    return op.kind == kSplit || op.kind == kStack || op.kind == kConcat ? Access::kAll
                                                                        : Access::kNone;
  }

  Letters Signature() const {
    switch (op.kind) {
      case kReserve:
        return "i";
      case kOf:
        return Many('T');
      case kUnstack:
        return "T";
      case kSplit:
        return "Ti";
      case kGet:
      case kErase:
        return "li";
      case kSet:
        return "lia";
      case kInsert:
        return in.size() > 2 ? "lai" : "la";
      case kStack:
        return in.size() > 1 ? "li" : "l";
      case kLength:
      case kConcat:
        break;
    }
    return "l";
  }

  Inferred Infer() const {
    const Type& first = in[0].type;
    const Dim length = first.list_length.value_or(Dim());
    switch (op.kind) {
      case kReserve:
        return ListOf({}, Number(0));
      case kOf: {
        Type common = first;
        for (int i = 1; i < in.size(); ++i) common = Common(common, in[i].type);
        return ListOf(common, in.size());
      }
      case kUnstack:
        if (!first.shape.ranked()) return ListOf(first, Dim());
        if (first.shape.rank() == 0) return Invalid("a scalar has no rows");
        return ListOf({first.dtype, Dims(first.shape.dims().begin() + 1, first.shape.dims().end())},
                      first.shape[0]);
      case kSplit: {
        const Dims sizes = in[1].Elements().value_or(Dims());
        const bool is_even = !sizes.empty() && std::ranges::count(sizes, sizes[0]) == sizes.size();
        ASSIGN_OR_RETURN(const Shape part, WithSize(is_even ? sizes[0] : Dim()));
        return ListOf({first.dtype, part}, in[1].shape().elements());
      }
      case kGet:
        return One(first.dtype, first.shape);
      case kSet:
        return Holding(in[2].type, op.grows ? Dim() : length);
      case kInsert:
        return Holding(in[1].type, length + 1);
      case kErase:
        return ListOf(first, length.known() ? length + -1 : Dim());
      case kLength:
        return One(DType::kI64, Shape::Scalar(), Dims{length});
      case kStack: {
        if (!first.shape.ranked()) return One(first.dtype, Shape());
        Dims dims = first.shape.dims();
        dims.insert(dims.begin(), in.size() > 1 ? Refine(length, Number(1)) : length);
        return One(first.dtype, dims);
      }
      case kConcat:
        break;
    }
    ASSIGN_OR_RETURN(Shape joined, WithSize(Dim()));
    if (joined.ranked()) {
      const int axis = *ResolveAxis(op.axis, joined.rank());
      if (first.shape[axis].known()) joined.at(axis) = first.shape[axis] * length;
    }
    return One(first.dtype, joined);
  }

  static Inferred ListOf(Type element, Dim length) {
    element.list_length = length;
    return std::vector<Facts>{{element}};
  }

  Inferred Holding(Type added, Dim length) const {
    if (added.is_list()) return Unsupported("a list of lists");
    const DType held = in[0].dtype();
    if (held != DType::kUnknown && added.dtype != DType::kUnknown && held != added.dtype)
      return Invalid("a list of ", NameOf(held), " cannot hold ", added.ToString());
    added.list_length = length;
    return ListOf(Common(in[0].type, added), length);
  }

  Dim Number(int operand) const {
    const Dims elements = in[operand].Elements().value_or(Dims());
    return elements.size() == 1 ? elements[0] : Dim();
  }

  absl::StatusOr<Shape> WithSize(Dim size) const {
    Shape shape = in[0].shape();
    if (!shape.ranked()) return shape;
    ASSIGN_OR_RETURN(const int axis, ResolveAxis(op.axis, shape.rank()));
    shape.at(axis) = size;
    return shape;
  }
};

}  // namespace grapnel::descriptors

#endif  // GRAPNEL_GRAPH_DESCRIPTORS_LISTS_H_
