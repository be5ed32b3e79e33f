#include "optimizers/training/token_loss.h"

#include <algorithm>

#include "base/status.h"
#include "graph/editing/backward.h"
#include "graph/editing/interface.h"

namespace grapnel {
namespace {

absl::StatusOr<Value*> LabelsOf(Graph& model, const Shape& whole) {
  if (const Node* own = FindInput(model, "labels")) return own->output();
  op::Input labels{.tensor = "labels", .type = {DType::kI64, whole}};
  Values tokens;
  if (!whole.ranked()) {
    const std::vector<Node*> inputs = model.NodesOf<op::Input>();
    const auto found = std::ranges::find_if(inputs, [](const Node* input) {
      return IsInteger(input->output()->dtype()) && input->output()->shape().rank() == 2;
    });
    if (found == inputs.end())
      return Invalid("the loss cross_entropy needs an input of tokens, as [batch, sequence]");
    labels.type = (*found)->As<op::Input>()->type;
    labels.size_names = (*found)->As<op::Input>()->size_names;
    tokens = {(*found)->output()};
  }
  ASSIGN_OR_RETURN(const Node* node, model.Add("labels", std::move(labels), tokens));
  return node->output();
}

// Each rank has some of the words, and only three numbers a row travel (arXiv 1909.08053):
//
//   m = max(logits);  loss = log(sum(exp(logits - m))) + m - logits[target]
Expr LossOverSplitWords(Expr rows, Expr targets, const LogitsPart& part) {
  const auto over_ranks = [&](Expr x, Combiner combiner) {
    for (op::Collective exchange : part.word_sums) {
      exchange.combiner = combiner;
      x = x.Then(exchange);
    }
    return x;
  };
  const Expr most =
      over_ranks(WithGradientOf(rows.Reduce(ReduceKind::kMax, {1}), nullptr), Combiner::kMax);
  const Expr powers = (rows - most.ExpandDims(1)).Map(UnaryKind::kExp);
  const Expr is_target = (targets - part.first_word).ExpandDims(1).Equals(rows.Positions(1));
  const Expr picked = is_target.Choose(rows, 0).Reduce(ReduceKind::kSum, {1});
  return over_ranks(powers.Reduce(ReduceKind::kSum, {1}), Combiner::kAdd).Map(UnaryKind::kLog) +
         most - over_ranks(picked, Combiner::kAdd);
}

}  // namespace

bool AsksForTokenLoss(const Graph& model, const TrainingOptions& options) {
  return std::ranges::count(options.losses, kCrossEntropyLoss) > 0 &&
         FindOutput(model, kCrossEntropyLoss) == nullptr;
}

absl::StatusOr<Node*> LogitsOf(const Graph& model) {
  std::vector<Node*> outputs = model.NodesOf<op::Output>();
  std::erase_if(outputs, [](const Node* output) {
    return output->inputs().empty() || output->input(0)->shape().rank() != 3 ||
           !IsFloat(output->input(0)->dtype());
  });
  if (Node* named = FindOutput(model, "logits"); std::ranges::count(outputs, named) > 0)
    return named;
  if (outputs.size() == 1) return outputs[0];
  return Invalid("the loss cross_entropy needs an output of logits, as [batch, sequence, words]");
}

absl::Status AddTokenLoss(Graph& model, const LogitsPart& part) {
  ASSIGN_OR_RETURN(Node * output, LogitsOf(model));
  ASSIGN_OR_RETURN(Value * given, LabelsOf(model, part.labels));
  ArrayBuilder build(model, std::string(kCrossEntropyLoss));
  const Expr logits = build.Of(output->input(0)).As(DType::kF32);
  // The last position has no next token, and the padding makes its target -1.
  const Expr labels = build.Of(given).As(DType::kI64);
  Expr targets = (labels + 1).Pad(1, 0, 1).Slice(1, 1, INT32_MAX) - 1;
  const Expr count = (targets >= 0).As(DType::kF32).ReduceAll(ReduceKind::kSum).AtLeast(1);
  if (!part.positions.empty()) targets = targets.Gather(build.Indices(part.positions), 1);
  targets = targets.Reshape({-1});
  const Expr rows = logits.Reshape({-1, logits.Size(2)});
  const Expr losses = part.word_sums.empty()
                          ? rows.Then(op::CrossEntropy{.sparse = true}, {targets.AtLeast(0)})
                          : LossOverSplitWords(rows, targets, part);
  Value* loss = (targets >= 0).Choose(losses, 0).ReduceAll(ReduceKind::kSum) / count;
  RETURN_IF_ERROR(Within(build.status(), "the loss cross_entropy"));
  RETURN_IF_ERROR(AddOutput(model, std::string(kCrossEntropyLoss), loss));
  model.RemoveIfUnused(output);
  return absl::OkStatus();
}

}  // namespace grapnel
