#include "optimizers/training/losses.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "graph/editing/interface.h"
#include "graph/step.h"
#include "graph/traversal.h"

namespace grapnel {
namespace {

using OutputNodes = std::vector<const Node*>;

bool IsAmong(const Node* output, const OutputNodes& outputs) {
  return std::ranges::count(outputs, output) > 0;
}

absl::StatusOr<OutputNodes> NamedLosses(const Graph& step, const std::vector<std::string>& names,
                                        const OutputNodes& trainable) {
  OutputNodes losses;
  for (const std::string& name : names) {
    losses.push_back(FindOutput(step, name));
    if (IsAmong(losses.back(), trainable)) continue;
    std::vector<std::string> choices;
    for (const Node* output : trainable)
      choices.push_back(Quoted(output->As<op::Output>()->tensor));
    return Invalid("the loss ", Quoted(name), " is not among the outputs that depend on a weight: ",
                   absl::StrJoin(choices, ", "));
  }
  return losses;
}

// The only output that is one number, or null. A [1] or a [1,1] counts too, unless another output
// starts with a size of 1: it may then be a prediction for a batch of one.
const Node* ScalarLoss(OutputNodes outputs) {
  const auto shape_of = [](const Node* output) -> const Shape& {
    return output->input(0)->shape();
  };
  const bool may_be_batch = std::ranges::count_if(outputs, [&](const Node* output) {
                              return shape_of(output).rank() > 0 && shape_of(output)[0] == 1;
                            }) > 1;
  std::erase_if(outputs, [&](const Node* output) {
    return shape_of(output).elements() != 1 || (may_be_batch && shape_of(output).rank() > 0);
  });
  return outputs.size() == 1 ? outputs[0] : nullptr;
}

// Empty if it is not clear. Outputs that are one value under several names count once.
OutputNodes FindLosses(OutputNodes trainable, const OutputNodes& fed) {
  std::ranges::stable_partition(trainable, [&](const Node* one) { return IsAmong(one, fed); });
  absl::flat_hash_set<const Value*> seen;
  OutputNodes distinct;
  for (const Node* output : trainable) {
    if (seen.insert(output->input(0)).second) distinct.push_back(output);
  }
  if (distinct.size() == 1) return distinct;
  if (const Node* loss = ScalarLoss(distinct)) return {loss};
  std::erase_if(trainable, [&](const Node* output) { return !IsAmong(output, fed); });
  return trainable;
}

}  // namespace

std::vector<const Node*> ResultsOfModel(const Graph& step) {
  OutputNodes results;
  for (const Node* output : step.NodesOf<op::Output>()) {
    if (PartOf(*output) == Part::kData && !output->inputs().empty() && PassesGradient(*output, 0))
      results.push_back(output);
  }
  return results;
}

absl::StatusOr<absl::flat_hash_set<const Value*>> ValuesTrainedBy(const Graph& step,
                                                                  const Values& results) {
  ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(step));
  absl::flat_hash_set<const Value*> reached(results.begin(), results.end());
  for (const Node* node : std::views::reverse(order)) {
    bool is_reached = false;
    for (int i = 0; i < node->output_count(); ++i)
      is_reached |= reached.contains(node->output(i)) && TakesGradient(*node->output(i));
    const int operands = node->Is<op::BatchNorm>() ? 3 : static_cast<int>(node->inputs().size());
    for (int i = 0; is_reached && i < operands; ++i) {
      if (PassesGradient(*node, i)) reached.insert(node->input(i));
    }
  }
  return reached;
}

absl::StatusOr<std::vector<Seed>> ChooseSeeds(const Graph& step, const Backpropagation& backward,
                                              const TrainingOptions& options) {
  const OutputNodes results = ResultsOfModel(step);
  OutputNodes trainable = results, fed;
  std::erase_if(trainable,
                [&](const Node* output) { return !backward.DependsOnSource(output->input(0)); });
  for (const std::string& name : options.fed_outputs) fed.push_back(FindOutput(step, name));
  ASSIGN_OR_RETURN(OutputNodes losses, NamedLosses(step, options.losses, trainable));
  if (losses.empty()) losses = FindLosses(trainable, fed);

  Values starts;
  for (const Node* loss : losses) starts.push_back(loss->input(0));
  ASSIGN_OR_RETURN(const auto on_the_way, ValuesTrainedBy(step, starts));
  std::vector<Seed> seeds;
  for (const Node* output : results) {
    const bool is_trainable = IsAmong(output, trainable);
    // Zeros from a branch beside the loss would cost that branch's backward pass, and could come
    // back as NaN. So such an output has no seed, unless that is known to be fed.
    if (IsAmong(output, losses)) {
      seeds.push_back({output, Seed::kLoss});
    } else if (losses.empty() && is_trainable) {
      seeds.push_back({output, Seed::kPossibleLoss});
    } else if (IsAmong(output, fed) || on_the_way.contains(output->input(0)) ||
               (!is_trainable && IsFloat(output->input(0)->dtype()))) {
      seeds.push_back({output, Seed::kOther});
    }
  }
  return seeds;
}

}  // namespace grapnel
