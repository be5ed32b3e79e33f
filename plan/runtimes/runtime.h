#ifndef GRAPNEL_PLAN_RUNTIMES_RUNTIME_H_
#define GRAPNEL_PLAN_RUNTIMES_RUNTIME_H_

#include <string_view>

namespace grapnel {

// What runs a model on a card that is priced: a graph runtime such as TensorRT, PyTorch op by op,
// torch.compile, or Grapnel's own CUDA backend, whose plan is a session's. The last three are made
// for language models: a server such as vLLM, a trainer with fused kernels such as Megatron, and
// one that runs PyTorch op by op on 16-bit weights. runtime_table.h has what each of the others
// launches.
enum class Runtime { kFused, kEager, kCompiled, kGrapnel, kServer, kTrainer, kEagerTrainer };
constexpr std::string_view EnumNames(Runtime) {
  return "fused eager compiled grapnel server trainer eager_trainer";
}
constexpr bool IsForLanguageModels(Runtime runtime) { return runtime >= Runtime::kServer; }

// The kinds of kernels whose speed differs from one runtime to the next.
// clang-format off
enum class CardKernel {
  kConv, kPointwiseConv, kGroupedConv, kDepthwise, kMatMul, kBatchedMatMul, kAttention, kNorm,
  kSoftmax, kElementwise, kBroadcast, kReduction, kWindow, kCopy, kCast, kLayout, kExperts,
  kCollective,
};
// clang-format on
constexpr std::string_view EnumNames(CardKernel) {
  return "conv pointwise_conv grouped_conv depthwise matmul batched_matmul attention norm softmax "
         "elementwise broadcast reduction window copy cast layout experts collective";
}
inline constexpr size_t kCardKernelCount = static_cast<size_t>(CardKernel::kCollective) + 1;

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_RUNTIMES_RUNTIME_H_
