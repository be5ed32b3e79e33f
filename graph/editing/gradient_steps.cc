#include "graph/editing/gradient_steps.h"

#include <algorithm>
#include <ranges>

#include "base/status.h"
#include "graph/editing/backward.h"
#include "graph/standard_bodies.h"

namespace grapnel {
namespace {

std::vector<const Node*> StepsBehind(const Graph& graph, const Values& results) {
  std::vector<bool> is_needed(graph.id_limit());
  for (const Value* result : results) is_needed[result->node()->id()] = true;
  std::vector<const Node*> steps;
  const std::vector<Node*> nodes = graph.nodes();
  for (const Node* node : std::views::reverse(nodes)) {
    const Facts& result = node->output()->facts;
    if (!is_needed[node->id()] || node->Is<op::Input, op::Constant>() ||
        (IsIndex(result.dtype()) && result.KnownInts()))
      continue;
    steps.push_back(node);
    for (const Value* value : node->inputs()) is_needed[value->node()->id()] = true;
  }
  std::ranges::reverse(steps);
  return steps;
}

}  // namespace

absl::StatusOr<GradientSteps> GradientSteps::Of(const Op& op, const std::vector<Facts>& in) {
  GradientSteps spelled;
  ArrayBuilder build(spelled.graph, "steps");
  for (const Facts& facts : in) {
    spelled.operands.push_back(facts.constant
                                   ? build.Constant("operand", *facts.constant)
                                   : build.Add("operand", op::Input{"", facts.type}, {}));
  }
  const Values& given = spelled.operands;
  const auto differentiate = [&](const op::Composite& forward, const Values& operands, Value* dy,
                                 const Ints& sources) {
    std::vector<bool> wanted(operands.size());
    for (const int64_t source : sources) wanted[source] = true;
    Backward backward(build, operands, {nullptr}, {dy}, wanted);
    backward.ThroughSteps(forward);
    for (const int64_t source : sources) spelled.results.push_back(backward.gradients()[source]);
  };
  if (const auto* norm = std::get_if<op::NormGrad>(&op)) {
    using enum NormBody::Operand;
    Value* axes = build.Constant("axes", Tensor::Indices({-1}));
    Value* epsilon = build.Constant("epsilon", Tensor::Scalar(in[1].dtype(), norm->epsilon));
    // The bias's values play no part, so the scale stands for it.
    differentiate(NormBody{norm->centers}.ToOp(), {given[1], axes, epsilon, given[2], given[2]},
                  given[0], {kX, kScale, kBias});
  } else {
    using enum AttentionBody::Operand;
    differentiate({CompositeKind::kAttention, std::get<op::AttentionGrad>(op).steps},
                  {given.begin(), given.end() - 1}, given.back(), {kQ, kK, kV});
  }
  RETURN_IF_ERROR(build.status());
  spelled.steps = StepsBehind(spelled.graph, spelled.results);
  return spelled;
}

}  // namespace grapnel
