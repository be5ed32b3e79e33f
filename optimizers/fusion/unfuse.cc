#include <cmath>
#include <numbers>

#include "graph/composite.h"
#include "graph/editing/expression.h"
#include "graph/editing/nesting.h"
#include "graph/op_traits.h"
#include "graph/standard_bodies.h"
#include "optimizers/passes.h"

// Expands fused ops into plain ones, in the order in which they compute.

namespace grapnel::passes {
namespace {

using enum BinaryKind;

Value* AddSide(Builder& build, const Node& node, Value* y) {
  const Epilogue& epilogue = *EpilogueOf(node.op());
  const EpilogueOperands at = LocateEpilogue(node.op(), node.inputs().size());
  Value* side = node.input(at.side);
  const std::optional<double> known_scale =
      at.side_scale < 0 ? 1 : node.input(at.side_scale)->facts.KnownScalar();
  if (epilogue.lazy_side && (known_scale == 0 || side->shape().Contradicts(node.output()->shape())))
    return y;
  side = build.Cast(side, y->dtype());
  if (at.side_scale >= 0) {
    Value* scale = build.Cast(node.input(at.side_scale), y->dtype());
    side = build.Binary(epilogue.lazy_side && !known_scale ? kMulNoNan : kMul, side, scale);
  }
  return build.Binary(kAdd, y, side);
}

absl::Status ExpandEpilogue(Rewriter& rewriter, Node* node) {
  Op core_op = node->op();
  const Epilogue epilogue = std::exchange(*EpilogueOf(core_op), {});
  const EpilogueOperands at = LocateEpilogue(node->op(), node->inputs().size());
  // Fused half precision rounds once, at the end.
  const DType stored = node->output()->dtype(), computed = IsHalf(stored) ? DType::kF32 : stored;
  Builder build(rewriter.graph(), *node);
  std::vector<Value*> inputs(node->inputs().begin(), node->inputs().begin() + at.first);
  for (Value*& input : inputs)
    input = input->dtype() == stored ? build.Cast(input, computed) : input;
  Node* core = node->Is<op::Affine>() ? nullptr : build.AddNode("core", core_op, inputs);
  RETURN_IF_ERROR(build.status());

  Value* y = core != nullptr ? core->output() : inputs[0];
  if (epilogue.scale) y = build.Binary(kMul, y, build.Cast(node->input(at.scale), computed));
  RETURN_IF_ERROR(build.status());
  if (epilogue.side && epilogue.bias_last) y = AddSide(build, *node, y);
  if (epilogue.bias) {
    Value* bias = build.Cast(node->input(at.bias), computed);
    y = core != nullptr ? build.Add("bias", op::BiasAdd{}, {y, bias}) : build.Binary(kAdd, y, bias);
  }
  RETURN_IF_ERROR(build.status());
  if (epilogue.side && !epilogue.bias_last) y = AddSide(build, *node, y);
  if (epilogue.activation != UnaryKind::kIdentity)
    y = build.Unary(epilogue.activation, y, epilogue.alpha);
  std::vector<Value*> results = {build.Cast(y, stored)};
  RETURN_IF_ERROR(build.status());
  for (int i = 1; i < node->output_count(); ++i) results.push_back(core->output(i));

  const std::vector<std::string> replaced = node->notes.replaced;
  rewriter.Replace(node, results);
  if (core != nullptr && core != results[0]->node() && !core->removed() && !replaced.empty()) {
    rewriter.graph().Rename(core, replaced.front());
  }
  return absl::OkStatus();
}

absl::Status ExpandGradientPair(Rewriter& rewriter, Node* node) {
  Builder build(rewriter.graph(), *node);
  std::vector<Value*> inputs = node->inputs();
  Op core_op = node->op();
  Value* other = nullptr;
  if (auto* norm = std::get_if<op::BatchNormGrad>(&core_op)) {
    norm->relu = norm->emits_masked = false;
    other = inputs[0] = build.Binary(kReluGrad, inputs[0], inputs.back());
    inputs.pop_back();
  } else {
    std::get<op::ConvBackpropFilter>(core_op).bias_grad = false;
    other = build.Add("bias_grad", op::BiasGrad{LayoutOf(core_op)}, {inputs[2]});
  }
  const Node* core = build.AddNode("core", core_op, inputs);
  RETURN_IF_ERROR(build.status());
  std::vector<Value*> results(node->output_count(), other);
  for (int i = 0; i < core->output_count(); ++i) results[i] = core->output(i);
  rewriter.Replace(node, results);
  return absl::OkStatus();
}

absl::Status ExpandMoments(Rewriter& rewriter, Node* node) {
  Builder build(rewriter.graph(), *node);
  op::Conv core = *node->As<op::Conv>();
  core.moments = false;
  Value* y = build.Add("core", core, node->inputs());
  Value* pixels = build.Constant("axes", Tensor::Indices(Iota(0, core.window.rank() + 1)));
  const auto mean_of = [&](Value* x) {
    return build.Add(op::Reduce{ReduceKind::kMean}, {x, pixels});
  };
  Value* mean = mean_of(y);
  Value* variance = mean_of(build.Unary(UnaryKind::kSquare, build.Binary(kSub, y, mean)));
  RETURN_IF_ERROR(build.status());
  rewriter.Replace(node, {y, mean, variance});
  return absl::OkStatus();
}

absl::Status ExpandComposite(Rewriter& rewriter, Node* node) {
  Builder build(rewriter.graph(), *node);
  std::vector<Value*> values = node->inputs();
  for (const CompositeStep& step : *node->As<op::Composite>()->steps)
    values.push_back(build.Add(OpName(step.op), step.op, OperandsOf(step, values)));
  return rewriter.Replace(node, build, values.back());
}

bool IsWrittenWhole(const Rewriter& rewriter, const Node& node) {
  if (!rewriter.writes_standard() || node.output_count() == 0 ||
      node.output()->dtype() != DType::kF32)
    return false;
  if (const auto* unary = node.As<op::Unary>())
    return rewriter.dialect().has_whole_gelu &&
           (unary->kind == UnaryKind::kGelu || unary->kind == UnaryKind::kGeluTanh);
  const auto* composite = node.As<op::Composite>();
  return rewriter.dialect().has_whole_layer_norm && composite != nullptr &&
         NormBody::Of(*composite) == NormBody{.centers = true};
}

// A graph that is built of these needs no pass to find them again.
bool KeepsStandardBody(const Rewriter& rewriter, const Node& node) {
  const auto* composite = node.As<op::Composite>();
  return composite != nullptr && rewriter.dialect().has_standard_bodies &&
         (rewriter.writes_standard() || rewriter.HostTakes(node.op())) &&
         (NormBody::Of(*composite) || RotaryBody::Of(*composite) || AttentionBody::Of(*composite));
}

bool NeedsExpanding(const Rewriter& rewriter, const Node& node) {
  if ((!IsFused(node.op()) && !node.Is<op::Affine>()) || IsWrittenWhole(rewriter, node) ||
      KeepsStandardBody(rewriter, node))
    return false;
  const DType dtype = node.output()->dtype();
  if (dtype == DType::kQI8) return false;
  // Fusion could not put these together again.
  const Epilogue* epilogue = EpilogueOf(node.op());
  const bool skips_side_at_run_time =
      epilogue != nullptr && epilogue->lazy_side && !node.inputs().back()->facts.constant;
  return rewriter.writes_standard() || (!IsHalf(dtype) && !skips_side_at_run_time);
}

// Only the fused convolution has packed images or filters that are not HWIO.
bool HasFusedOnlyLayout(const Node& node) {
  const auto* conv = node.As<op::Conv>();
  return conv != nullptr && IsFloat(node.output()->dtype()) && conv->epilogue.empty() &&
         (conv->window.layout == Layout::kPacked4 || conv->filter == FilterLayout::kOihw ||
          conv->filter == FilterLayout::kPacked4);
}

// An activation that the standard formats lack, in ops that they have. Null for any other function.
Value* SpellActivation(Builder& build, UnaryKind kind, Value* x, const Dialect& dialect) {
  const auto halved_and_gated = [&](UnaryKind gate, Value* argument) {
    Value* share = build.Binary(kAdd, build.Unary(gate, argument), 1.0);
    return build.Binary(kMul, build.Binary(kMul, x, 0.5), share);
  };
  if (kind == UnaryKind::kSwish) return build.Binary(kMul, x, build.Unary(UnaryKind::kSigmoid, x));
  if (kind == UnaryKind::kHardSwish && !dialect.has_hard_swish) {
    Value* gate = build.Unary(UnaryKind::kRelu6, build.Binary(kAdd, x, 3.0));
    return build.Binary(kMul, build.Binary(kMul, x, 1.0 / 6), gate);
  }
  // ONNX Runtime finds it only with a division.
  if (kind == UnaryKind::kGelu)
    return halved_and_gated(UnaryKind::kErf, build.Binary(kDiv, x, std::numbers::sqrt2));
  if (kind == UnaryKind::kGeluTanh) {
    Value* cube = build.Binary(kMul, build.Binary(kMul, x, x), x);
    Value* sum = build.Binary(kAdd, x, build.Binary(kMul, cube, 0.044715));
    return halved_and_gated(UnaryKind::kTanh,
                            build.Binary(kMul, sum, std::sqrt(2 / std::numbers::pi)));
  }
  return nullptr;
}

}  // namespace

absl::Status Unfuse(Rewriter& rewriter) {
  if (!rewriter.writes_standard()) RETURN_IF_ERROR(InlineCalls(rewriter.graph()));
  if (!rewriter.graph().NodesOf<op::Composite>().empty()) {
    RETURN_IF_ERROR(rewriter.ForEachNode([&](Node* node) {
      return node->Is<op::Composite>() && !IsWrittenWhole(rewriter, *node) &&
                     !KeepsStandardBody(rewriter, *node)
                 ? ExpandComposite(rewriter, node)
                 : absl::OkStatus();
    }));
  }
  RETURN_IF_ERROR(rewriter.ForEachNode([&](Node* node) {
    const bool has_epilogue = NeedsExpanding(rewriter, *node) && EpilogueOf(node->op()) != nullptr;
    const bool converts = (has_epilogue && ToChannelsLast(node->op(), node->inputs().size())) ||
                          (!rewriter.dialect().has_oihw_filters && HasFusedOnlyLayout(*node));
    return converts ? ConvertToChannelsLast(rewriter, node) : absl::OkStatus();
  }));
  return rewriter.ForEachNode([&](Node* node) {
    if (!NeedsExpanding(rewriter, *node)) return absl::OkStatus();
    if (GivesMoments(node->op())) return ExpandMoments(rewriter, node);
    return EpilogueOf(node->op()) != nullptr ? ExpandEpilogue(rewriter, node)
                                             : ExpandGradientPair(rewriter, node);
  });
}

absl::Status LowerToStandard(Rewriter& rewriter) {
  RETURN_IF_ERROR(Unfuse(rewriter));
  return rewriter.ForEachNode([&](Node* node) {
    const auto* unary = node->As<op::Unary>();
    if (unary == nullptr || IsWrittenWhole(rewriter, *node)) return absl::OkStatus();
    Builder build(rewriter.graph(), *node);
    Value* parts = SpellActivation(build, unary->kind, node->input(0), rewriter.dialect());
    return parts != nullptr ? rewriter.Replace(node, build, parts) : build.status();
  });
}

}  // namespace grapnel::passes
