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

// Each of the CPU's kernels: its name in reports, the function in kernels/cpu that prepares it, and
// the function in costs/cpu that gives its record. Without either, nothing links. The planner asks
// for their offers in this order.
// clang-format off
#define GRAPNEL_CPU_KERNELS(ROW)                                                                  \
  ROW(kReference,         "reference",          ReferenceKernel,         ReferenceRecord)         \
  ROW(kStridedCopy,       "strided copy",       MovementKernel,          TypedLoopRecord)         \
  ROW(kPatchCopy,         "patch copy",         MovementKernel,          TypedLoopRecord)         \
  ROW(kRowGather,         "row gather",         MovementKernel,          TypedLoopRecord)         \
  ROW(kTypedLoop,         "typed loop",         TypedLoopKernel,         TypedLoopRecord)         \
  ROW(kByteLoop,          "byte loop",          ByteLoopKernel,          TypedLoopRecord)         \
  ROW(kVectorLoop,        "vector loop",        VectorLoopKernel,        FloatLoopRecord)         \
  ROW(kVectorSum,         "vector sum",         VectorLoopKernel,        FloatLoopRecord)         \
  ROW(kVectorWindow,      "vector window",      WindowKernel,            FloatLoopRecord)         \
  ROW(kSeparableTaps,     "separable taps",     WindowKernel,            FloatLoopRecord)         \
  ROW(kRowNorm,           "row norm",           RowNormKernel,           FloatLoopRecord)         \
  ROW(kVectorChain,       "vector chain",       ChainKernel,             ChainRecord)             \
  ROW(kAttention,         "attention",          AttentionKernel,         AttentionRecord)         \
  ROW(kByteAttention,     "byte attention",     ByteAttentionKernel,     ByteAttentionRecord)     \
  ROW(kRecurrent,         "recurrent",          RecurrentKernel,         RecurrentRecord)         \
  ROW(kStepByStep,        "step by step",       StepByStepKernel,        StepByStepRecord)        \
  ROW(kOneDnn,            "onednn",             OneDnnKernel,            OneDnnRecord)            \
  ROW(kDepthwise,         "depthwise",          BlockKernel,             BlockRecord)             \
  ROW(kDepthFirst,        "depth first",        BlockKernel,             BlockRecord)             \
  ROW(kDirect,            "direct",             DirectKernel,            DirectRecord)            \
  ROW(kWinograd,          "winograd",           WinogradKernel,          WinogradRecord)          \
  ROW(kPhased,            "phased",             PhasedKernel,            PhasedRecord)            \
  ROW(kAttentionGradient, "attention gradient", AttentionGradientKernel, AttentionGradientRecord) \
  ROW(kDirectGradient,    "direct gradient",    FilterGradientKernel,    DirectGradientRecord)    \
  ROW(kWinogradGradient,  "winograd gradient",  FilterGradientKernel,    WinogradGradientRecord)  \
  ROW(kInteger,           "integer",            IntegerKernel,           IntegerRecord)           \
  ROW(kIntegerWinograd,   "integer winograd",   IntegerWinogradKernel,   IntegerWinogradRecord)   \
  ROW(kNarrowWeights,     "narrow weights",     NarrowKernel,            NarrowRecord)            \
  ROW(kRoundedInputs,     "rounded inputs",     RoundedKernel,           RoundedRecord)           \
  ROW(kExperts,           "experts",            ExpertsKernel,           NarrowRecord)
// clang-format on

#define GRAPNEL_KERNELS(ROW)                                                \
  ROW(kUnknown, "unknown") /* The op or a shape is. */                      \
  ROW(kNone, "none")       /* A view, or a result that is there already. */ \
  ROW(kControlFlow, "control flow")                                         \
  GRAPNEL_CPU_KERNELS(ROW)                                                  \
  ROW(kGpuLoop, "own kernel")                                               \
  ROW(kCudnn, "cudnn")                                                      \
  ROW(kCublas, "cublas")

enum class KernelId {
#define GRAPNEL_KERNEL_ID(id, ...) id,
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
