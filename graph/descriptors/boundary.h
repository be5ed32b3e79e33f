#ifndef GRAPNEL_GRAPH_DESCRIPTORS_BOUNDARY_H_
#define GRAPNEL_GRAPH_DESCRIPTORS_BOUNDARY_H_

#include "graph/composite.h"
#include "graph/custom_op.h"
#include "graph/descriptors/descriptor.h"
#include "graph/op_traits.h"
#include "graph/standard_bodies.h"

// The graph's boundary, and ops that hold other ops.

namespace grapnel::descriptors {

template <>
struct Descriptor<op::Input> : Marker<op::Input> {
  Letters Signature() const { return in.size() > 0 ? "a" : ""; }
  Inferred Infer() const {
    if (in.size() == 1) {
      if (in[0].dtype() != op.type.dtype) return Invalid("its default has another type");
      RETURN_IF_ERROR(Expect("its default", in[0].shape(), op.type.shape).status());
    }
    Type type = op.type;
    const std::vector<std::string> names = SizeNames(op);
    for (int axis = 0; axis < type.shape.rank(); ++axis)
      type.shape.at(axis) = Refine(type.shape[axis], Dim::Named(names[axis], axis));
    return std::vector<Facts>{{type}};
  }
};

template <>
struct Descriptor<op::Output> : Marker<op::Output> {
  Letters Signature() const { return in.size() > 0 ? "a" : ""; }
  Inferred Infer() const { return std::vector<Facts>(); }
};

template <>
struct Descriptor<op::Constant> : Marker<op::Constant> {
  Letters Signature() const { return ""; }
  Inferred Infer() const { return std::vector{Facts::Of(op.value)}; }
};

template <>
struct Descriptor<op::NoOp> : Marker<op::NoOp> {
  Letters Signature() const { return ""; }
  Inferred Infer() const { return std::vector<Facts>(); }
};

template <>
struct Descriptor<op::Identity> : View<op::Identity> {
  Letters Signature() const { return Many('a'); }
  Inferred Infer() const {
    std::vector<Facts> out;
    out.reserve(in.size());
    for (int i = 0; i < in.size(); ++i) out.push_back(in[i]);
    return out;
  }
  void Gradient(Backward& b) const {
    if (op.stops_gradient) return b.Set(1, b.Dy());  // See WithGradientOf().
    for (int i = 0; i < in.size(); ++i) {
      if (b.HasDy(i)) b.Set(i, b.Dy(i));
    }
  }
};

template <>
struct Descriptor<op::Opaque> : Computation<op::Opaque> {
  Letters Signature() const { return Letters(in.size(), 'a'); }
  Inferred Infer() const {
    std::vector<Facts> out;
    if (!op.custom) return out;
    for (int i = 0; i < in.size(); ++i) {
      if (in[i].dtype() == DType::kUnknown || !in[i].shape().ranked()) return out;
    }
    ASSIGN_OR_RETURN(const std::vector<Type> types, op.custom->infer(op, in));
    for (const Type& type : types) out.push_back({type});
    return out;
  }
  // Only a custom op can tell, and it does so through its estimate.
  Operations Count(const Types&) const { return {}; }
};

// InferAgain() in nesting.h and the estimator look into the bodies, which needs the node.
template <OneOf<op::Call, op::If, op::While> SomeOp>
struct Descriptor<SomeOp> : Computation<SomeOp> {
  Letters Signature() const { return Letters(this->in.size(), 'a'); }
  Inferred Infer() const {
    const size_t count = this->op.bodies.size();
    if (count == 0 || (count > 1 && std::is_same_v<SomeOp, op::Call>))
      return Invalid("it has ", count, " bodies");
    return std::vector<Facts>();
  }
  Operations Count(const Types&) const { return {}; }
};

// Whether a norm's operands are those that NormGrad stands for.
inline bool IsOverRows(const Operands& in) {
  using enum NormBody::Operand;
  return in.size() == kOperandCount && in[kAxes].KnownInts() == Ints{-1} &&
         in[kEpsilon].KnownScalar() && in[kScale].shape().rank() == 1 &&
         in[kScale].shape() == in[kBias].shape();
}

template <>
struct Descriptor<op::Composite> : Computation<op::Composite> {
  Letters Signature() const { return Many('a'); }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const std::vector<Facts> values, InferComposite(op, in));
    return std::vector{values.back()};
  }
  Operations Count(const Types&) const {
    Operations total;
    // Sizes that were assumed may not fit each other.
    const absl::StatusOr<std::vector<Facts>> values = InferComposite(op, in);
    for (size_t i = 0; values.ok() && i < op.steps->size(); ++i) {
      const CompositeStep& step = (*op.steps)[i];
      // The steps before it widen all the experts' weights, and most of those are never read.
      if (Holds<op::Experts>(step.op)) total = {};
      const std::vector<Facts> operands = OperandsOf(step, *values);
      const Operations more =
          CountOperations(step.op, Operands(operands), {(*values)[in.size() + i].type});
      total = {SaturatingAdd(total.macs, more.macs), SaturatingAdd(total.steps, more.steps)};
    }
    return total;
  }
  void Gradient(Backward& b) const {
    if (const std::optional<NormBody> norm = NormBody::Of(op); norm && IsOverRows(in)) {
      using enum NormBody::Operand;
      const op::NormGrad grad{norm->centers, static_cast<float>(*in[kEpsilon].KnownScalar())};
      return b.SetEach({kX, kScale, kBias}, grad, {b.Dy(), b.In(kX), b.In(kScale)});
    }
    const std::optional<AttentionBody> attention = AttentionBody::Of(op);
    if (!attention || !attention->is_basic() || b.WantsAnyFrom(AttentionBody::kScale))
      return b.ThroughSteps(op);
    Values operands = b.operands();
    operands.push_back(b.Dy());
    b.SetEach({AttentionBody::kQ, AttentionBody::kK, AttentionBody::kV},
              op::AttentionGrad{op.steps}, operands);
  }
};

}  // namespace grapnel::descriptors

#endif  // GRAPNEL_GRAPH_DESCRIPTORS_BOUNDARY_H_
