#ifndef GRAPNEL_GRAPH_DESCRIPTORS_QUANTIZATION_H_
#define GRAPNEL_GRAPH_DESCRIPTORS_QUANTIZATION_H_

#include "graph/descriptors/descriptor.h"

// Between reals and small integers.

namespace grapnel::descriptors {

inline absl::Status CheckGranularity(const Granularity& granularity, const Operands& in) {
  if (granularity.block < 0) return Invalid("a block cannot have ", granularity.block, " elements");
  const Shape& whole = in[0].shape();
  for (const int i : {1, 2}) {
    if (!whole.ranked() || !in[i].shape().elements().Contradicts(1)) continue;
    ASSIGN_OR_RETURN(const int axis, ResolveAxis(granularity.axis, whole.rank()));
    Shape expected = granularity.block > 0 ? whole : Shape::Vector(whole[axis]);
    if (granularity.block > 0)
      expected.at(axis) =
          whole[axis].known() ? CeilDiv(whole[axis].value(), granularity.block) : Dim();
    RETURN_IF_ERROR(
        Expect(i == 1 ? "the scale" : "the zero point", in[i].shape(), expected).status());
  }
  return absl::OkStatus();
}

template <>
struct Descriptor<op::Quantize> : Computation<op::Quantize> {
  Letters Signature() const { return "FFa"; }
  Inferred Infer() const {
    const DType to = in[2].dtype();
    if (in[0].dtype() != DType::kF32 || !(IsNibble(to) || (IsInteger(to) && SizeOf(to) <= 2)))
      return Unsupported("this element type");
    RETURN_IF_ERROR(CheckGranularity(op.granularity, in));
    return One(to, in[0].shape());
  }
  Operations Count(const Types& out) const { return {.steps = Per(out[0], 3)}; }
};

template <>
struct Descriptor<op::Dequantize> : Computation<op::Dequantize> {
  Letters Signature() const { return "TfT"; }
  Inferred Infer() const {
    if (!IsInteger(in[0].dtype()) && !IsNibble(in[0].dtype()))
      return Unsupported("this element type");
    RETURN_IF_ERROR(CheckGranularity(op.granularity, in));
    return One(in[1].dtype(), in[0].shape());
  }
  Operations Count(const Types& out) const { return {.steps = Per(out[0], 2)}; }
};

}  // namespace grapnel::descriptors

#endif  // GRAPNEL_GRAPH_DESCRIPTORS_QUANTIZATION_H_
