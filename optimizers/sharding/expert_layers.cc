#include <algorithm>
#include <utility>

#include "base/status.h"
#include "optimizers/sharding/stage_writer.h"

// A layer of experts over ep * etp ranks, in one of two forms.
//
// Where the ranks of tp have the same tokens, as in a server, each runs its experts on all of them,
// and the results are summed. Replicas that share the experts first pool their tokens.
//
// Where each rank has tokens of its own, a copy of a token goes to the owner of each expert that it
// picks, and the result comes back, in an all-to-all each way (GShard, arXiv 2006.16668).

namespace grapnel::sharding {

void StageWriter::WriteExperts(const Node& node, Values operands, SequenceLevel level) {
  const NodeStudy& own = study_[&node];
  const auto ranks_on = [&](int label) { return RanksIn(shares_.Of(own.ExtentOf(label)).groups); };
  if (ranks_on(own.rule.experts) != layout_.ep ||
      ranks_on(own.rule.summed) != layout_.expert_tp()) {
    build_.Fail(Unsupported(node.Label(), " blocks it: its weights cannot be split that way"));
    return;
  }
  // Each rank that has a part of an expert adds this bias to its term.
  if (node.As<op::Experts>()->biases && layout_.expert_tp() > 1) {
    Value*& bias = operands[ExpertsForm::kDownBias];
    bias = build_.Of(bias) / layout_.expert_tp();
  }
  if (layout_.ep > 1 && (layout_.tp == 1 || level == kByContextAndTensor))
    return Record(*node.output(), {ExpertsOnSentTokens(node, std::move(operands)), level});
  Record(*node.output(), ExpertsOnAllTokens(node, std::move(operands), level));
}

StageWriter::Held StageWriter::ExpertsOnAllTokens(const Node& node, Values operands,
                                                  SequenceLevel level) {
  using enum ExpertsForm::Operand;
  const int64_t ranks = layout_.ep * layout_.expert_tp();
  const RankGroup alike{MeshAxis::kTensor, std::min(ranks, layout_.tp), 1},
      replicas{MeshAxis::kExpert, ranks / alike.ranks, layout_.tp};
  for (const int i : {kX, kIds, kShares})
    operands[i] = Exchange(build_.Of(operands[i]), replicas, CollectiveKind::kAllGather);
  op::Experts experts = *node.As<op::Experts>();
  if (layout_.ep > 1) {
    experts.total = node.input(kGate)->shape()[0].value();
    experts.first =
        experts.total / layout_.ep * layout_.Group(MeshAxis::kExpert).IndexOf(shares_.place());
  }
  const Node* twin = AddTwin(node, experts, operands);
  if (twin == nullptr) return {};
  return {Exchange(build_.Of(twin->output()), replicas, CollectiveKind::kReduceScatter), level,
          alike.ranks > 1 ? std::vector{alike} : std::vector<RankGroup>()};
}

// A *pair* is a token and one of its picks. The buffer that is sent has equal room for each owner,
// and a pair's *slot* in it is its place among the pairs that have the same owner. Slots that no
// pair takes hold the first pair again, and their results are not read.
Value* StageWriter::ExpertsOnSentTokens(const Node& node, Values operands) {
  using enum ExpertsForm::Operand;
  using enum CollectiveKind;
  const RankGroup owners = layout_.Group(MeshAxis::kExpert), sharers = layout_.ExpertTensorGroup();
  const Ints gate = node.input(kGate)->shape().sizes();
  const int64_t each_owns = gate[0] / owners.ranks,
                picks = node.input(kIds)->shape().dims().back().value();
  const Expr x = build_.Of(operands[kX]), shares = build_.Of(operands[kShares]);
  const Expr expert = build_.Of(operands[kIds]).Reshape({-1, 1}), owner = expert / each_owns;

  const Expr pair_count = expert.Size(0);
  const Expr room =
      options_.assumes_even_routing ? (pair_count + (owners.ranks - 1)) / owners.ranks : pair_count;
  const Expr earlier = owner.Equals(build_.Iota(owners.ranks).As(owner.dtype()))
                           .As(owner.dtype())
                           .Then(op::CumulativeSum{.exclusive = true}, {build_.Index(0)})
                           .Then(op::GatherElements{1}, {owner});
  const Expr slot = owner * room.As(owner.dtype()) + earlier;
  const Expr pair_in_slot = build_.Fill(build_.Join({room * owners.ranks}), DType::kI64, 0)
                                .Then(op::ScatterNd{}, {slot, build_.Iota(pair_count)});

  const auto send = [&](Expr rows) {
    return Exchange(Exchange(rows, owners, kAllToAll), sharers, kAllGather);
  };
  operands[kX] = send(x.Reshape({-1, gate[2]}).Gather(pair_in_slot / picks));
  operands[kIds] = send((expert - owner * each_owns).Gather(pair_in_slot));
  operands[kShares] = build_.Fill(build_.Of(operands[kIds]).Sizes(), x.dtype(), 1);
  const Node* twin = AddTwin(node, node.op(), operands);
  if (twin == nullptr) return nullptr;
  const Expr results =
      Exchange(Exchange(build_.Of(twin->output()), sharers, kReduceScatter), owners, kAllToAll);
  return (results.Gather(slot.Reshape({-1, picks})) * shares.Reshape({-1, picks, 1}))
      .Reduce(ReduceKind::kSum, {1})
      .Reshape({x.Sizes()});
}

}  // namespace grapnel::sharding
