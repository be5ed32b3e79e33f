#ifndef GRAPNEL_DISTRIBUTED_STEP_COST_H_
#define GRAPNEL_DISTRIBUTED_STEP_COST_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "costs/devices/device.h"
#include "distributed/options.h"
#include "graph/graph.h"
#include "optimizers/training/checkpoint_policy.h"

// A training step's price by its parts, on one card or on many.

namespace grapnel {

// One way to run a step, with nothing left open.
struct TrainingLayout {
  int64_t dp = 1, tp = 1, pp = 1, cp = 1;
  int64_t ep = 1;  // It takes no cards of its own: it shares out the experts among dp's and cp's.
  bool sp = false;
  int64_t vp = 1;  // The stages on each card.
  ZeroStage shard = ZeroStage::kNone;
  Checkpoint checkpoint = Checkpoint::kNone;
  int64_t micro_batches = 1;
  Framework framework = Framework::kFsdp;
  bool overlaps_tensor_parallel = false;
  bool fp8_row_scales = false;

  int64_t gpus() const { return dp * tp * pp * cp; }
  // As DistributedOptions::parallel takes it.
  std::string Degrees() const;
};

// These add up to the step. They are those of the stage that computes longest.
struct StepTime {
  double forward_us = 0, backward_us = 0, update_us = 0;
  double recompute_us = 0;  // The forward work that checkpoints repeat.
  double host_us = 0;       // The card waits for the host to launch kernels, or to find memory.
  // What is exposed of each kind of communication. That includes the time that compute loses while
  // it shares the card with it.
  double data_us = 0, tensor_us = 0, context_us = 0, expert_us = 0, pipeline_us = 0;
  double bubble_us = 0;     // It waits for other stages.
  double straggler_us = 0;  // It waits for the slowest card of those that it exchanges with.

  double compute_us() const { return forward_us + backward_us + update_us + recompute_us; }
  double exposed_us() const { return data_us + tensor_us + context_us + expert_us + pipeline_us; }
  double total_us() const {
    return compute_us() + host_us + exposed_us() + bubble_us + straggler_us;
  }
};

// These add up to a card's peak.
struct StepMemory {
  int64_t weight_bytes = 0;  // With master copies, and the layers that are gathered.
  int64_t gradient_bytes = 0, optimizer_bytes = 0, activation_bytes = 0, workspace_bytes = 0;
  int64_t allocator_bytes = 0;  // What the allocator holds beyond its live tensors.
  int64_t library_bytes = 0;    // CUDA's context, and cuBLAS's and NCCL's buffers.

  // As PyTorch's max_memory_reserved() counts, which knows nothing of the libraries.
  int64_t reserved_bytes() const {
    return weight_bytes + gradient_bytes + optimizer_bytes + activation_bytes + workspace_bytes +
           allocator_bytes;
  }
  int64_t total_bytes() const { return reserved_bytes() + library_bytes; }
};

// kGather and kReduce are data parallelism's, and run beside the others.
enum class Activity { kForward, kBackward, kUpdate, kGather, kReduce };
constexpr std::string_view EnumNames(Activity) { return "forward backward update gather reduce"; }

struct TimelineSpan {
  Activity activity = Activity::kForward;
  int64_t micro_batch = -1;  // Or -1 for what is done once in a step.
  int64_t chunk = 0;         // Which of the card's `vp` stages.
  double start_us = 0, end_us = 0;
};

// One position in the pipeline. All its ranks have the same timeline and memory.
struct StageCost {
  int64_t first_rank = 0, ranks = 1;
  int64_t layers = 0;
  StepMemory memory;
  std::vector<TimelineSpan> timeline;
};

struct RankedLayout {
  TrainingLayout layout;
  double time_us = 0;
  int64_t peak_bytes = 0;
  double utilization = 0;
};

struct StepCost {
  TrainingLayout layout;
  StepTime time;
  StepMemory memory;  // Of the fullest card.
  bool fits = true;
  // Empty if the step was priced whole, with nothing sharded. Of the layout, only dp then counts.
  std::vector<StageCost> stages;

  int64_t samples = 0;  // In a step, on all cards.
  int64_t tokens = 0;   // Zero unless the first input is a matrix of integers.
  int64_t parameters = 0, trained_parameters = 0;  // Of the whole model.
  // The flops of the forward and backward products, over what all cards could do in the step's time
  // at their 16-bit peak. Nothing that is repeated counts, and attention counts without its mask.
  double utilization = 0;

  // Data parallelism's collectives on one card, hidden or not.
  int64_t buckets = 0;
  double all_reduce_us = 0;
  bool is_measured = false;  // Otherwise the links' speed is assumed.

  // For "auto": the layouts that fit, fastest first. Those that fill the card are listed only if
  // all do. The rest of this struct is the first one's, or if none fits, that of the one which
  // needs the least memory.
  std::vector<RankedLayout> ranking;
  int64_t layouts_tried = 0;
  // The layout in each one's flags. Either is empty if that framework has no such layout.
  std::string torchtitan_flags, megatron_flags;

  // These need the layout, and the last one the time. Samples are counted in the first input.
  void CountSamples(const Graph& step);
  void CountSamples(const Type& fed);
  void SetUtilization(double flops, const Device& device);
};

struct WholeRun {
  double steps = 0, days = 0, gpu_hours = 0;
  double cost = 0;  // In the currency of the price.
};
// For so many tokens, or samples where the step has no tokens.
WholeRun WholeRunOf(const StepCost& step, double tokens, double price_of_gpu_hour = 0);

}  // namespace grapnel

#endif  // GRAPNEL_DISTRIBUTED_STEP_COST_H_
