#ifndef GRAPNEL_PLAN_KERNEL_CHOICE_H_
#define GRAPNEL_PLAN_KERNEL_CHOICE_H_

#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "plan/convolution/direct.h"
#include "plan/convolution/winograd.h"

namespace grapnel {

// The name of each kernel in reports.
#define GRAPNEL_KERNELS(ROW)                                                \
  ROW(kUnknown, "unknown") /* The op or a shape is. */                      \
  ROW(kNone, "none")       /* A view, or a result that is there already. */ \
  ROW(kReference, "reference")                                              \
  ROW(kStridedCopy, "strided copy")                                         \
  ROW(kPatchCopy, "patch copy")                                             \
  ROW(kRowGather, "row gather")                                             \
  ROW(kTypedLoop, "typed loop")                                             \
  ROW(kVectorLoop, "vector loop")                                           \
  ROW(kVectorSum, "vector sum")                                             \
  ROW(kVectorWindow, "vector window")                                       \
  ROW(kSeparableTaps, "separable taps")                                     \
  ROW(kVectorChain, "vector chain")                                         \
  ROW(kRowNorm, "row norm")                                                 \
  ROW(kAttention, "attention")                                              \
  ROW(kRecurrent, "recurrent")                                              \
  ROW(kControlFlow, "control flow")                                         \
  ROW(kStepByStep, "step by step")                                          \
  ROW(kOneDnn, "onednn")                                                    \
  ROW(kDirect, "direct")                                                    \
  ROW(kWinograd, "winograd")                                                \
  ROW(kDepthwise, "depthwise")                                              \
  ROW(kDepthFirst, "depth first")                                           \
  ROW(kAttentionGradient, "attention gradient")                             \
  ROW(kDirectGradient, "direct gradient")                                   \
  ROW(kWinogradGradient, "winograd gradient")                               \
  ROW(kInteger, "integer")                                                  \
  ROW(kNarrowWeights, "narrow weights")                                     \
  ROW(kRoundedInputs, "rounded inputs")                                     \
  ROW(kByteLoop, "byte loop")                                               \
  ROW(kExperts, "experts")                                                  \
  ROW(kGpuLoop, "own kernel")                                               \
  ROW(kCudnn, "cudnn")                                                      \
  ROW(kCublas, "cublas")

enum class KernelId {
#define GRAPNEL_KERNEL_ID(id, name) id,
  GRAPNEL_KERNELS(GRAPNEL_KERNEL_ID)
#undef GRAPNEL_KERNEL_ID
};

// How one of our own convolutions divides its work.
using Blocking = std::variant<std::monostate, WinogradPlan, DirectPlan, BlockPlan>;

// The kernel that runs a node. It is what is priced, and a backend prepares it as it is told.
struct KernelChoice {
  KernelId id = KernelId::kUnknown;
  bool converts = false;  // It runs on copies of its tensors; see conversion.h.
  bool in_bf16 = false;
  bool leaves_card = false;                  // It is the host's, in a plan for a GPU.
  std::shared_ptr<const Blocking> blocking;  // For our own convolutions.
  std::vector<KernelChoice> steps;           // For kStepByStep, and the products of others.

  // For a composite: whether it has a kernel of its own.
  bool IsOnePass() const {
    return id != KernelId::kStepByStep && id != KernelId::kReference && id != KernelId::kUnknown;
  }

  // As in "vector loop", "winograd F(4x4,3x3), converted" or "host: reference".
  std::string Name() const;
};

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_KERNEL_CHOICE_H_
