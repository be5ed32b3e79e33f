#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "optimizers/passes.h"

// A matmul by one matrix treats all its rows alike, so a reshape that only regroups those rows may
// come before it. The op that followed the reshape can then be folded or fused into the product.
//
//   batch_norm(reshape(matmul(x[2,49,64], w), [98,n]))  ->  batch_norm(matmul(reshape(x, [98,64]),
//   w))

namespace grapnel::passes {
namespace {

absl::Status HoistReshape(Rewriter& rewriter, Node* reshape) {
  const Shape &before = reshape->input(0)->shape(), &after = reshape->output()->shape();
  const Node* reader = SoleReader(reshape->output());
  if (reader == nullptr || !reader->Is<op::BatchNorm, op::Unary, op::Binary>() ||
      !before.is_static() || !after.is_static() || after.elements() == 0 || before.rank() < 2 ||
      after.rank() < 2 || before.dims().back() != after.dims().back() ||
      !IsAbsorbable(reshape->input(0)))
    return absl::OkStatus();
  Value* sums = reshape->input(0);
  Value* bias = nullptr;
  Value* unbiased = nullptr;
  const Node& last = *sums->node();
  const auto product = match::AllOf(match::Any(&unbiased), match::Inner(match::OpOf<op::MatMul>()));
  if ((last.Is<op::BiasAdd>() && LayoutOf(last.op()) == Layout::kChannelsLast &&
       match::OpOf<op::BiasAdd>(product, match::Any(&bias))(sums)) ||
      match::Add(product, match::Any(&bias))(sums)) {
    if (bias->shape().rank() != 1 || unbiased->shape() != before) return absl::OkStatus();
    sums = unbiased;
  } else {
    bias = nullptr;
  }
  const Node& matmul = *sums->node();
  if (!matmul.Is<op::MatMul>() || matmul.pinned() || IsFused(matmul.op()) ||
      matmul.As<op::MatMul>()->transpose_a || matmul.input(1)->shape().rank() != 2 ||
      !matmul.input(0)->shape().is_static() ||
      // The kernels of quantized products find their dequantize right before them.
      matmul.input(0)->node()->Is<op::Dequantize>())
    return absl::OkStatus();
  Ints sizes = after.sizes();
  sizes.back() = matmul.input(0)->shape().dims().back().value();
  op::MatMul of_any_rank = *matmul.As<op::MatMul>();
  of_any_rank.matrices = false;
  Builder build(rewriter.graph(), matmul);
  Value* y =
      build.Add("regrouped", of_any_rank, {build.Reshape(matmul.input(0), sizes), matmul.input(1)});
  if (bias != nullptr) y = build.Add("biased", last.op(), {y, bias});
  return rewriter.Replace(reshape, build, y);
}

// activation(reshape(conv(x) + b))  ->  reshape(activation(conv(x) + b))
absl::Status HoistActivation(Rewriter& rewriter, Node* activation) {
  const Node& reshape = *activation->input(0)->node();
  if (!IsActivation(activation->As<op::Unary>()->kind) || !reshape.Is<op::Reshape>() ||
      !IsAbsorbable(activation->input(0)) || !IsAbsorbable(reshape.input(0)))
    return absl::OkStatus();
  const Node* core = reshape.input(0)->node();
  if (core->Is<op::BiasAdd>()) core = core->input(0)->node();
  if (!core->Is<op::Conv, op::ConvBackpropInput, op::MatMul>()) return absl::OkStatus();
  Builder build(rewriter.graph(), *activation);
  return rewriter.Replace(
      activation, build,
      build.Add(reshape.op(), {build.Add(activation->op(), {reshape.input(0)}), reshape.input(1)}));
}

}  // namespace

absl::Status HoistReshapesOverProducts(Rewriter& rewriter) {
  if (rewriter.target() != Target::kCpu) return absl::OkStatus();
  return rewriter.ForEachNode([&](Node* node) {
    if (node->pinned() || node->conditional()) return absl::OkStatus();
    if (node->Is<op::Unary>()) return HoistActivation(rewriter, node);
    return node->Is<op::Reshape>() ? HoistReshape(rewriter, node) : absl::OkStatus();
  });
}

}  // namespace grapnel::passes
