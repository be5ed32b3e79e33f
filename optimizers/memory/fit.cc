#include "optimizers/memory/fit.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/memory.h"
#include "base/status.h"
#include "graph/op_traits.h"
#include "graph/step.h"
#include "graph/traversal.h"
#include "optimizers/memory/eviction.h"
#include "plan/memory/schedule.h"

namespace grapnel {
namespace {

class MemoryFitter {
 public:
  MemoryFitter(const Graph& graph, const Estimator& estimator, const GraphCost& cost)
      : graph_(graph), estimator_(estimator), cost_(cost) {
    for (const auto& [node, node_cost] : cost.nodes) {
      if (!IsView(node->op())) AddStep(*node, node_cost.time_us);
    }
    for (const Node* output : graph.NodesOf<op::Output>()) {
      for (const int buffer : BuffersOf(output->inputs()))
        program_.buffers[buffer].is_result = true;
    }
  }

  int64_t arena_bytes() const { return cost_.plan.arena_bytes - cost_.plan.updated_bytes; }
  int64_t fixed_bytes() const { return cost_.peak_bytes() - arena_bytes(); }

  // The fastest schedule whose live values stay within `bytes`, or else the smallest.
  absl::StatusOr<FittedGraph> Aim(int64_t bytes) const {
    std::optional<eviction::Outcome> best;
    const auto rank = [&](const eviction::Outcome& outcome) {
      return std::pair(std::max(outcome.peak_bytes, bytes), outcome.extra_us);
    };
    for (const double chain_weight : {0.0, 0.25, 1.0}) {
      std::optional<eviction::Outcome> outcome = eviction::Simulate(program_, bytes, chain_weight);
      if (outcome && (!best || rank(*outcome) < rank(*best))) best = std::move(outcome);
      if (best && best->extra_us == 0) break;
    }
    return Build(best ? *best : *eviction::Simulate(program_, kSaturated, 0));
  }

  // Halves the gap between an aim that was met and one that was not.
  absl::StatusOr<FittedGraph> Smallest() const {
    constexpr int kHalvings = 7;
    ASSIGN_OR_RETURN(FittedGraph smallest, Aim(arena_bytes()));
    int64_t missed = 0, met = arena_bytes();
    for (int i = 0; i < kHalvings; ++i) {
      const int64_t aim = (missed + met) / 2;
      ASSIGN_OR_RETURN(FittedGraph trial, Aim(aim));
      const bool is_smaller = trial.peak_bytes < smallest.peak_bytes;
      (is_smaller ? met : missed) = aim;
      if (is_smaller) smallest = std::move(trial);
    }
    return smallest;
  }

 private:
  std::vector<int> BuffersOf(const std::vector<Value*>& values) const {
    std::vector<int> buffers;
    for (const Value* value : values) {
      const auto found = buffer_of_.find(BehindViews(value));
      if (found != buffer_of_.end() && std::ranges::count(buffers, found->second) == 0)
        buffers.push_back(found->second);
    }
    return buffers;
  }

  void AddStep(const Node& node, double us) {
    const int index = static_cast<int>(nodes_.size());
    nodes_.push_back(&node);
    // A repeat must give the same again, and an update may have changed its own operands.
    const bool may_repeat =
        node.verbatim() == nullptr && !node.pinned() && !node.Is<op::Random, op::Update>();
    eviction::Step step{.reads = BuffersOf(node.inputs()), .us = us, .may_repeat = may_repeat};
    for (const int operand : OverwritableOperands(node.op(), node.inputs().size())) {
      if (estimator_.device().card || node.input(operand)->facts.type != node.output()->facts.type)
        continue;
      for (const int buffer : BuffersOf({node.input(operand)}))
        step.may_overwrite.push_back(buffer);
    }
    for (int i = 0; i < node.output_count(); ++i) {
      const Value* value = node.output(i);
      const MemoryPlan::Place& place = cost_.plan.places.at(value);
      const bool is_elsewhere = node.Is<op::Update>() || place.external != nullptr;
      // A card may hold it in fewer bits, and a part of a Concat has the whole's block.
      const int64_t bytes = std::min(KnownBytes(*value), cost_.plan.blocks[place.block].bytes);
      step.writes.push_back(buffer_of_[value] = static_cast<int>(values_.size()));
      values_.push_back(value);
      program_.buffers.push_back({is_elsewhere ? 0 : RoundUp(bytes, kAlignment), index});
    }
    program_.steps.push_back(std::move(step));
  }

