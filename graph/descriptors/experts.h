#ifndef GRAPNEL_GRAPH_DESCRIPTORS_EXPERTS_H_
#define GRAPNEL_GRAPH_DESCRIPTORS_EXPERTS_H_

#include "graph/descriptors/descriptor.h"
#include "graph/experts.h"

// A mixture of experts: the choice of each token's experts, and their networks.

namespace grapnel::descriptors {

template <>
struct Descriptor<op::Route> : Computation<op::Route> {
  Letters Signature() const { return op.biased ? "FF" : "F"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const Dim experts, Channels(in[0].shape(), Layout::kChannelsLast));
    if (op.biased)
      RETURN_IF_ERROR(Expect("the bias", in[1].shape(), Shape::Vector(experts)).status());
    if (op.picks < 1 || op.picked_groups < 1 || op.picked_groups > op.groups)
      return Invalid("it cannot pick ", op.picks, " experts from ", op.picked_groups, " of ",
                     op.groups, " groups");
    if (experts.known() && experts.value() % op.groups != 0)
      return Invalid(experts.value(), " experts do not make ", op.groups, " equal groups");
    if (const int64_t open = experts.value() / op.groups * op.picked_groups;
        experts.known() && open < op.picks)
      return Invalid("it cannot pick ", op.picks, " of ", open, " experts");
    Shape picked = in[0].shape();
    if (picked.ranked()) picked.at(picked.rank() - 1) = op.picks;
    return std::vector<Facts>{{{in[0].dtype(), picked}}, {{DType::kI32, picked}}};
  }
  Operations Count(const Types&) const { return {.steps = Per(in[0].type, 6)}; }
  // The choice has no gradient, so this goes back only through the shares.
  void Gradient(Backward& b) const {
    const auto sum = [](Expr x) { return x.Reduce(ReduceKind::kSum, {-1}, /*keep_dims=*/true); };
    const Expr scores = op.sigmoid ? b.In(0).Map(UnaryKind::kSigmoid) : b.In(0).Then(op::Softmax{});
    Expr picked = b.Dy() * op.scale;
    if (op.normalizes) {
      picked =
          (picked - sum(b.Dy() * b.Out())) / sum(scores.Then(op::GatherElements{-1}, {b.Out(1)}));
    }
    const Expr all =
        b.ZerosLike(0).Then(op::ScatterElements{-1, Combiner::kAdd}, {b.Out(1), picked});
    b.Set(0, op.sigmoid ? scores.Apply(BinaryKind::kSigmoidGrad, all)
                        : scores * (all - sum(all * scores)));
  }
};

inline Letters SignatureOfExperts(const ExpertsForm& form) {
  return "Fi" + Letters(form.operand_count() - 2, 'F');
}

inline absl::Status CheckExperts(const ExpertsForm& form, const Operands& in) {
  using enum ExpertsForm::Operand;
  const auto expect = [&](std::string_view what, int operand, const Shape& shape) {
    return Expect(what, in[operand].shape(), shape);
  };
  Shape picks = in[kX].shape();
  ASSIGN_OR_RETURN(const Dim hidden, Channels(picks, Layout::kChannelsLast));
  if (picks.ranked()) picks.at(picks.rank() - 1) = Dim();
  ASSIGN_OR_RETURN(picks, expect("the list of experts", kIds, picks));
  RETURN_IF_ERROR(expect("the list of shares", kShares, picks).status());
  ASSIGN_OR_RETURN(const Shape gate, expect("the gate's matrix", kGate, Dims{{}, {}, hidden}));
  RETURN_IF_ERROR(expect("the up matrix", kUp, gate).status());
  RETURN_IF_ERROR(expect("the down matrix", kDown, Dims{gate[0], hidden, gate[1]}).status());
  for (int i = kGateBias; i < form.operand_count(); ++i)
    RETURN_IF_ERROR(expect("a bias", i, Dims{gate[0], i == kDownBias ? hidden : gate[1]}).status());
  if (form.first < 0 || form.total < 0 || (form.total == 0 && form.first > 0) ||
      (form.total > 0 && gate[0].known() && gate[0].value() > form.total - form.first))
    return Invalid("a layer of ", form.total, " has no ", gate[0].value(), " experts from number ",
                   form.first);
  return form.limit >= 0 ? absl::OkStatus() : Invalid("its limit cannot be ", form.limit);
}

template <>
struct Descriptor<op::Experts> : Computation<op::Experts> {
  Letters Signature() const { return SignatureOfExperts(op); }
  Inferred Infer() const {
    RETURN_IF_ERROR(CheckExperts(op, in));
    return LikeFirst(in);
  }
  Operations Count(const Types&) const {
    const ExpertsSizes sizes = ExpertsSizes::Of(op, in);
    return {sizes.macs(), SaturatingMul(sizes.rows(), 2 * (sizes.width + sizes.hidden))};
  }
  void Gradient(Backward& b) const {
    const op::ExpertsGrad grad{op, /*of_weights=*/b.WantsAnyFrom(ExpertsForm::kGate)};
    Values operands = b.operands();
    operands.push_back(b.Dy());
    b.SetEach(grad.differentiated(), grad, operands);
  }
};

template <>
struct Descriptor<op::ExpertsGrad> : Computation<op::ExpertsGrad> {
  Letters Signature() const { return SignatureOfExperts(op) + "F"; }
  Inferred Infer() const {
    RETURN_IF_ERROR(CheckExperts(op, in));
    RETURN_IF_ERROR(Expect("the gradient", in.back().shape(), in[0].shape()).status());
    std::vector<Facts> out;
    for (const int64_t operand : op.differentiated()) out.push_back({in[operand].type});
    return out;
  }
  // Each product has a gradient for its rows, and one for its weights. This is the work of a
  // framework that has kept the gates' values; the reference kernel works them out again.
  Operations Count(const Types&) const {
    const ExpertsSizes sizes = ExpertsSizes::Of(op, in);
    return {SaturatingMul(sizes.macs(), 1 + op.of_weights),
            SaturatingMul(sizes.rows(), 4 * (sizes.width + sizes.hidden))};
  }
};

}  // namespace grapnel::descriptors

#endif  // GRAPNEL_GRAPH_DESCRIPTORS_EXPERTS_H_
