#include "reports/prices/steps.h"

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "graph/op_traits.h"
#include "plan/memory/schedule.h"

namespace grapnel {

std::string StepLabel(const Op& op) {
  const auto* composite = std::get_if<op::Composite>(&op);
  if (composite != nullptr && composite->kind == CompositeKind::kQuantizedAttention)
    return "int8 attention";
  const bool in_integers =
      composite != nullptr && composite->kind == CompositeKind::kIntegerProduct;
  const bool is_narrow = composite != nullptr && composite->kind == CompositeKind::kNarrowProduct;
  if (!in_integers && !is_narrow &&
      (composite == nullptr || composite->kind != CompositeKind::kBf16Product))
    return OpSummary(op);
  // The conversions only spell out what the kernel's integers mean.
  std::vector<std::string> steps;
  for (const CompositeStep& step : *composite->steps) {
    if (!Holds<op::Dequantize, op::Quantize, op::Cast>(step.op))
      steps.push_back(OpSummary(step.op));
  }
  return absl::StrCat(in_integers ? "int8 " : "", absl::StrJoin(steps, ">"),
                      is_narrow ? ", narrow weights" : "");
}

std::string ResultText(const Node& node) {
  return node.output_count() > 0 ? node.output()->facts.type.ToString() : "";
}

std::string FormOf(const Node& node, const Work& work) {
  std::string form = absl::StrCat(OpSummary(node.op()), " ", work.flops, " ", ResultText(node));
  for (const Value* operand : node.inputs())
    absl::StrAppend(&form, " ", operand->facts.type.ToString());
  return form;
}

std::vector<StepBytes> MemoryOfSteps(const GraphCost& cost) {
  absl::flat_hash_set<const Value*> counted;
  std::vector<StepBytes> steps;
  steps.reserve(cost.nodes.size());
  for (const auto& [node, price] : cost.nodes) {
    StepBytes& step = steps.emplace_back();
    for (const Value* value : node->inputs()) {
      if (value->node()->Is<op::Constant>() && counted.insert(value).second)
        step.weight_bytes = SaturatingAdd(step.weight_bytes, KnownBytes(*value));
    }
    for (int output = 0; output < node->output_count() && price.bound != Bound::kNone; ++output)
      step.result_bytes = SaturatingAdd(step.result_bytes, KnownBytes(*node->output(output)));
  }
  return steps;
}

}  // namespace grapnel
