#ifndef GRAPNEL_OPTIMIZERS_TRAINING_CHECKPOINT_POLICY_H_
#define GRAPNEL_OPTIMIZERS_TRAINING_CHECKPOINT_POLICY_H_

#include <string_view>

namespace grapnel {

// What the backward pass computes again, in place of keeping it.
//
//   kAttention  the scores and their softmax, as Megatron's selective recomputation does
//   kSelective  all but attention, reduce-scatters and every other product, as torchtitan's does
//   kLayers     all of each layer, from its input
enum class Checkpoint { kNone, kAttention, kSelective, kLayers };
constexpr std::string_view EnumNames(Checkpoint) { return "none attention selective layers"; }

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_TRAINING_CHECKPOINT_POLICY_H_
