#include "optimizers/training/running_statistics.h"

#include "base/status.h"
#include "graph/editing/expression.h"
#include "graph/editing/pattern.h"
#include "graph/traversal.h"

namespace grapnel {
namespace {

// A batch norm has the running statistics as these operands, and the batch's own as these outputs.
constexpr int kMeanOperand = 3, kVarianceOperand = 4;

// The value that a statistic started from, before any casts and any earlier batch norms' updates.
// Such an update is the norm's own output, or else `old * momentum + measured * (1 - momentum)`.
const Value* OriginOfStatistic(Value* value, int operand) {
  Value *old = nullptr, *unread = nullptr;
  const auto is_measured = match::Pattern([&](const Value* measured, match::Attempt&) {
    return measured->node()->Is<op::BatchNorm>() && measured->index() == operand;
  });
  const auto blend = match::OpOf<op::Binary>(match::Mul(match::Any(&old), match::Any(&unread)),
                                             match::Mul(is_measured, match::Any(&unread)));
  while (true) {
    const Node* node = value->node();
    if (node->Is<op::Identity, op::Cast>()) {
      value = node->input(value->index());
    } else if (node->Is<op::BatchNorm>() && value->index() > 0) {
      value = node->input(operand);
    } else if (blend(value)) {
      value = old;
    } else {
      return value;
    }
  }
}

Expr Advanced(ArrayBuilder& build, const Node& norm, int operand, bool tracks_biased_variance) {
  if (operand == kMeanOperand) return build.Of(norm.output(1));
  if (!tracks_biased_variance) return build.Of(norm.output(2));
  const double factor = norm.As<op::BatchNorm>()->average_factor;
  const Expr old = build.Of(norm.input(operand));
  return old * (1 - factor) + build.Of(norm.output(operand)).As(old.dtype()) * factor;
}

}  // namespace

absl::StatusOr<NextValues> AdvanceRunningStatistics(Graph& step,
                                                    const std::vector<StoredTensor>& stored,
                                                    bool tracks_biased_variance) {
  absl::flat_hash_map<const Value*, const StoredTensor*> tensors;
  for (const StoredTensor& tensor : stored) {
    for (const Value* copy : tensor.copies) tensors[copy] = &tensor;
  }
  ASSIGN_OR_RETURN(std::vector<Node*> norms, TopologicalOrder(step));
  std::erase_if(norms, [](const Node* node) {
    return !node->Is<op::BatchNorm>() || !node->As<op::BatchNorm>()->training;
  });
  // A norm that keeps no statistics may be given its scale or its offset in their place.
  for (const Node* norm : norms) {
    for (const int operand : {1, 2})
      tensors.erase(OriginOfStatistic(norm->input(operand), kMeanOperand));
  }
  NextValues next;
  for (Node* norm : norms) {
    ArrayBuilder build(step, norm->name() + "/running");
    for (const int operand : {kMeanOperand, kVarianceOperand}) {
      const auto found = tensors.find(OriginOfStatistic(norm->input(operand), operand));
      if (found == tensors.end()) continue;
      Value*& latest = next[found->second];
      if (latest != nullptr)
        step.SetInput(norm, operand, build.Cast(latest, norm->input(operand)->dtype()));
      latest =
          Advanced(build, *norm, operand, tracks_biased_variance).As(found->second->value.dtype());
      RETURN_IF_ERROR(Within(build.status(), norm->Label()));
    }
  }
  return next;
}

}  // namespace grapnel
