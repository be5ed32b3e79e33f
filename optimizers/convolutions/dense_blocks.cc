#include <algorithm>
#include <cmath>

#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "optimizers/fusion/channel_steps.h"
#include "optimizers/passes.h"

// In a dense block, each layer joins all the earlier results and normalizes them:
//
//     conv(relu(batch_norm(concat(a, b, c))))
//       ->  conv(relu(concat(concat(a, b), c) * scale + shift))
//
// The convolution can then scale and shift as it loads, and the plan can lay the growing stack out
// as one buffer. Neither op is left to make a pass over memory.

namespace grapnel::passes {
namespace {

// Another concat that joins just these two along the node's axis.
Value* JoinedElsewhere(const Node& concat, const Value* first, const Value* second) {
  constexpr size_t kMostReaders = 64;  // Keeps the pass linear.
  const std::optional<double> axis = concat.inputs().back()->facts.KnownScalar();
  if (!axis || second->uses().size() > kMostReaders) return nullptr;
  for (const Use& use : second->uses()) {
    const Node& other = *use.node;
    if (other.Is<op::Concat>() && !other.pinned() && !other.conditional() &&
        other.inputs().size() == 3 && other.input(0) == first && other.input(1) == second &&
        other.input(2)->facts.KnownScalar() == axis)
      return other.output();
  }
  return nullptr;
}

absl::Status ExtendEarlierConcat(Rewriter& rewriter, Node* concat) {
  std::vector<Value*> operands = concat->inputs();
  while (operands.size() > 3) {
    Value* joined = JoinedElsewhere(*concat, operands[0], operands[1]);
    if (joined == nullptr) break;
    operands.erase(operands.begin());
    operands[0] = joined;
  }
  if (operands.size() == concat->inputs().size()) return absl::OkStatus();
  Builder build(rewriter.graph(), *concat);
  return rewriter.Replace(concat, build, build.Add("extended", concat->op(), operands));
}

// The norm, or the activation that alone reads it.
Node* EndOfActivated(Node* norm) {
  Node* reader = SoleReader(norm->output());
  const auto* unary = reader != nullptr ? reader->As<op::Unary>() : nullptr;
  return unary != nullptr && IsActivation(unary->kind) ? reader : norm;
}

bool FeedsPointwiseConvolution(const Node& node) {
  const Node* reader = SoleReader(node.output());
  if (reader == nullptr || !reader->Is<op::Conv>()) return false;
  const Shape& filter = reader->input(1)->shape();
  return filter.rank() == 4 && filter[0] == 1 && filter[1] == 1;
}

// x * scale rounds in proportion to x, and (x - mean) * scale in proportion to the result. They are
// alike only where the mean is within a few deviations of zero.
bool IsNearlyCentred(const Node& norm) {
  constexpr double kMostDeviations = 4;
  const double epsilon = norm.As<op::BatchNorm>()->epsilon;
  return std::ranges::equal(
      ConstantOf(norm.input(3))->ToReals(), ConstantOf(norm.input(4))->ToReals(),
      [&](double mean, double variance) {
        return std::abs(mean) <= kMostDeviations * std::sqrt(variance + epsilon);
      });
}

absl::Status SpellAsScaleAndShift(Rewriter& rewriter, Node* norm) {
  Value* x = norm->input(0);
  Node* last = EndOfActivated(norm);
  if (x->dtype() != DType::kF32 || x->shape().rank() != 4 ||
      LayoutOf(norm->op()) != Layout::kChannelsLast || !FeedsPointwiseConvolution(*last))
    return absl::OkStatus();
  const std::optional<ChannelStep> step = ConstantStep(*norm, x, /*channel_axis=*/3);
  if (!step || !step->FitsFloat() || !IsNearlyCentred(*norm)) return absl::OkStatus();
  op::Affine affine{{.bias = true, .scale = true}};
  if (const auto* activation = last->As<op::Unary>())
    affine.epilogue.activation = activation->kind, affine.epilogue.alpha = activation->alpha;
  if (!rewriter.HostTakes(affine)) return absl::OkStatus();
  Builder build(rewriter.graph(), *last);
  const auto constant = [&](std::string_view role, const std::vector<double>& values) {
    return build.Constant(role, Tensor::FromReals(DType::kF32, {std::ssize(values)}, values));
  };
  Node* fused = build.AddNode("fused", affine,
                              {x, constant("shift", step->shift), constant("scale", step->scale)});
  RETURN_IF_ERROR(build.status());
  fused->notes.replaced = NamesBehind({norm, last});
  return rewriter.Replace(last, build, fused->output());
}

}  // namespace

absl::Status PrepareDenseBlocks(Rewriter& rewriter) {
  if (rewriter.target() != Target::kCpu) return absl::OkStatus();
  return rewriter.ForEachNode([&](Node* node) {
    if (node->pinned() || node->conditional()) return absl::OkStatus();
    if (node->Is<op::Concat>()) return ExtendEarlierConcat(rewriter, node);
    return node->Is<op::BatchNorm>() ? SpellAsScaleAndShift(rewriter, node) : absl::OkStatus();
  });
}

}  // namespace grapnel::passes
