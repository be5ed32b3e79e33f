#ifndef GRAPNEL_GRAPH_DESCRIPTORS_TRAINING_H_
#define GRAPNEL_GRAPH_DESCRIPTORS_TRAINING_H_

#include "graph/descriptors/boundary.h"
#include "graph/descriptors/network.h"

// The ops that only a derived training step has.

namespace grapnel::descriptors {

template <>
struct Descriptor<op::NormGrad> : Computation<op::NormGrad> {
  Letters Signature() const { return "FFF"; }
  Inferred Infer() const {
    RETURN_IF_ERROR(CheckGradient(in[0].shape(), in[1].shape()));
    ASSIGN_OR_RETURN(const Dim columns, Channels(in[1].shape(), Layout::kChannelsLast));
    ASSIGN_OR_RETURN(const Shape row, Expect("the scale", in[2].shape(), Shape::Vector(columns)));
    return std::vector<Facts>{{in[1].type}, {{in[2].dtype(), row}}, {{in[2].dtype(), row}}};
  }
  Operations Count(const Types& out) const { return {.steps = Per(out[0], op.centers ? 15 : 12)}; }
};

template <>
struct Descriptor<op::AttentionGrad> : Computation<op::AttentionGrad> {
  Letters Signature() const { return Many('a', 1) + "f"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const std::vector<Facts> values, Forward());
    RETURN_IF_ERROR(CheckGradient(in.back().shape(), values.back().shape()));
    return std::vector<Facts>{{in[0].type}, {in[1].type}, {in[2].type}};
  }
  // The scores' product is made again and has two gradients, and the values' only has two.
  Operations Count(const Types&) const {
    Operations total;
    const absl::StatusOr<std::vector<Facts>> values = Forward();
    int64_t products = 3;
    for (size_t i = 0; values.ok() && i < op.steps->size(); ++i) {
      const CompositeStep& step = (*op.steps)[i];
      const std::vector<Facts> operands = OperandsOf(step, *values);
      const Operations more =
          CountOperations(step.op, Operands(operands), {(*values)[in.size() - 1 + i].type});
      total = {SaturatingAdd(total.macs, SaturatingMul(more.macs, products)),
               SaturatingAdd(total.steps, SaturatingMul(more.steps, 2))};
      if (Holds<op::MatMul>(step.op)) products = 2;
    }
    return total;
  }

  Inferred Forward() const {
    const op::Composite forward{CompositeKind::kAttention, op.steps};
    const std::optional<AttentionBody> body = op.steps ? AttentionBody::Of(forward) : std::nullopt;
    if (!body || !body->is_basic() || body->operand_count() != in.size() - 1)
      return Invalid("its steps are not attention's");
    Operands operands;
    for (int i = 0; i + 1 < in.size(); ++i) operands.push_back(in[i]);
    return InferComposite(forward, operands);
  }
};

template <>
struct Descriptor<op::Update> : Computation<op::Update> {
  Letters Signature() const {
    return Letters(3 + op.states() + (op.rule == UpdateRule::kAdam), 'F');
  }
  Inferred Infer() const {
    for (int i = 1; i < in.size(); ++i) {
      const bool is_number = i == op::Update::kRate || i == op::Update::kStep;
      RETURN_IF_ERROR(Expect(absl::StrCat("operand ", i), in[i].shape(),
                             is_number ? Shape::Scalar() : in[0].shape())
                          .status());
    }
    return std::vector(1 + op.states(), Facts{in[0].type});
  }
  Operations Count(const Types& out) const {
    return {.steps = Per(out[0], op.rule == UpdateRule::kAdam ? 13 : 2 + 2 * op.states())};
  }
};

}  // namespace grapnel::descriptors

#endif  // GRAPNEL_GRAPH_DESCRIPTORS_TRAINING_H_
