#include "costs/estimator.h"

#include <algorithm>

#include "base/status.h"
#include "plan/memory_plan.h"

namespace grapnel {

Shape AssumeSizes(const Shape& shape) {
  Shape assumed = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!shape[axis].known()) assumed.at(axis) = axis == 0 ? 1 : kAssumedSize;
  }
  return assumed;
}

Cost Estimator::Roofline(const Work& work, const std::optional<WinogradChoice>& winograd) const {
  const double fused = 2 * static_cast<double>(work.macs);
  const double other = std::max(static_cast<double>(work.flops) - fused, 0.0);
  Cost cost{.work = work,
            .compute_us = (fused / device_.fma_gflops + other / device_.vector_gflops) / 1e3,
            .memory_us = static_cast<double>(work.bytes) / device_.gigabytes_per_second / 1e3};
  if (winograd) {
    cost.winograd = true;
    cost.compute_us = winograd->compute_us + other / device_.vector_gflops / 1e3;
    cost.memory_us += winograd->filter_us;
  }
  const double roof = std::max(cost.compute_us, cost.memory_us);
  cost.time_us = roof + device_.launch_us;
  cost.bound = cost.compute_us > cost.memory_us ? Bound::kCompute : Bound::kMemory;
  if (roof < device_.launch_us) cost.bound = Bound::kLaunch;
  return cost;
}

Cost Estimator::Price(const Node& node) const {
  if (IsFree(node.op())) return {};
  std::vector<Type> in, out = node.output_types();
  for (const Value* value : node.inputs()) in.push_back(value->facts.type);
  bool countable = !node.Is<op::Opaque>();
  Work known;
  for (std::vector<Type>* types : {&in, &out}) {
    for (Type& type : *types) {
      if (unknown_sizes_ == kAssume) type.shape = AssumeSizes(type.shape);
      const bool sized = type.is_static() && type.shape.Validate().ok();
      if (sized) known += {.bytes = type.bytes()};
      countable = countable && sized;
    }
  }
  if (countable) {
    const bool constant_filter = in.size() > 1 && node.input(1)->facts.constant;
    return Roofline(CountWork(node.op(), in, out),
                    ChooseWinograd(node.op(), in, out, constant_filter, device_));
  }
  Cost cost = Roofline(known);
  cost.bound = Bound::kUnknown;
  return cost;
}

absl::StatusOr<GraphCost> Estimator::Price(const Graph& graph) const {
  ASSIGN_OR_RETURN(const MemoryPlan plan, PlanMemory(graph));
  GraphCost total{.weight_bytes = plan.weight_bytes,
                  .activation_bytes = SaturatingAdd(plan.arena_bytes, plan.input_bytes),
                  .workspace_bytes = plan.workspace_bytes};
  for (const Node* node : plan.order) {
    if (node->Is<op::Input, op::Output, op::Constant>()) continue;
    const Cost cost = Price(*node);
    total.nodes.push_back({node, cost});
    total.work += cost.work;
    total.time_us += cost.time_us;
  }
  return total;
}

}  // namespace grapnel
