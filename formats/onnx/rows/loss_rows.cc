// Losses over classes, which lie along axis 1.
#include "formats/onnx/call.h"

namespace grapnel::onnx {
namespace {

// The operands are (scores, labels, [a weight for each class]).
absl::StatusOr<Value*> NegativeLogLikelihood(Call& call, Expr log_probabilities) {
  Expr labels = call.In(1).As(DType::kI64);
  std::optional<Expr> counts;
  if (call.Find("ignore_index") != nullptr) {
    counts = labels.Apply(BinaryKind::kNotEqual, call.Index(call.Int("ignore_index", 0)));
    labels = counts->Choose(labels, 0);
  }
  Expr weights =
      call[2] != nullptr ? call.In(2).Gather(labels) : call.Fill(labels.Sizes(), call.dtype(), 1);
  Expr losses =
      -log_probabilities.Then(op::GatherElements{1}, {labels.ExpandDims(1)}).Squeeze(1) * weights;
  if (counts) weights = counts->Choose(weights, 0), losses = counts->Choose(losses, 0);
  const std::string reduction = call.Text("reduction", "mean");
  if (reduction == "none") return losses;
  const Expr total = losses.ReduceAll(ReduceKind::kSum);
  if (reduction == "sum") return total;
  if (reduction == "mean") return total / weights.ReduceAll(ReduceKind::kSum);
  return Unsupported("this reduction");
}

}  // namespace

void AddLossRows(Rows& rows) {
  rows["NegativeLogLikelihoodLoss"] = {2, [](Call& call) -> Results {
                                         ASSIGN_OR_RETURN(Value * loss,
                                                          NegativeLogLikelihood(call, call.In(0)));
                                         return call.Give(loss);
                                       }};
  rows["SoftmaxCrossEntropyLoss"] = {
      2, [](Call& call) -> Results {
        const Expr logs = call.In(0).MoveAxis(1, -1).Then(op::Softmax{.log = true}).MoveAxis(-1, 1);
        ASSIGN_OR_RETURN(Value * loss, NegativeLogLikelihood(call, logs));
        return call.GiveAll({loss, logs});
      }};
}

}  // namespace grapnel::onnx
