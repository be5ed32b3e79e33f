#include "plan/execution_plan.h"

#include "base/status.h"
#include "plan/tables/gpu_storage.h"

namespace grapnel {
namespace {

// Whether the kernel takes pixels that lie apart in this operand, or in its output for -1.
bool KernelTakesPitch(const KernelChoice& kernel, const Node& node, int operand) {
  if (kernel.converts) return false;
  if (kernel.id == KernelId::kVectorWindow) return node.Is<op::Pool>();
  if (const auto* block = std::get_if<BlockPlan>(kernel.blocking.get())) {
    const int image = block->expand.value_or(block->depthwise).image,
              side = block->project.value_or(block->depthwise).side;
    return operand < 0 ? side < 0 : operand == image && operand != side;
  }
  if (kernel.id != KernelId::kDirect && kernel.id != KernelId::kWinograd) return false;
  // Winograd reads and writes the same operands as the direct kernel.
  const std::vector<DirectPlan> direct =
      DirectCandidates(ConvStepsOf(node.op(), OperandFacts(node)), /*threads=*/1);
  if (direct.empty()) return false;
  const DirectPlan& plan = direct[0];
  // A product with a fed or transposed matrix reads both as whole matrices.
  if (plan.conv.image_is_transposed || (plan.conv.filter_is_fed && !plan.conv.gives_moments))
    return false;
  if (operand < 0) return plan.conv.side < 0 && !plan.conv.gives_moments;
  const bool also_scales = plan.prologue && plan.prologue->scale == operand;
  if (operand == plan.conv.gate || also_scales) return false;
  return operand == plan.conv.side ? kernel.id == KernelId::kDirect : operand == plan.conv.image;
}

}  // namespace

std::vector<Facts> OperandFacts(const Node& node) {
  std::vector<Facts> in;
  in.reserve(node.inputs().size());
  for (const Value* value : node.inputs()) in.push_back(value->facts);
  return in;
}

absl::StatusOr<ExecutionPlan> PlanForCpu(const Graph& graph, std::vector<KernelChoice> kernels,
                                         Sharing sharing) {
  MemoryRules rules{.overwrites = sharing != Sharing::kNothing};
  if (sharing == Sharing::kOperandsAndConcats) {
    rules.takes_pitch = [&](const Node& node, int operand) {
      return KernelTakesPitch(kernels[node.id()], node, operand);
    };
  }
  ASSIGN_OR_RETURN(MemoryPlan memory, PlanMemory(graph, rules));
  for (const Node* concat : graph.NodesOf<op::Concat>()) {
    const int64_t in_place = memory.BytesInPlace(*concat);
    if (in_place > 0 && in_place == KnownBytes(*concat->output()))
      kernels[concat->id()] = {KernelId::kNone};
  }
  for (const Node* node : memory.order) {
    if (node->output_count() > 0 && memory.places.at(node->output()).nested_in == node)
      kernels[node->id()] = {KernelId::kNone};
  }
  return ExecutionPlan{std::move(memory), std::move(kernels)};
}

absl::StatusOr<ExecutionPlan> PlanForGpu(const Graph& graph, std::vector<KernelChoice> kernels,
                                         bool stores_halves) {
  absl::flat_hash_set<const Value*> narrowed;
  if (stores_halves) {
    ASSIGN_OR_RETURN(narrowed, ValuesToNarrow(graph, kernels));
  }
  const auto bytes_of = [&](const Value& value) {
    return KnownBytes(value) / (narrowed.contains(&value) ? 2 : 1);
  };
  // A library may split a sum over passes, so nothing is computed in place.
  ASSIGN_OR_RETURN(MemoryPlan memory,
                   PlanMemory(graph, {.overwrites = false, .bytes_of = bytes_of}));
  return ExecutionPlan{std::move(memory), std::move(kernels), std::move(narrowed)};
}

}  // namespace grapnel
