#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "graph/traversal.h"
#include "kernels/reference/reference.h"
#include "optimizers/specialization/specialize.h"
#include "runtime/ranks/ranks.h"

// Each rank in turn runs up to its next collective. Once all are there, they exchange.

namespace grapnel {
namespace {

class RankRun {
 public:
  static absl::StatusOr<RankRun> Of(const Graph& graph, const TensorMap& feeds) {
    RankRun run;
    run.feeds_ = &feeds;
    ASSIGN_OR_RETURN(run.graph_, Specialize(graph, ShapesOf(feeds), feeds));
    ASSIGN_OR_RETURN(run.order_, TopologicalOrder(run.graph_));
    return run;
  }

  // The collective that it then waits at, or null at its end.
  absl::StatusOr<const Node*> Advance() {
    while (next_ < order_.size()) {
      const Node& node = *order_[next_];
      if (const auto* collective = node.As<op::Collective>();
          collective && collective->needs_peers())
        return &node;
      ASSIGN_OR_RETURN(const std::vector<Tensor> results, Within(Compute(node), node.Label()));
      Finish(results);
    }
    return nullptr;
  }

  const Tensor& offered() const { return values_.at(order_[next_]->input(0)).tensor; }

  // Gives the next node its results, and lets go of what nothing else will read.
  void Finish(const std::vector<Tensor>& results) {
    const Node& node = *order_[next_++];
    for (const Value* operand : node.inputs()) {
      if (--values_.at(operand).readers == 0) values_.erase(operand);
    }
    for (int i = 0; i < node.output_count(); ++i)
      values_[node.output(i)] = {results[i], node.output(i)->uses().size()};
  }

  TensorMap outputs;

 private:
  struct Live {
    Tensor tensor;
    size_t readers = 0;
  };

  absl::StatusOr<std::vector<Tensor>> Compute(const Node& node) {
    std::vector<Tensor> operands;
    for (const Value* operand : node.inputs()) operands.push_back(values_.at(operand).tensor);
    if (const auto* constant = node.As<op::Constant>()) return std::vector{constant->value};
    if (const auto* input = node.As<op::Input>()) {
      const auto fed = feeds_->find(input->tensor);
      if (fed == feeds_->end() && operands.empty()) return Invalid("it is not fed");
      if (fed == feeds_->end()) return operands;
      if (fed->second.dtype() != input->type.dtype)
        return Invalid("it is ", input->type.ToString(), ", but is fed ",
                       fed->second.type().ToString());
      return std::vector{fed->second};
    }
    if (const auto* output = node.As<op::Output>()) {
      if (!operands.empty()) outputs[output->tensor] = operands[0];
      return operands;
    }
    return reference::Evaluate(node.op(), operands);
  }

  const TensorMap* feeds_ = nullptr;
  Graph graph_;
  std::vector<Node*> order_;
  size_t next_ = 0;
  absl::flat_hash_map<const Value*, Live> values_;
};

absl::StatusOr<Tensor> ResultOf(const Op& op, const std::vector<Tensor>& operands,
                                int64_t index = 0) {
  ASSIGN_OR_RETURN(std::vector<Tensor> results, reference::Evaluate(op, operands));
  return std::move(results[index]);
}

// What the group's member at `index` gets when the members offer these.
absl::StatusOr<Tensor> Exchanged(const op::Collective& collective, std::vector<Tensor> offered,
                                 int64_t index) {
  using enum CollectiveKind;
  const Tensor axis = Tensor::FromInts(DType::kI64, {}, {collective.axis});
  for (Tensor& tensor : offered) {
    if (tensor.type() != offered.back().type()) {
      return Invalid("its ranks offer ", tensor.type().ToString(), " and ",
                     offered.back().type().ToString());
    }
    if (collective.kind == kReduceScatter || collective.kind == kAllToAll) {
      ASSIGN_OR_RETURN(tensor, ResultOf(op::Split{collective.ranks}, {axis, tensor}, index));
    }
  }
  if (collective.kind == kAllGather || collective.kind == kAllToAll) {
    offered.push_back(axis);
    return ResultOf(op::Concat{}, offered);
  }
  if (collective.combiner == Combiner::kAdd) return ResultOf(op::AddN{}, offered);
  const op::Binary pick{collective.combiner == Combiner::kMax ? BinaryKind::kMax
                                                              : BinaryKind::kMin};
  Tensor picked = offered[0];
  for (const Tensor& tensor : offered) {
    ASSIGN_OR_RETURN(picked, ResultOf(pick, {picked, tensor}));
  }
  return picked;
}

absl::StatusOr<Tensor> ExchangedFor(int64_t rank, const std::vector<RankRun>& runs,
                                    const std::vector<const Node*>& waiting) {
  const op::Collective& own = *waiting[rank]->As<op::Collective>();
  const RankGroup group{own.over, own.ranks, own.stride};
  std::vector<Tensor> offered;
  for (int64_t i = 0; i < group.ranks; ++i) {
    const int64_t member = group.Member(rank, i);
    const op::Collective* other = member < std::ssize(runs) && waiting[member] != nullptr
                                      ? waiting[member]->As<op::Collective>()
                                      : nullptr;
    if (other == nullptr || other->kind != own.kind || other->ranks != own.ranks ||
        other->stride != own.stride || other->axis != own.axis || other->tag != own.tag)
      return Invalid("rank ", rank, " waits there for rank ", member, ", which does not come");
    offered.push_back(runs[member].offered());
  }
  return Exchanged(own, std::move(offered), group.IndexOf(rank));
}

}  // namespace

absl::StatusOr<std::vector<TensorMap>> RunRanks(const std::vector<const Graph*>& graphs,
                                                const std::vector<TensorMap>& feeds) {
  if (graphs.size() != feeds.size()) return Invalid("each rank needs a graph and its feeds");
  std::vector<RankRun> runs;
  for (size_t rank = 0; rank < graphs.size(); ++rank) {
    ASSIGN_OR_RETURN(RankRun run, Within(RankRun::Of(*graphs[rank], feeds[rank]), "rank ", rank));
    runs.push_back(std::move(run));
  }
  for (std::vector<const Node*> waiting(runs.size());;) {
    for (size_t rank = 0; rank < runs.size(); ++rank) {
      ASSIGN_OR_RETURN(waiting[rank], Within(runs[rank].Advance(), "rank ", rank));
    }
    if (std::ranges::count(waiting, nullptr) == std::ssize(waiting)) break;
    std::vector<Tensor> results(runs.size());
    for (int64_t rank = 0; rank < std::ssize(runs); ++rank) {
      if (waiting[rank] == nullptr) continue;
      ASSIGN_OR_RETURN(results[rank],
                       Within(ExchangedFor(rank, runs, waiting), waiting[rank]->Label()));
    }
    for (size_t rank = 0; rank < runs.size(); ++rank) {
      if (waiting[rank] != nullptr) runs[rank].Finish({results[rank]});
    }
  }
  std::vector<TensorMap> outputs;
  outputs.reserve(runs.size());
  for (RankRun& run : runs) outputs.push_back(std::move(run.outputs));
  return outputs;
}

}  // namespace grapnel
