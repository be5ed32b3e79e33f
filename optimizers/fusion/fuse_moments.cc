#include <algorithm>

#include "graph/op_traits.h"
#include "optimizers/passes.h"

// In training, batch norm reads its operand twice: once for the statistics, and once to apply them.
// The convolution before it can take the statistics while its results are still in cache.
//
//   batch_norm{training}(conv(x, w), ...)  ->  y, mean, variance = conv+moments(x, w)
//                                              batch_norm(y, ..., mean, variance)

namespace grapnel::passes {
namespace {

// The running statistic that moves toward `measured` times `correction`.
Value* Blended(Builder& build, const op::BatchNorm& norm, Value* old, Value* measured,
               double correction) {
  Value* fresh = build.Binary(BinaryKind::kMul, measured, correction * norm.average_factor);
  if (norm.average_factor == 1) return fresh;
  return build.Binary(BinaryKind::kAdd, fresh,
                      build.Binary(BinaryKind::kMul, old, 1.0 - norm.average_factor));
}

// What the convolution and a pass that sums its results would take apart. Without a profile, oneDNN
// is priced at the processor's peak. It is no faster than our kernel on a layer for which the
// planner would choose ours, were the filter a constant.
absl::StatusOr<double> MicrosecondsApart(Rewriter& rewriter, Node* conv) {
  Builder trial(rewriter.graph(), *conv);
  ASSIGN_OR_RETURN(Tensor blank, Tensor::Stripped(DType::kF32, conv->input(1)->shape().sizes()));
  const Node* packed =
      trial.AddNode("packed", conv->op(), {conv->input(0), trial.Constant("blank", blank)});
  const Node* sum = trial.AddNode("sum", op::BiasGrad{}, {conv->output()});
  RETURN_IF_ERROR(trial.status());
  const Cost ours = rewriter.Price(*packed);
  const double us = std::max(rewriter.Price(*conv).time_us,
                             ours.kernel.id == KernelId::kDirect ? ours.time_us : 0) +
                    rewriter.Price(*sum).time_us;
  rewriter.Discard(trial);
  return us;
}

absl::Status TakeMoments(Rewriter& rewriter, Node* conv, Node* norm) {
  op::Conv measuring = *conv->As<op::Conv>();
  op::BatchNorm applying = *norm->As<op::BatchNorm>();
  measuring.moments = true, applying.training = false;
  ASSIGN_OR_RETURN(const double before, MicrosecondsApart(rewriter, conv));
  Builder build(rewriter.graph(), *conv);
  Node* fused = build.AddNode("measured", measuring, conv->inputs());
  RETURN_IF_ERROR(build.status());
  std::vector<Value*> operands = norm->inputs();
  std::ranges::replace(operands, conv->output(), fused->output());
  operands[3] = fused->output(1), operands[4] = fused->output(2);
  Node* applied = build.AddNode("applied", applying, operands);
  RETURN_IF_ERROR(build.status());

  const double after = rewriter.Price(*fused).time_us;
  const bool pays = after < before && rewriter.HostTakes(measuring);
  rewriter.RecordPriced(conv, OpSummary(measuring), {conv, norm}, before, after, pays);
  if (!pays) {
    rewriter.Discard(build);
    return absl::OkStatus();
  }
  const Shape& shape = conv->output()->shape();
  const auto rows = static_cast<double>(Product(shape.sizes(), 0, shape.rank() - 1));
  std::vector<Value*> results = {
      applied->output(), Blended(build, applying, norm->input(3), operands[3], 1),
      Blended(build, applying, norm->input(4), operands[4], rows / std::max(rows - 1, 1.0)),
      operands[3], operands[4]};
  if (applying.workspace) results.push_back(applied->output(results.size()));
  RETURN_IF_ERROR(build.status());
  fused->notes.replaced = NamesBehind({conv});
  applied->notes.replaced = NamesBehind({norm});
  rewriter.Replace(conv, fused->output());
  rewriter.Replace(norm, results);
  return absl::OkStatus();
}

}  // namespace

absl::Status FuseMoments(Rewriter& rewriter) {
  return rewriter.ForEachNode([&](Node* node) {
    const auto* norm = node->As<op::BatchNorm>();
    if (norm == nullptr || !norm->training) return absl::OkStatus();
    Node* conv = node->input(0)->node();
    const auto is_free = [](const Node* one) { return !one->pinned() && !one->conditional(); };
    const bool suits = conv->Is<op::Conv>() && !IsFused(conv->op()) && is_free(conv) &&
                       is_free(node) && conv->output()->dtype() == DType::kF32 &&
                       conv->output()->shape().is_static() && conv->input(1)->shape().is_static() &&
                       conv->As<op::Conv>()->filter == FilterLayout::kHwio &&
                       LayoutOf(conv->op()) == Layout::kChannelsLast &&
                       norm->layout == Layout::kChannelsLast;
    return suits ? TakeMoments(rewriter, conv, node) : absl::OkStatus();
  });
}

}  // namespace grapnel::passes
