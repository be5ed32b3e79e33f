#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "optimizers/fusion/channel_steps.h"
#include "optimizers/passes.h"
#include "plan/memory/schedule.h"

// (conv(x, w) + b) * s + t, and any longer chain of such steps  ->  conv(x, w * s) + (b * s + t)
//
// The chain ends where the constants no longer prove that this keeps the result. See sum_order.h.

namespace grapnel::passes {
namespace {

constexpr std::string_view kFoldRewrite = "scale and shift into weights";

// Seen as [repeats, rows, groups, run], weight (_, row, group, _) feeds channel group * rows + row.
struct WeightLayout {
  int64_t rows = 1, groups = 1, run = 1;
};

WeightLayout LayoutOfWeights(const Node& core, const Ints& dims, int64_t channels) {
  const auto* product = core.As<op::MatMul>();
  if (product != nullptr && product->transpose_b) return {.rows = channels, .run = dims.back()};
  if (const auto* conv = core.As<op::Conv>();
      conv != nullptr && conv->filter == FilterLayout::kOihw)
    return {.rows = channels, .run = Product(dims, 1)};
  if (const auto* transposed = core.As<op::ConvBackpropInput>()) {
    // Its output channels are the filter's inputs, within each group.
    const int64_t rows = dims.end()[-2],
                  groups = transposed->filter == FilterLayout::kDepthwise ? 1 : channels / rows;
    return {rows, groups, dims.back() / groups};
  }
  return {.rows = channels};
}

// Unimplemented if a weight would overflow.
template <typename Real>
absl::StatusOr<Tensor> ScaleWeights(const Tensor& weights, const WeightLayout& layout,
                                    const std::vector<double>& scale) {
  if (weights.stripped()) return Tensor::Stripped(weights.dtype(), weights.dims());
  std::vector<Real> factors;
  for (int64_t i = 0; i < layout.rows * layout.groups; ++i) {
    const int64_t channel = i % layout.groups * layout.rows + i / layout.groups;
    factors.insert(factors.end(), layout.run, static_cast<Real>(scale[channel % scale.size()]));
  }
  ASSIGN_OR_RETURN(Tensor scaled, Tensor::Allocate(weights.dtype(), weights.dims()));
  const char* from = weights.bytes().view.data();
  int overflows = 0;
  for (Real *to = scaled.mutable_data<Real>(), *end = to + scaled.elements(); to != end;
       to += factors.size()) {
    std::memcpy(to, std::exchange(from, from + factors.size() * sizeof(Real)),
                factors.size() * sizeof(Real));
    for (size_t i = 0; i < factors.size(); ++i) {
      to[i] *= factors[i];
      overflows |= std::abs(to[i]) > std::numeric_limits<Real>::max();
    }
  }
  ForgetPages(weights.bytes().view);
  if (overflows != 0) return Unsupported("a scaled weight would not be finite");
  return scaled;
}

absl::StatusOr<Tensor> Scale(const Tensor& weights, const WeightLayout& layout,
                             const std::vector<double>& scale) {
  return weights.dtype() == DType::kF32 ? ScaleWeights<float>(weights, layout, scale)
                                        : ScaleWeights<double>(weights, layout, scale);
}

// A node with the steps that alone read it.
struct Steps {
  std::vector<Node*> chain;
  ChannelStep total;
  bool keeps_order = false;  // It ends at a step that must stay apart.
};

// `own` is what the node itself does last.
Steps StepsAfter(Node* core, const ChannelStep& own = {}) {
  const int axis = ChannelAxis(LayoutOf(core->op()), core->output()->shape().rank());
  Steps steps{{core}, own};
  // A step that may not join shows that the order matters here. Then nothing is joined after the
  // first shift, other than a batch norm: in (y + k) * s - k * s, the first sum stays as it is.
  std::pair<size_t, ChannelStep> plain = {1, own};
  while (Node* reader = SoleReader(steps.chain.back()->output())) {
    const std::optional<ChannelStep> step =
        ConstantStep(*reader, steps.chain.back()->output(), axis);
    if (!step || !steps.total.Then(*step).FitsFloat()) break;
    if (!steps.total.MayJoin(*step, *core->output())) {
      steps.chain.resize(plain.first);
      return {steps.chain, plain.second, /*keeps_order=*/true};
    }
    steps.total = steps.total.Then(*step);
    steps.chain.push_back(reader);
    if (!step->spread.empty() || (step->shifts() && !plain.second.shifts()))
      plain = {steps.chain.size(), steps.total};
  }
  return steps;
}

// batch_norm(x, scale, offset) * s + t  ->  batch_norm(x, scale * s, offset * s + t)
absl::Status FoldIntoNorm(Rewriter& rewriter, Node* norm) {
  const Tensor *scale = ConstantOf(norm->input(1)), *offset = ConstantOf(norm->input(2));
  if (scale == nullptr || offset == nullptr || !OnlyFirstOutputIsRead(*norm) ||
      IsFused(norm->op()) || norm->output()->dtype() != DType::kF32 ||
      !norm->output()->shape().ranked())
    return absl::OkStatus();
  const auto [chain, total, keeps_order] = StepsAfter(norm, {scale->ToReals(), offset->ToReals()});
  if (chain.size() < 2) return absl::OkStatus();
  Builder build(rewriter.graph(), *norm);
  std::vector<Value*> inputs = norm->inputs();
  inputs[1] =
      build.Constant("scale", Tensor::FromReals(scale->dtype(), scale->dims(), total.scale));
  inputs[2] =
      build.Constant("offset", Tensor::FromReals(offset->dtype(), offset->dims(), total.shift));
  Value* y = build.Add("folded", norm->op(), inputs);
  rewriter.RecordApplied(norm, "scale and shift into batch norm", chain);
  return rewriter.Replace(chain.back(), build, y);
}

class Folder {
 public:
  explicit Folder(Rewriter& rewriter) : rewriter_(rewriter) {
    for (const Node* node : rewriter.graph().NodesOf<op::Constant>())
      copy_budget_ += KnownBytes(*node->output());
  }

