#ifndef GRAPNEL_PLAN_EXECUTION_PLAN_H_
#define GRAPNEL_PLAN_EXECUTION_PLAN_H_

#include <vector>

#include "absl/container/flat_hash_set.h"
#include "plan/kernel_choice.h"
#include "plan/memory/memory_plan.h"

namespace grapnel {

// The order, the buffers and the kernels of one graph on one device. A price is the sum over a
// plan, and a session executes one.
struct ExecutionPlan : MemoryPlan {
  std::vector<KernelChoice> kernels;           // By node id.
  absl::flat_hash_set<const Value*> narrowed;  // The f32 values that are stored in 16 bits.

  const KernelChoice& KernelOf(const Node& node) const { return kernels[node.id()]; }
};

// What a set of kernels on the host can share with their neighbours.
enum class Sharing {
  kNothing,             // A plugin's: each result is dense, and overwrites no operand.
  kOperands,            // The reference's: a result may overwrite an operand.
  kOperandsAndConcats,  // Ours: a result may also lie among the channels of a Concat.
};

// These lay out memory for the kernels that were chosen, which are by node id. A Concat that its
// producers write whole is left with no kernel.
absl::StatusOr<ExecutionPlan> PlanForCpu(const Graph& graph, std::vector<KernelChoice> kernels,
                                         Sharing sharing);
absl::StatusOr<ExecutionPlan> PlanForGpu(const Graph& graph, std::vector<KernelChoice> kernels,
                                         bool stores_halves);

std::vector<Facts> OperandFacts(const Node& node);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_EXECUTION_PLAN_H_
