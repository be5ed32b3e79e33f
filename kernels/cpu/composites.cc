#include <algorithm>

#include "graph/composite.h"
#include "kernels/cpu/families.h"

namespace grapnel::cpu {

// The steps' results lie in scratch memory.
Prepared StepByStepKernel(const Task& task) {
  const auto& composite = std::get<op::Composite>(task.op);
  ASSIGN_OR_RETURN(const std::vector<Facts> values, InferComposite(composite, Operands(task.in)));
  ScratchLayout scratch;
  std::vector<Kernel> kernels;
  Ints offsets;
  int64_t inner_bytes = 0, packed_bytes = 0;
  for (const CompositeStep& step : *composite.steps) {
    const Type& result = values[task.in.size() + kernels.size()].type;
    const Problem problem{.op = step.op,
                          .in = OperandsOf(step, values),
                          .out = {result},
                          .packed_weights = task.packed_weights,
                          .kernel = task.kernel.steps[kernels.size()]};
    ASSIGN_OR_RETURN(kernels.emplace_back(), PrepareTask({problem, task.threads}));
    inner_bytes = std::max(inner_bytes, kernels.back().scratch_bytes);
    packed_bytes += kernels.back().packed_bytes;
    offsets.push_back(
        scratch.Reserve(kernels.size() < composite.steps->size() ? result.bytes() : 0));
  }
  const int64_t inner_at = scratch.Reserve(inner_bytes);
  const auto run = [=](const Buffers& buffers) {
    std::vector<const void*> known(buffers.in.begin(), buffers.in.end());
    for (size_t i = 0; i < kernels.size(); ++i) {
      void* result = i + 1 < kernels.size() ? buffers.scratch + offsets[i] : buffers.out[0];
      RETURN_IF_ERROR(kernels[i].run(
          {OperandsOf((*composite.steps)[i], known), {&result, 1}, buffers.scratch + inner_at}));
      known.push_back(result);
    }
    return absl::OkStatus();
  };
  return Kernel{run, scratch.bytes(), packed_bytes};
}

}  // namespace grapnel::cpu