  // A copy of the graph with a node for each turn. Views are made again on whichever copy of their
  // value is the latest.
  absl::StatusOr<FittedGraph> Build(const eviction::Outcome& outcome) const {
    FittedGraph fitted{graph_.Clone()};
    Graph& graph = fitted.graph;
    const std::vector<Node*> originals = graph_.nodes(), copies = graph.nodes();
    std::vector<Node*> twins(graph_.id_limit());
    for (size_t i = 0; i < originals.size(); ++i) twins[originals[i]->id()] = copies[i];
    const auto twin_of = [&](const Value* value) {
      return twins[value->node()->id()]->output(value->index());
    };
    absl::flat_hash_map<const Value*, Value*> latest;
    absl::Status status;
    const auto repeat = [&](const Node& node, const std::vector<Value*>& operands) {
      const absl::StatusOr<Node*> copy = graph.Add(node.name() + "/again", node.op(), operands);
      status.Update(copy.status());
      if (copy.ok()) (*copy)->notes = node.notes;
      return copy.value_or(twins[node.id()]);
    };
    const std::function<Value*(const Value*)> current = [&](const Value* value) -> Value* {
      if (!latest.contains(BehindViews(value))) return twin_of(value);
      if (!IsView(value->node()->op())) return latest[value];
      std::vector<Value*> operands = twins[value->node()->id()]->inputs();
      operands[value->index()] = current(value->node()->input(value->index()));
      return repeat(*value->node(), operands)->output(value->index());
    };
    std::vector<bool> has_run(nodes_.size());
    int64_t turn = 0;
    for (const auto& [step, fills] : outcome.turns) {
      const Node& original = *nodes_[step];
      std::vector<Value*> operands;
      for (const Value* value : original.inputs()) operands.push_back(current(value));
      Node* node = has_run[step] ? repeat(original, operands) : twins[original.id()];
      for (int i = 0; i < std::ssize(operands) && !has_run[step]; ++i)
        graph.SetInput(node, i, operands[i]);
      for (size_t i = 0; i < fills.size() && has_run[step]; ++i)
        latest[values_[fills[i]]] = node->output(values_[fills[i]]->index());
      fitted.repeated_nodes += has_run[step];
      has_run[step] = true;
      node->notes.turn = ++turn;
    }
    RETURN_IF_ERROR(status);
    graph.Prune();
    ASSIGN_OR_RETURN(const GraphCost cost, estimator_.Price(graph));
    fitted.peak_bytes = cost.peak_bytes(), fitted.time_us = cost.time_us;
    return fitted;
  }

  const Graph& graph_;
  const Estimator& estimator_;
  const GraphCost& cost_;
  eviction::Program program_;
  std::vector<const Node*> nodes_;    // By step.
  std::vector<const Value*> values_;  // By buffer.
  absl::flat_hash_map<const Value*, int> buffer_of_;
};

absl::StatusOr<GraphCost> PriceToFit(const Graph& graph, const Estimator& estimator) {
  for (const Node* node : graph.nodes()) {
    if (ClosesLoop(*node) || node->conditional())
      return Unsupported("memory cannot be traded for time around ", node->Label(),
                         ", which is part of a loop or a branch");
    if (!IsFree(node->op()) && node->verbatim() == nullptr &&
        !std::ranges::all_of(node->output_types(), &Type::is_static))
      return Unsupported("fitting a graph in memory needs all its sizes, and those of ",
                         node->Label(), " are unknown");
  }
  return estimator.Price(graph);
}

}  // namespace

absl::StatusOr<FittedGraph> FitInMemory(const Graph& graph, const Device& device, int64_t budget) {
  constexpr int kAttempts = 5;
  const Estimator estimator(ForChoosing(device), Estimator::kLeaveUnpriced);
  ASSIGN_OR_RETURN(const GraphCost cost, PriceToFit(graph, estimator));
  if (cost.peak_bytes() <= budget)
    return FittedGraph{graph.Clone(), 0, cost.peak_bytes(), cost.time_us};
  const MemoryFitter fitter(graph, estimator, cost);
  // The arena has gaps, and repeated kernels pack weights of their own, so the aim may need
  // lowering.
  int64_t aim = budget - fitter.fixed_bytes();
  for (int attempt = 0; attempt < kAttempts && aim > 0; ++attempt) {
    ASSIGN_OR_RETURN(FittedGraph fitted, fitter.Aim(aim));
    if (fitted.peak_bytes <= budget) return fitted;
    aim -= std::min(fitted.peak_bytes - budget, aim / 8) + (aim >> (8 - attempt));
  }
  ASSIGN_OR_RETURN(FittedGraph smallest, fitter.Smallest());
  if (smallest.peak_bytes <= budget) return smallest;
  return absl::ResourceExhaustedError(absl::StrFormat(
      "it does not fit in %d bytes; the least that it fits in is %d (%.1f MiB), at %.2f times its "
      "time",
      budget, smallest.peak_bytes, static_cast<double>(smallest.peak_bytes) / (1 << 20),
      smallest.time_us / cost.time_us));
}

absl::StatusOr<std::vector<MemoryPoint>> TimeAgainstMemory(const Graph& graph,
                                                           const Estimator& estimator) {
  ASSIGN_OR_RETURN(const GraphCost cost, PriceToFit(graph, estimator));
  const MemoryFitter fitter(graph, estimator, cost);
  ASSIGN_OR_RETURN(const FittedGraph smallest, fitter.Smallest());
  std::vector<MemoryPoint> curve = {{cost.peak_bytes(), cost.time_us}};
  const auto add = [&](const FittedGraph& fitted) {
    if (fitted.peak_bytes < curve.back().peak_bytes)
      curve.push_back({fitted.peak_bytes, fitted.time_us, fitted.repeated_nodes});
  };
  constexpr int kPoints = 8;
  for (int i = 1; i < kPoints; ++i) {
    ASSIGN_OR_RETURN(
        const FittedGraph fitted,
        fitter.Aim(fitter.arena_bytes() - (cost.peak_bytes() - smallest.peak_bytes) / kPoints * i));
    if (fitted.peak_bytes > smallest.peak_bytes) add(fitted);
  }
  add(smallest);
  return curve;
}

}  // namespace grapnel
