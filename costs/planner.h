#ifndef GRAPNEL_COSTS_PLANNER_H_
#define GRAPNEL_COSTS_PLANNER_H_

#include "absl/status/statusor.h"
#include "costs/demand.h"
#include "costs/devices/device.h"
#include "plan/execution_plan.h"

// Picks among the kernels that the backends list. Nothing else does.

namespace grapnel {

KernelChoice ChooseKernel(const Query& query, const Device& device);
// The same for an op that computes, on a CPU.
KernelChoice ChooseOnCpu(const Query& query, const Device& device);

struct PlanOptions {
  bool reference_only = false;
  bool beside_plugin = false;  // A plugin's backend may take any node.
};
absl::StatusOr<ExecutionPlan> MakePlan(const Graph& graph, const Device& device,
                                       const PlanOptions& options = {});

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_PLANNER_H_
