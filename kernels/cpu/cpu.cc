#include "kernels/cpu/cpu.h"

#include "graph/op_traits.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/threads/parallel.h"
#include "kernels/reference/reference.h"

namespace grapnel::cpu {

static Prepared FromFamilies(const Task& task, auto*... families) {
  for (auto* family : {families...}) {
    if (std::optional<Prepared> kernel = family(task)) return *std::move(kernel);
  }
  return absl::InternalError(absl::StrCat("the kernel ", task.kernel.Name(), " does not take it"));
}

Prepared ReferenceKernel(const Task& task) { return reference::ReferenceBackend().Prepare(task); }
Prepared MovementKernel(const Task& task) { return FromFamilies(task, Movement); }
Prepared TypedLoopKernel(const Task& task) { return FromFamilies(task, TypedLoops); }
Prepared ByteLoopKernel(const Task& task) { return FromFamilies(task, ByteLoops); }
Prepared WindowKernel(const Task& task) { return FromFamilies(task, Windows); }
Prepared OneDnnKernel(const Task& task) { return FromFamilies(task, Convolutions, MatMuls); }
Prepared VectorLoopKernel(const Task& task) {
  return FromFamilies(task, Rotations, Elementwise, Reductions, Normalization, TrainingPasses);
}

Prepared PrepareTask(const Task& task) {
  if (task.kernel.converts) return Adapt(task);
#define GRAPNEL_PREPARE(kernel_id, name, prepare, record) \
  if (task.kernel.id == KernelId::kernel_id) return prepare(task);
  GRAPNEL_CPU_KERNELS(GRAPNEL_PREPARE)
#undef GRAPNEL_PREPARE
  return Unsupported("no backend takes it");
}

absl::StatusOr<Kernel> CpuBackend::Prepare(const Problem& problem) {
  SetThreadCount(threads_);
  return PrepareTask({problem, threads_});
}

void CpuBackend::BeginRun() { SetThreadCount(threads_); }

}  // namespace grapnel::cpu
