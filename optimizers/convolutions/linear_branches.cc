#include <algorithm>
#include <cmath>

#include "graph/addressing/geometry.h"
#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "optimizers/fusion/channel_steps.h"
#include "optimizers/passes.h"
#include "optimizers/sum_order.h"

// Networks such as RepVGG and MobileOne are trained with several linear branches on one image, and
// are often exported so. Their sum is one convolution, whose filter is the sum of theirs. A smaller
// window lies within the larger, and a batch norm is a window of one tap.
//
//   (conv3x3(x, a) + s) + (conv1x1(x, b) + t) + batch_norm(x)  ->  conv3x3(x, c) + u
//
// This reorders a sum, so it takes only what sum_order.h allows: trained weights, whose products
// round in any case, and shifts that are too small to have erased another term.

namespace grapnel::passes {
namespace {

// bias + conv(image), or without a convolution bias + scale * image.
struct LinearBranch {
  Value* image = nullptr;
  const Node* conv = nullptr;
  ChannelStep step;
  std::vector<Node*> nodes;

  const Tensor& filter() const { return *ConstantOf(conv->input(1)); }
};

std::optional<LinearBranch> LinearBranchOf(Value* value) {
  LinearBranch branch{value};
  Node* node = value->node();
  if (SoleReader(value) == nullptr || node->pinned() || node->conditional()) return std::nullopt;
  if (node->Is<op::BiasAdd, op::BatchNorm>()) {
    const auto step = ConstantStep(*node, node->input(0), value->shape().rank() - 1);
    const auto is_large = [](double shift) { return !(std::abs(shift) <= kLargestShift); };
    if (!step || std::ranges::any_of(step->shift, is_large)) return std::nullopt;
    branch = {node->input(0), nullptr, *step, {node}};
    if (node->Is<op::BatchNorm>()) return branch;
    node = branch.image->node();
  }
  const auto* conv = node->As<op::Conv>();
  const Tensor* filter = conv != nullptr ? ConstantOf(node->input(1)) : nullptr;
  if (filter == nullptr || filter->stripped() || filter->elements() == 0 || node->pinned() ||
      SoleReader(node->output()) == nullptr || IsFused(node->op()) ||
      conv->filter != FilterLayout::kHwio || conv->window.layout != Layout::kChannelsLast ||
      !HasTrainedWeights(*node))
    return std::nullopt;
  branch.image = node->input(0), branch.conv = node;
  branch.nodes.insert(branch.nodes.begin(), node);
  return branch;
}

// The branch's window, with its padding spelled out. Empty if that depends on an unknown size.
std::optional<Window> WindowOfBranch(const LinearBranch& branch, int rank) {
  if (branch.conv == nullptr)
    return Window{Ints(rank, 1), Ints(rank, 1), Padding::kExplicit, Ints(int64_t{2} * rank)};
  Window window = branch.conv->As<op::Conv>()->window;
  const Dims image = branch.image->shape().dims(), filter = Shape(branch.filter().dims()).dims();
  const std::optional<Ints> pads = ResolvePads(window, Dims(image.begin() + 1, image.end() - 1),
                                               Dims(filter.begin(), filter.end() - 2));
  if (!pads) return std::nullopt;
  window.pads = *pads;
  return window;
}

// For each tap of the smaller branch, the tap of the larger that reads the same pixel.
std::optional<Ints> MatchingTaps(const LinearBranch& large, const LinearBranch& small, int rank) {
  const std::optional<Window> outer = WindowOfBranch(large, rank),
                              inner = WindowOfBranch(small, rank);
  if (!outer || !inner || outer->strides != inner->strides) return std::nullopt;
  Ints taps = {0};
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t size = large.filter().dims()[axis], dilation = outer->dilations[axis];
    Ints longer;
    for (const int64_t earlier : taps) {
      for (int64_t i = 0; i < (small.conv != nullptr ? small.filter().dims()[axis] : 1); ++i) {
        const int64_t offset =
            i * inner->dilations[axis] - inner->pads[2 * axis] + outer->pads[2 * axis];
        if (offset < 0 || offset % dilation != 0 || offset / dilation >= size) return std::nullopt;
        longer.push_back(earlier * size + offset / dilation);
      }
    }
    taps = std::move(longer);
  }
  return taps;
}

// Empty if the smaller branch does not fit in the larger, or if a weight would not be finite.
std::optional<Tensor> JoinedFilter(const LinearBranch& large, const LinearBranch& small) {
  const Ints& dims = large.filter().dims();
  const int64_t inputs = dims.end()[-2], outputs = dims.back();
  const std::optional<Ints> taps = MatchingTaps(large, small, static_cast<int>(dims.size()) - 2);
  if (!taps || (small.conv != nullptr && small.filter().dims().end()[-2] != inputs))
    return std::nullopt;
  std::vector<double> weights = large.filter().ToReals();
  if (small.conv != nullptr) {
    const std::vector<double> more = small.filter().ToReals();
    for (int64_t i = 0, each = inputs * outputs; i < std::ssize(more); ++i)
      weights[(*taps)[i / each] * each + i % each] += more[i];
  }
  // Each output channel reads the input channel of its own number, which is in its own group.
  for (int64_t c = 0; c < outputs && small.conv == nullptr; ++c)
    weights[((*taps)[0] * inputs + c % inputs) * outputs + c] += OfChannel(small.step.scale, c);
  if (!ChannelStep{weights}.FitsFloat()) return std::nullopt;
  return Tensor::FromReals(DType::kF32, dims, weights);
}

absl::Status JoinBranches(Rewriter& rewriter, Node* sum) {
  std::optional<LinearBranch> large = LinearBranchOf(sum->input(0)),
                              small = LinearBranchOf(sum->input(1));
  if (!large || !small || large->image != small->image || !large->image->shape().ranked() ||
      sum->input(0)->shape() != sum->input(1)->shape())
    return absl::OkStatus();
  const auto weights = [](const LinearBranch& branch) {
    return branch.conv != nullptr ? branch.filter().elements() : 0;
  };
  if (weights(*small) > weights(*large)) std::swap(large, small);
  const std::optional<Tensor> filter =
      large->conv != nullptr ? JoinedFilter(*large, *small) : std::nullopt;
  if (!filter) return absl::OkStatus();
  std::vector<double> bias(filter->dims().back());
  for (size_t c = 0; c < bias.size(); ++c)
    bias[c] = OfChannel(large->step.shift, c) + OfChannel(small->step.shift, c);

  Builder build(rewriter.graph(), *sum);
  Value* conv =
      build.Add("joined", large->conv->op(), {large->image, build.Constant("weights", *filter)});
  Value* y = build.Add(
      "biased", op::BiasAdd{},
      {conv, build.Constant("bias", Tensor::FromReals(DType::kF32, {std::ssize(bias)}, bias))});
  RETURN_IF_ERROR(build.status());
  std::vector<Node*> absorbed = large->nodes;
  absorbed.insert(absorbed.end(), small->nodes.begin(), small->nodes.end());
  absorbed.push_back(sum);
  y->node()->notes.replaced = NamesBehind(absorbed);
  rewriter.RecordApplied(sum, "linear branches into one convolution", absorbed);
  return rewriter.Replace(sum, build, y);
}

}  // namespace

absl::Status JoinLinearBranches(Rewriter& rewriter) {
  if (rewriter.writes_standard()) return absl::OkStatus();
  return rewriter.ForEachNode([&](Node* node) {
    const auto* binary = node->As<op::Binary>();
    return binary != nullptr && binary->kind == BinaryKind::kAdd && !node->pinned() &&
                   node->output()->dtype() == DType::kF32
               ? JoinBranches(rewriter, node)
               : absl::OkStatus();
  });
}

}  // namespace grapnel::passes
