#ifndef GRAPNEL_DISTRIBUTED_FRAMEWORKS_H_
#define GRAPNEL_DISTRIBUTED_FRAMEWORKS_H_

#include <array>
#include <string>
#include <string_view>

#include "distributed/step_cost.h"

// What differs between the frameworks that run a sharded step: what their source says, and what
// their published steps say. None of this has been run on a GPU here.

namespace grapnel {

struct FrameworkRules {
  Runtime runtime = Runtime::kTrainer;
  bool has_flash_attention = true;
  // Stages get equal work. Otherwise they get equally many layers.
  bool balances_stages = false;
  bool gathers_again = false, repeats_whole_layers = false,
       fuses_gates = true;  // As in CheckpointRules.
  bool overlaps_tensor_parallel = false;
  // Whether gradients are summed beside the backward pass, and weights gathered beside the forward.
  // Gradients that are not sharded always are, as by DistributedDataParallel.
  bool overlaps_data_parallel = true;
  // Of a gradient's element in mixed precision: where micro-batches are summed, and on the wire.
  int summed_bytes = 4, reduced_bytes = 4;

  static FrameworkRules Of(Framework framework);
};

// Each is a factor on a price unless it says otherwise.
enum class StepTerm {
  // Kernels are timed alone and briefly. In a step they run for hours at the power limit, and are
  // those of the framework's libraries.
  kProducts,
  kAttention,
  kExperts,
  kOtherKernels,
  kHopperProducts,  // These two are on top of the others, from that generation on.
  kHopperAttention,
  kNarrowProducts,  // On top of the others, in fp8.
  kRowScales,       // On top of that, with a scale for each row.
  kDispatch,        // The host's microseconds for each kernel.
  kWeightTraffic,   // Bytes moved for each trained element in each micro-batch, to cast and sum.
  kLogitTraffic,    // Bytes moved for each logit, by a loss that widens them.
  kTensorExchanges,
  kTensorExposed,  // On top of that, where they run beside the products.
  kContextExchanges,
  kExpertExchanges,
  kExpertNetwork,  // On top of that between nodes, where a token goes once to each node it needs.
  kDataExchanges,
  kDataScaling,  // The share that they grow by, for each doubling of the nodes that they span.
  kSends,
  kInterference,  // The time that compute loses, over that of the exchanges beside it.
  kStragglers,  // The share of a pass that is lost to the slowest card, for each doubling of cards.
  kCrowding,  // The share that a pass grows by, if the allocator has no room for its unused blocks.
  // The rest are of memory.
  kActivations,
  kLogitCopies,      // Bytes held for each logit, beyond the graph's own.
  kGradientCopies,   // Bytes held for each trained element, while micro-batches are summed.
  kGatherSlack,      // What the allocator holds unused, over what tp gathers in one forward pass.
  kStateSlack,       // The same over the weights and their states.
  kActivationSlack,  // The same over the activations.
};
constexpr std::string_view EnumNames(StepTerm) {
  return "products attention experts other_kernels hopper_products hopper_attention "
         "narrow_products row_scales "
         "dispatch weight_traffic logit_traffic tensor_exchanges tensor_exposed context_exchanges "
         "expert_exchanges expert_network data_exchanges data_scaling sends interference "
         "stragglers crowding "
         "activations logit_copies gradient_copies gather_slack state_slack activation_slack";
}

struct FrameworkFit {
  std::array<double, static_cast<size_t>(StepTerm::kActivationSlack) + 1> terms{};

  double operator[](StepTerm term) const { return terms[static_cast<size_t>(term)]; }
  // As benchmarks/llm/training_accuracy.py wrote it.
  static const FrameworkFit& Of(Framework framework);
};

// FSDP for data parallelism alone, unless the device's runtime is the compiled one. Otherwise
// torchtitan if gradients are sharded, and Megatron if they are not.
Framework UsualFramework(const TrainingLayout& layout, const Device& device);

// A layout in each one's command-line flags, or nothing if it has no such layout. `batch` is the
// size of a micro-batch.
std::string TorchtitanFlags(const TrainingLayout& layout, int64_t batch, int64_t layers);
std::string MegatronFlags(const TrainingLayout& layout, int64_t batch,
                          const Ints& layers_of_stages);

}  // namespace grapnel

#endif  // GRAPNEL_DISTRIBUTED_FRAMEWORKS_H_
