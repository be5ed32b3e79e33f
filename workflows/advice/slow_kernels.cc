#include <algorithm>
#include <map>

#include "base/status.h"
#include "base/text.h"
#include "graph/op_traits.h"
#include "workflows/advice/ideas.h"

// Steps that miss the fast kernels, because of their type or their op.

namespace grapnel::advice {
namespace {

bool TouchesDoubles(const NodeCost& step) {
  return std::ranges::count(step.node->inputs(), DType::kF64, &Value::dtype) > 0 ||
         std::ranges::count(step.node->output_types(), DType::kF64, &Type::dtype) > 0;
}

// Doubles come from constants, inputs and casts. Every other op takes its operands' type.
absl::StatusOr<std::optional<Op>> WithoutDoubles(const Node& node, bool /*is_in_body*/) {
  if (node.output_count() == 0 || node.output()->dtype() != DType::kF64) return std::nullopt;
  if (node.Is<op::Cast>()) return Op(op::Cast{DType::kF32});
  if (node.Is<op::Input>()) {
    op::Input input = *node.As<op::Input>();
    input.type.dtype = DType::kF32;
    return Op(std::move(input));
  }
  if (!node.Is<op::Constant>()) return std::nullopt;
  const Tensor& value = node.As<op::Constant>()->value;
  if (!value.stripped())
    return Op(op::Constant{Tensor::FromReals(DType::kF32, value.dims(), value.ToReals())});
  ASSIGN_OR_RETURN(Tensor stand_in, Tensor::Stripped(DType::kF32, value.dims()));
  return Op(op::Constant{std::move(stand_in)});
}

absl::StatusOr<Advice> TryFloats(Trials& trials, const Suspects& doubles) {
  ASSIGN_OR_RETURN(Model model, trials.Copy());
  RETURN_IF_ERROR(ChangeOps(model.graph, WithoutDoubles));
  for (auto& [name, value] : model.values) {
    if (value.dtype() == DType::kF64)
      value = Tensor::FromReals(DType::kF32, value.dims(), value.ToReals());
  }
  ASSIGN_OR_RETURN(const PricedModel changed, trials.Price(std::move(model)));
  return Advice{.kind = AdviceKind::kF64,
                .message = absl::StrCat("The model computes in f64, at ", trials.Label(doubles),
                                        ". Make its f64 inputs, constants and casts f32."),
                .nodes = doubles.names,
                .time_us = changed.cost.time_us};
}

bool PadsWithMirror(const Node& node) {
  return node.Is<op::Pad>() && node.As<op::Pad>()->mode != PadMode::kConstant;
}

// Zeros have a fast kernel, and a convolution takes them as its own padding.
absl::StatusOr<Advice> TryZeroPadding(Trials& trials, const Suspects& pads) {
  ASSIGN_OR_RETURN(Model model, trials.Copy());
  RETURN_IF_ERROR(ChangeOps(model.graph, [](const Node& node, bool) {
    return PadsWithMirror(node) ? std::optional<Op>(op::Pad{}) : std::nullopt;
  }));
  ASSIGN_OR_RETURN(const PricedModel changed, trials.Price(std::move(model)));
  return Advice{.kind = AdviceKind::kReferenceKernel,
                .message = absl::StrCat("Mirrored padding runs on a slow reference kernel, at ",
                                        trials.Label(pads),
                                        ". Pad with zeros, which changes results near the edges."),
                .nodes = pads.names,
                .time_us = changed.cost.time_us};
}

// What would take such a step's place is not known. So its results are priced as if they were fed,
// and its operands as if they were fetched.
absl::StatusOr<Advice> TryWithout(const Trials& trials, const Suspects& steps) {
  Graph graph = trials.priced().graph.Clone();
  for (const std::string& name : steps.names) {
    Node* node = graph.Find(name);
    for (Value* operand : std::vector(node->inputs()))
      RETURN_IF_ERROR(graph.Add("fetched", op::Output{}, {operand}).status());
    for (int i = 0; i < node->output_count(); ++i) {
      Value* result = node->output(i);
      ASSIGN_OR_RETURN(const Node* fed,
                       graph.Add("fed", op::Input{result->name(), result->facts.type}));
      graph.ReplaceAllUses(result, fed->output());
    }
    graph.RemoveIfUnused(node);
  }
  ASSIGN_OR_RETURN(const double time_us, trials.TimeOf(graph, trials.priced().device));
  return Advice{
      .kind = AdviceKind::kReferenceKernel,
      .message = absl::StrCat("The op ", Quoted(OpName(steps.slowest->node->op())),
                              " runs on a slow reference kernel, at ", trials.Label(steps),
                              ". Replace it with ops that have fast kernels, or take it out."),
      .nodes = steps.names,
      .time_us = time_us,
      .is_upper_bound = true};
}

}  // namespace

std::vector<Idea> NarrowDoubles(Trials& trials) {
  const Suspects doubles = trials.Where(TouchesDoubles);
  if (doubles.names.empty()) return {};
  return {{doubles.time_us, [&trials, doubles] { return TryFloats(trials, doubles); }}};
}

std::vector<Idea> AvoidReferenceKernels(Trials& trials) {
  if (trials.device().card) return {};
  std::map<std::string, Suspects> by_op;
  for (const NodeCost& step : trials.priced().cost.nodes) {
    if (step.cost.kernel.id == KernelId::kReference && !TouchesDoubles(step))
      by_op[PadsWithMirror(*step.node) ? "mirror" : OpName(step.node->op())].Add(step);
  }
  std::vector<Idea> ideas;
  ideas.reserve(by_op.size());
  for (const auto& [op, found] : by_op) {
    ideas.push_back({found.time_us, [&trials, steps = found] {
                       return PadsWithMirror(*steps.slowest->node) ? TryZeroPadding(trials, steps)
                                                                   : TryWithout(trials, steps);
                     }});
  }
  return ideas;
}

}  // namespace grapnel::advice
