// An average over pixels commutes with a pointwise convolution and its bias. So the pool goes first
// if it shrinks the image, and last if the convolution shrinks the channels:
//   avg_pool(conv1x1(x))  <->  conv1x1(avg_pool(x))
// Each result sums the same terms either way. With trained weights, every one of those rounds in
// any order, which is what sum_order.h asks.

#include <algorithm>

#include "graph/op_traits.h"
#include "optimizers/convolutions/padding.h"
#include "optimizers/passes.h"
#include "optimizers/sum_order.h"

namespace grapnel::passes {
namespace {

bool IsAverage(const Node& node) {
  const auto* pool = node.As<op::Pool>();
  // With explicit padding, a window might hold no pixel to carry the bias.
  return pool != nullptr && pool->average && pool->window.layout == Layout::kChannelsLast &&
         pool->window.padding != Padding::kExplicit && pool->window.dilations == Ints{1, 1};
}

bool IsPointwise(const Node& node) {
  const auto* conv = node.As<op::Conv>();
  return conv != nullptr && node.output()->dtype() == DType::kF32 && !conv->epilogue.side &&
         conv->window.layout == Layout::kChannelsLast && conv->window.strides == Ints{1, 1} &&
         conv->window.padding != Padding::kExplicit && SpatialFilterSize(node) == Dims{1, 1};
}

absl::Status Swap(Rewriter& rewriter, Node* first, Node* second) {
  const bool pools_first = IsAverage(*second);
  const Node &conv = pools_first ? *first : *second, &pool = pools_first ? *second : *first;
  op::Conv linear = *conv.As<op::Conv>();
  const UnaryKind activation = std::exchange(linear.epilogue.activation, UnaryKind::kIdentity);
  if ((pools_first && activation != UnaryKind::kIdentity) || !HasTrainedWeights(conv))
    return absl::OkStatus();

  Builder build(rewriter.graph(), *second);
  std::vector<Value*> inputs = conv.inputs();
  inputs[0] = pools_first ? build.Add("pooled", pool.op(), {first->input(0)}) : first->input(0);
  Value* y = build.Add("pointwise", linear, inputs);
  if (!pools_first) y = build.Add("pooled", pool.op(), {y});
  if (activation != UnaryKind::kIdentity) y = build.Unary(activation, y, linear.epilogue.alpha);
  RETURN_IF_ERROR(build.status());
  const std::string rewrite =
      absl::StrCat("avg_pool ", pools_first ? "before" : "after", " the convolution");
  if (!rewriter.Pays(second, rewrite, {first, second}, build)) return absl::OkStatus();
  y->node()->notes.replaced = NamesBehind({first, second});
  return rewriter.Replace(second, build, y);
}

}  // namespace

absl::Status SwapPools(Rewriter& rewriter) {
  return rewriter.ForEachNode([&](Node* node) {
    if (!IsAverage(*node) && !IsPointwise(*node)) return absl::OkStatus();
    Node* reader = SoleReader(node->output());
    if (reader == nullptr || reader->input(0) != node->output() ||
        !(IsAverage(*node) ? IsPointwise(*reader) : IsAverage(*reader)))
      return absl::OkStatus();
    // Unfused, the bias and the activation after this convolution would be cut off from it.
    if (IsAverage(*node) && rewriter.writes_standard()) return absl::OkStatus();
    return Swap(rewriter, node, reader);
  });
}

}  // namespace grapnel::passes
