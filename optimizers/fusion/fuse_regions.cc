#include <algorithm>

#include "graph/composite.h"
#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "graph/standard_bodies.h"
#include "optimizers/passes.h"
#include "plan/ops/chain.h"

namespace grapnel::passes {
namespace {

using Nodes = std::vector<Node*>;

// Builds each candidate's composite, and keeps the one that saves most, if any saves.
absl::Status FuseBest(Rewriter& rewriter, CompositeKind kind,
                      const std::vector<Nodes>& candidates) {
  const auto enclose = [&](const Nodes& nodes, Builder& build) {
    const CompositeCall call = MakeComposite(kind, nodes);
    return build.AddNode("fused", call.composite, call.operands);
  };
  PricedOptions options = rewriter.NewOptions();
  std::vector<const Nodes*> fusable;
  for (const Nodes& nodes : candidates) {
    Builder trial(rewriter.graph(), *nodes.back());
    const Node* composite = enclose(nodes, trial);
    RETURN_IF_ERROR(trial.status());
    if (const Cost fused = rewriter.Price(*composite); fused.kernel.IsOnePass()) {
      options.Add(fusable.size(), *composite, fused.time_us);
      for (const Node* node : nodes)
        options.Add(fusable.size(), *node, rewriter.Price(*node).time_us, /*weight=*/-1);
      fusable.push_back(&nodes);
    }
    rewriter.Discard(trial);
  }
  if (fusable.empty()) return absl::OkStatus();
  const Nodes* best = fusable[options.Pick(*fusable[0]->back(), "region")];
  Builder build(rewriter.graph(), *best->back());
  return rewriter.ReplaceIfOneKernelPays(*best, build, enclose(*best, build));
}

bool IsFloatConv(const Node* node) {
  return node != nullptr && node->Is<op::Conv>() && node->output()->dtype() == DType::kF32;
}

// The convolution that alone reads `node`, as its image.
Node* NextConv(const Node& node) {
  Node* reader = SoleReader(node.output());
  return IsFloatConv(reader) && reader->input(0) == node.output() ? reader : nullptr;
}

// project(depthwise(expand(x))), or either pair  ->  one pass
absl::Status FuseBlock(Rewriter& rewriter, Node* node) {
  // A filter of one input per group, in either spelling.
  const Shape& filter = node->input(1)->shape();
  if (node->As<op::Conv>()->filter != FilterLayout::kDepthwise &&
      (filter.rank() != 4 || filter[2] != 1))
    return absl::OkStatus();
  Node *before = node->input(0)->node(), *after = NextConv(*node);
  std::vector<Nodes> candidates;
  if (IsFloatConv(before) && NextConv(*before) == node) {
    candidates.push_back({before, node});
    if (after != nullptr) candidates.push_back({before, node, after});
  }
  if (after != nullptr) candidates.push_back({node, after});
  return FuseBest(rewriter, CompositeKind::kBlock, candidates);
}

// conv(relu(x * scale + shift)), conv(x * gate)  ->  the step, done as the convolution loads x
absl::Status FusePrologue(Rewriter& rewriter, Node* node) {
  Node* step = node->input(0)->node();
  if (!step->Is<op::Affine, op::Unary, op::Binary>() || NextConv(*step) != node)
    return absl::OkStatus();
  return FuseBest(rewriter, CompositeKind::kPrologue, {{step, node}});
}

// activation(matmul(x, w)) * gate  ->  the product, done while the matmul's rows are in cache
absl::Status FuseGate(Rewriter& rewriter, Node* node) {
  std::vector<Nodes> candidates;
  for (const Value* factor : node->inputs()) {
    if (factor->node()->Is<op::MatMul>() && SoleReader(factor) == node)
      candidates.push_back({factor->node(), node});
  }
  return FuseBest(rewriter, CompositeKind::kGatedProduct, candidates);
}

// norm(x + residual)  ->  one pass, where no epilogue has taken the sum
absl::Status FuseResidual(Rewriter& rewriter, Node* node) {
  std::optional<NormBody> body = NormBody::Of(*node->As<op::Composite>());
  Value *x = nullptr, *residual = nullptr;
  if (!body || body->adds_residual ||
      !match::Inner(match::Add(match::Any(&x), match::Any(&residual)))(node->input(0)) ||
      x->shape() != residual->shape())
    return absl::OkStatus();
  body->adds_residual = true;
  std::vector<Value*> operands = node->inputs();
  operands[NormBody::kX] = x;
  operands.push_back(residual);
  Builder build(rewriter.graph(), *node);
  Node* fused = build.AddNode("norm", body->ToOp(), operands);
  return rewriter.ReplaceIfOneKernelPays({node->input(0)->node(), node}, build, fused);
}

absl::Status FuseAroundRows(Rewriter& rewriter, Node* node) {
  if (node->Is<op::Composite>()) return FuseResidual(rewriter, node);
  const auto* binary = node->As<op::Binary>();
  return binary != nullptr && binary->kind == BinaryKind::kMul ? FuseGate(rewriter, node)
                                                               : absl::OkStatus();
}

bool IsAmong(const Nodes& nodes, const Node* node) { return std::ranges::count(nodes, node) > 0; }

// Turns a list that has readers first into a chain's steps. Bytes that others dequantize too are
// dequantized again, since reading them costs less than reading their floats.
Nodes ChainSteps(Nodes nodes, auto fits) {
  for (size_t i = 0, own = nodes.size(); i < own; ++i) {
    for (const Value* value : nodes[i]->inputs()) {
      if (nodes.size() < kMaxCompositeSteps && value->node()->Is<op::Dequantize>() &&
          !IsAmong(nodes, value->node()) && fits(value->node()))
        nodes.push_back(value->node());
    }
  }
  std::ranges::reverse(nodes);
  return nodes;
}

bool IsLookedUp(const Nodes& steps) {
  std::vector<Facts> in;
  for (const Value* operand : MakeComposite(CompositeKind::kChain, steps).operands)
    in.push_back(operand->facts);
  return TableOperand(in, steps.back()->output()->facts.type).has_value();
}

// Any tree of elementwise ops on one shape  ->  one pass
absl::Status FuseChain(Rewriter& rewriter, Node* root) {
  const auto fits = [&](const Node* node) {
    if (node->output_count() != 1 || node->pinned() || node->notes.device != root->notes.device ||
        !IsChainStep(node->op(), node->operands(), node->output()->facts.type,
                     root->output()->shape()))
      return false;
    // Only the CPU's kernel keeps bytes between its steps, and repeats rows.
    const auto is_row = [&](const Value* input) {
      return input->shape() != root->output()->shape() && input->shape().elements() != 1;
    };
    return rewriter.target() == Target::kCpu || ((node == root || !node->Is<op::Quantize>()) &&
                                                 std::ranges::none_of(node->inputs(), is_row));
  };
  if (!fits(root)) return absl::OkStatus();
  // A node joins once all its readers have, so the list has readers first.
  Nodes nodes = {root};
  const auto has_joined = [&](const Node* node) { return IsAmong(nodes, node); };
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const Value* value : nodes[i]->inputs()) {
      if (nodes.size() < kMaxCompositeSteps && !has_joined(value->node()) && fits(value->node()) &&
          std::ranges::all_of(value->uses(), has_joined, &Use::node)) {
        nodes.push_back(value->node());
      }
    }
  }
  Nodes steps = ChainSteps(nodes, fits);
  // A table costs the same for any steps, so a chain is cut short where that leaves one. Two steps
  // only requantize, which is cheap as it is.
  for (; root->Is<op::Quantize>() && !nodes.empty(); nodes.pop_back()) {
    if (Nodes last_steps = ChainSteps(nodes, fits);
        last_steps.size() > 2 && IsLookedUp(last_steps)) {
      steps = std::move(last_steps);
      break;
    }
  }
  return steps.size() > 1 ? FuseBest(rewriter, CompositeKind::kChain, {steps}) : absl::OkStatus();
}

}  // namespace

absl::Status FuseRegions(Rewriter& rewriter) {
  if (rewriter.writes_standard()) return absl::OkStatus();
  for (auto* fuse : {FuseBlock, FusePrologue}) {
    if (rewriter.target() != Target::kCpu) break;
    RETURN_IF_ERROR(rewriter.ForEachNode(
        [&](Node* node) { return IsFloatConv(node) ? fuse(rewriter, node) : absl::OkStatus(); }));
  }
  RETURN_IF_ERROR(
      rewriter.ForEachNodeBackwards([&](Node* node) { return FuseChain(rewriter, node); }));
  if (rewriter.target() != Target::kCpu) return absl::OkStatus();
  return rewriter.ForEachNode([&](Node* node) { return FuseAroundRows(rewriter, node); });
}

}  // namespace grapnel::passes
