#include "kernels/cpu/cpu.h"

#include "graph/op_traits.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/threads/parallel.h"
#include "kernels/reference/reference.h"

namespace grapnel::cpu {

Prepared PrepareTask(const Task& task) {
  using enum KernelId;
  if (task.kernel.converts) return Adapt(task);
  const auto from_families = [&](auto*... families) -> Prepared {
    for (auto* family : {families...}) {
      if (std::optional<Prepared> kernel = family(task)) return *std::move(kernel);
    }
    return absl::InternalError(
        absl::StrCat("the kernel ", task.kernel.Name(), " does not take it"));
  };
  switch (task.kernel.id) {
    case kReference:
      return reference::ReferenceBackend().Prepare(task);
    case kStridedCopy:
    case kPatchCopy:
    case kRowGather:
      return from_families(Movement);
    case kTypedLoop:
      return from_families(TypedLoops);
    case kVectorLoop:
    case kVectorSum:
      return from_families(Rotations, Elementwise, Reductions, Normalization, TrainingPasses);
    case kByteLoop:
      return from_families(ByteLoops);
    case kInteger:
      return IntegerKernel(task);
    case kNarrowWeights:
      return NarrowKernel(task);
    case kRoundedInputs:
      return RoundedKernel(task);
    case kAttentionGradient:
      return AttentionGradientKernel(task);
    case kDirectGradient:
    case kWinogradGradient:
      return FilterGradientKernel(task);
    case kVectorWindow:
    case kSeparableTaps:
      return from_families(Windows);
    case kOneDnn:
      return from_families(Convolutions, MatMuls);
    case kVectorChain:
      return ChainKernel(task);
    case kRowNorm:
      return RowNormKernel(task);
    case kAttention:
      return AttentionKernel(task);
    case kStepByStep:
      return StepByStep(task);
    case kRecurrent:
      return RecurrentKernel(task);
    case kDirect:
      return DirectKernel(task, std::get<DirectPlan>(*task.kernel.blocking));
    case kWinograd:
      return WinogradKernel(task, std::get<WinogradPlan>(*task.kernel.blocking));
    case kDepthwise:
    case kDepthFirst:
      return BlockKernel(task, std::get<BlockPlan>(*task.kernel.blocking));
    case kExperts:
      return ExpertsKernel(task);
    case kUnknown:
    case kNone:
    case kControlFlow:
    case kGpuLoop:
    case kCudnn:
    case kCublas:
      break;
  }
  return Unsupported("no backend takes it");
}

absl::StatusOr<Kernel> CpuBackend::Prepare(const Problem& problem) {
  SetThreadCount(threads_);
  return PrepareTask({problem, threads_});
}

void CpuBackend::BeginRun() { SetThreadCount(threads_); }

}  // namespace grapnel::cpu