  absl::Status Fold(Node* core) {
    const Shape& shape = core->output()->shape();
    const int axis = ChannelAxis(LayoutOf(core->op()), shape.rank());
    auto [chain, total, keeps_order] = StepsAfter(core);
    const bool scales = std::ranges::any_of(total.scale, [](double factor) { return factor != 1; });
    // Where a product has a bias operand, a bias in any spelling can become that. A runtime may
    // start its sum from that operand.
    const bool becomes_operand = !keeps_order && rewriter_.writes_standard() &&
                                 rewriter_.dialect().products_take_bias && chain.size() == 2 &&
                                 !chain[1]->Is<op::BiasAdd>() &&
                                 (core->Is<op::Conv>() || shape.rank() == 2);
    if (chain.size() <= 2 && !scales && !becomes_operand) return absl::OkStatus();

    const int64_t channels = shape[axis].value();
    // Weights that are filled with one number stay so under one scale.
    const Node& fill = *core->input(1)->node();
    const bool is_filled =
        fill.Is<op::Fill>() && !fill.pinned() && ConstantOf(fill.input(1)) != nullptr &&
        std::ranges::count(total.scale, total.scale[0]) == std::ssize(total.scale);
    absl::StatusOr<Tensor> weights = Tensor();
    if (scales)
      weights = is_filled ? Scale(*ConstantOf(fill.input(1)), {}, total.scale)
                          : Scaled(*core, channels, total.scale);
    if (absl::IsUnimplemented(weights.status())) {
      rewriter_.RecordRefusal(core, kFoldRewrite, std::string(weights.status().message()));
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(weights.status());
    Builder build(rewriter_.graph(), *core);
    Value* y = core->output();
    if (scales) {
      std::vector<Value*> inputs = core->inputs();
      inputs[1] = build.Constant("weights", *weights);
      if (is_filled) inputs[1] = build.Add("filled", fill.op(), {fill.input(0), inputs[1]});
      y = build.Add("folded", core->op(), inputs);
    }
    if (total.shifts()) {
      total.shift.resize(channels, total.shift[0]);
      Value* bias = build.Constant(
          "bias", Tensor::FromReals(core->output()->dtype(), {channels}, total.shift));
      y = build.Add("biased", op::BiasAdd{LayoutOf(core->op())}, {y, bias});
    }
    RETURN_IF_ERROR(build.status());
    if (!build.added().empty()) build.added().back()->notes.replaced = NamesBehind(chain);
    rewriter_.RecordApplied(core, kFoldRewrite, chain);
    return rewriter_.Replace(chain.back(), build, y);
  }

 private:
  absl::StatusOr<Tensor> Scaled(const Node& core, int64_t channels,
                                const std::vector<double>& scale) {
    const Tensor* weights = ConstantOf(core.input(1));
    if (weights == nullptr || weights->elements() == 0)
      return Unsupported("the weights are not constant");
    const int64_t copied = core.input(1)->uses().size() > 1 ? weights->type().bytes() : 0;
    if (copied > copy_budget_)
      return Unsupported("copies of shared weights would double the model");
    copy_budget_ -= copied;
    return Scale(*weights, LayoutOfWeights(core, weights->dims(), channels), scale);
  }

  Rewriter& rewriter_;
  int64_t copy_budget_ = 1 << 20;
};

bool IsPlainProduct(const Node& node) {
  if (!node.Is<op::Conv, op::ConvBackpropInput, op::MatMul>() || IsFused(node.op()) ||
      !node.output()->shape().ranked())
    return false;
  const auto* conv = node.As<op::Conv>();
  if (conv != nullptr && conv->filter == FilterLayout::kPacked4) return false;
  const DType dtype = node.output()->dtype();
  return (dtype == DType::kF32 || dtype == DType::kF64) && LayoutOf(node.op()) != Layout::kPacked4;
}

}  // namespace

absl::Status FoldBatchNorm(Rewriter& rewriter) {
  Folder folder(rewriter);
  return rewriter.ForEachNode([&](Node* node) {
    // Our own targets make one pass of a batch norm and its steps.
    if (node->Is<op::BatchNorm>() && rewriter.writes_standard())
      return FoldIntoNorm(rewriter, node);
    return IsPlainProduct(*node) ? folder.Fold(node) : absl::OkStatus();
  });
}

}  // namespace grapnel::passes
