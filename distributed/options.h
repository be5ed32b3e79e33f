#ifndef GRAPNEL_DISTRIBUTED_OPTIONS_H_
#define GRAPNEL_DISTRIBUTED_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "costs/devices/hardware.h"

// How a training step is spread over cards.

namespace grapnel {

// What the data-parallel ranks share out among them: ZeRO's stages 0 to 3. Each includes those
// before it. FSDP calls the last two SHARD_GRAD_OP and FULL_SHARD.
enum class ZeroStage { kNone, kOptimizer, kGradients, kAll };
constexpr std::string_view EnumNames(ZeroStage) { return "none optimizer gradients all"; }

// The software that runs the step. kFsdp is PyTorch op by op, as in LLM Foundry, and kTorchtitan
// compiles each layer. kMegatron is Megatron Core with Transformer Engine, as NeMo has it too.
// kMegatron2022 has no flash attention, and hides less of its communication.
enum class Framework { kFsdp, kTorchtitan, kMegatron, kMegatron2022, kNanotron };
constexpr std::string_view EnumNames(Framework) {
  return "fsdp torchtitan megatron megatron2022 nanotron";
}

struct DistributedOptions {
  static constexpr int64_t kMostGpus = 1 << 20, kMostMicroBatches = 1 << 14;

  int64_t gpus = 1;  // All of them. At 1, they are as many as `parallel` needs.
  // These two stand for the links of the card's own file.
  std::optional<int64_t> gpus_per_node;
  std::optional<double> node_gigabytes_per_second;  // Of each node's link to the others.

  // As in "tp=8,sp=1,pp=4,vp=2,cp=2,ep=8", or "auto". Data parallelism takes the cards that are
  // left. vp is the number of stages on each card, and interleaves them.
  std::string parallel;
  // By default it is kNone, and "auto" tries each.
  std::optional<ZeroStage> shard;
  // How many of the batch that is fed each replica takes in a step.
  int64_t micro_batches = 1;
  // The samples in a step, in place of `micro_batches`. For "auto" they are by default as many as
  // if each card were a replica.
  std::optional<int64_t> global_batch;
  // By default it follows from the layout and the device's runtime; see frameworks.h.
  std::optional<Framework> framework;
  // Whether tensor parallelism's collectives run beside the products next to them. By default,
  // only Megatron's do.
  std::optional<bool> overlaps_tensor_parallel;
  // In fp8, each row of an operand has a scale of its own. That is more exact, and slower.
  bool fp8_row_scales = false;

  // Whether it asks for more than copies of the step that sum their gradients.
  bool is_sharded() const {
    return !parallel.empty() || shard || micro_batches != 1 || global_batch || framework ||
           fp8_row_scales || overlaps_tensor_parallel;
  }
  // The card, with the links that these options give it.
  Card Linked(Card card) const;
  absl::Status Validate() const;
};

}  // namespace grapnel

#endif  // GRAPNEL_DISTRIBUTED_OPTIONS_H_
