#include "optimizers/training/straight_through.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "graph/editing/backward.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"

// Rounding has a slope of zero, so training takes it to have a slope of one. Integers carry no
// gradient, so each quantized tensor gets a real twin that does: x / scale, where that is in range.
// The ops that move or clip the integers are repeated on the twin, and the reals that come out take
// the twin's gradient.
//
//   dequantize(transpose(quantize(x, s)), s)  has the gradient of  transpose(x / s) * s
//
// The twins' forward values are dropped unless a gradient rule reads them. Scales are not trained.

namespace grapnel {
namespace {

// A scale or a zero point, in a shape that broadcasts over the first operand of `conversion`.
Expr SpreadOver(const Node& conversion, Expr parameter, const Granularity& granularity) {
  const Expr x = parameter.build().Of(conversion.input(0));
  if (parameter.shape().elements() == 1) return parameter.Reshape({});
  if (granularity.block == 0) return parameter.Along(granularity.axis, x.Rank());
  return parameter.Gather(
      x.Positions(granularity.axis).Apply(BinaryKind::kFloorDiv, granularity.block),
      granularity.axis);
}

class RealTwins {
 public:
  explicit RealTwins(Graph& graph) : graph_(graph) {}

  absl::Status Visit(Node* node) {
    if (twins_.empty() && !node->Is<op::Quantize>()) return absl::OkStatus();
    ArrayBuilder build(graph_, node->name() + "/unrounded");
    if (node->Is<op::Quantize>()) {
      Start(build, *node);
    } else if (node->Is<op::Cast>()) {
      PassCast(build, *node);
    } else if (std::ranges::none_of(node->inputs(), [&](Value* in) { return HasTwin(in); })) {
      return absl::OkStatus();
    } else if (const auto* dequantize = node->As<op::Dequantize>()) {
      End(build, *node, dequantize->granularity);
    } else if (node->verbatim() != nullptr) {
      Refuse(build, *node);
    } else {
      Repeat(*node);
    }
    return build.status();
  }

 private:
  bool HasTwin(const Value* value) const { return twins_.contains(value); }

  void Start(ArrayBuilder& build, const Node& node) {
    const Granularity& granularity = node.As<op::Quantize>()->granularity;
    // A scale that is computed from x may also be applied by a plain product, further on.
    const auto* stop = node.input(1)->node()->As<op::Identity>();
    if (stop == nullptr || !stop->stops_gradient)
      RedirectGradient(build.Of(node.input(1)), nullptr);
    const DType dtype = node.output()->dtype();
    const Expr zero =
        build.Of(node.input(2))
            .Then(op::Dequantize{}, {build.Scalar(DType::kF32, 1), build.Scalar(dtype, 0)});
    const Expr steps =
        build.Of(node.input(0)) / SpreadOver(node, build.Of(node.input(1)), granularity);
    const Expr uncut = steps.Map(UnaryKind::kRound) + SpreadOver(node, zero, granularity);
    const double count = IsNibble(dtype) ? 16 : std::exp2(8 * SizeOf(dtype));
    const bool is_signed = dtype == DType::kI4 || dtype == DType::kI8 || dtype == DType::kI16;
    const double least = is_signed ? -count / 2 : 0;
    twins_[node.output()] = (uncut >= least).And(uncut < least + count).Choose(steps, 0);
  }

  void End(ArrayBuilder& build, const Node& node, const Granularity& granularity) {
    if (!HasTwin(node.input(0))) return;
    const Expr scale = WithGradientOf(build.Of(node.input(1)), nullptr);
    RedirectGradient(build.Of(node.output()), build.Of(twins_[node.input(0)]).As(scale.dtype()) *
                                                  SpreadOver(node, scale, granularity));
    if (build.status().ok()) dequantized_.insert(build.added().back()->output());
  }

  void PassCast(ArrayBuilder& build, const Node& cast) {
    Value *from = cast.input(0), *to = cast.output();
    if (HasTwin(from) && IsFloat(to->dtype())) {
      RedirectGradient(build.Of(to), build.Cast(twins_[from], to->dtype()));
    } else if (IsInteger(to->dtype()) && (HasTwin(from) || IsIntegerProduct(*from->node()))) {
      Value* twin = HasTwin(from) ? twins_[from] : build.Cast(from, DType::kF32);
      twins_[to] = twin;
    }
  }

  // Products of integers are spelled in reals, and the cast of their sums rounds nothing.
  bool IsIntegerProduct(const Node& node) const {
    return node.Is<op::MatMul, op::Conv>() &&
           std::ranges::any_of(node.inputs(), [&](Value* in) { return dequantized_.contains(in); });
  }

  // An op that takes no reals, such as a shift, ends the twin.
  void Repeat(const Node& node) {
    if (node.output_count() == 0 || ReadsOnlyShapes(node.op()) || node.Is<op::ArgReduce>()) return;
    ArrayBuilder build(graph_, node.name() + "/unrounded");
    const DType dtype = node.output()->dtype();
    Values operands = node.inputs();
    bool reads_twin = false;
    for (size_t i = 0; i < operands.size(); ++i) {
      const bool may_be_index = IsIndex(dtype) && i > 0 && !node.Is<op::Binary, op::Select>();
      if (operands[i]->dtype() != dtype || may_be_index) continue;
      reads_twin |= HasTwin(operands[i]);
      // A clip or a pool decides by the integers themselves.
      operands[i] = WithGradientOf(build.Of(operands[i]).As(DType::kF32),
                                   HasTwin(operands[i]) ? twins_[operands[i]] : nullptr);
    }
    const Values results = build.AddAll(node.op(), operands, node.output_count());
    for (int i = 0; reads_twin && build.status().ok() && i < node.output_count(); ++i) {
      if (IsFloat(results[i]->dtype())) twins_[node.output(i)] = results[i];
    }
  }

  // The twin of an op that is not understood has no gradient, and says so if one is needed.
  void Refuse(ArrayBuilder& build, const Node& node) {
    Values read;
    for (const Value* value : node.inputs()) {
      if (HasTwin(value)) read.push_back(twins_[value]);
    }
    Node* twin =
        build.AddNode("unknown", op::Opaque{{.name = node.verbatim()->name, .pure = true}}, read);
    for (int i = 0; build.status().ok() && i < node.output_count(); ++i) {
      Value *result = graph_.OutputOf(twin, i).value(), *own = node.output(i);
      const bool is_whole = IsInteger(own->dtype()) || IsNibble(own->dtype());
      result->facts.type = {is_whole ? DType::kF32 : own->dtype(), own->shape()};
      if (is_whole) {
        twins_[own] = result;
      } else {
        RedirectGradient(build.Of(own), result);
      }
    }
  }

  Graph& graph_;
  absl::flat_hash_map<const Value*, Value*> twins_;  // In f32, and in steps of the scale.
  absl::flat_hash_set<const Value*> dequantized_;
};

}  // namespace

absl::Status PassGradientsThroughQuantization(Graph& graph) {
  ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(graph));
  RealTwins twins(graph);
  for (Node* node : order) RETURN_IF_ERROR(Within(twins.Visit(node), node->Label()));
  graph.Prune();
  return absl::OkStatus();
}

}  // namespace grapnel
