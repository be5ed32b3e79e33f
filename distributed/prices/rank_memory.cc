#include "distributed/prices/rank_memory.h"

#include <algorithm>
#include <cmath>

#include "costs/products.h"
#include "distributed/prices/pipeline.h"

namespace grapnel {
namespace {

constexpr double kMebibyte = 1 << 20;

int64_t WholeBytes(double bytes) { return std::llround(std::min(bytes, 1e18)); }

// Each micro-batch that has gone forward through a chunk, and not yet back, holds what it saved.
double PeakOfActivations(const PlacedStep& step, int64_t rank) {
  std::vector<double> saved, peaks;
  for (size_t stage = rank; stage < step.stages.size(); stage += step.layout.pp) {
    double kept = 0, peak = 0;
    for (const PlacedBlock& block : step.stages[stage]) {
      const double of_loss = block.price->logits * step.fit[StepTerm::kLogitCopies];
      const double scale = block.is_layer ? step.fit[StepTerm::kActivations] : 1;
      peak = std::max(peak, kept + block.price->peak_bytes * scale + of_loss);
      kept += block.price->saved_bytes * scale;
    }
    saved.push_back(kept), peaks.push_back(peak);
  }
  // After two rounds of the pipeline, more micro-batches only repeat what has been held.
  TrainingLayout layout = step.layout;
  layout.micro_batches = std::min(layout.micro_batches, 4 * layout.pp);
  double held = 0, most = 0;
  for (const ScheduledPass& pass : PassesOfRank(layout, rank)) {
    if (pass.is_backward) held -= saved[pass.chunk];
    most = std::max(most, held + peaks[pass.chunk]);
    if (!pass.is_backward) held += saved[pass.chunk];
  }
  return most;
}

// Round figures of CUDA's context with its kernels, and of NCCL's buffers for each group.
double BytesOfLibraries(const TrainingLayout& layout) {
  const Ints degrees = {layout.dp, layout.tp, layout.pp, layout.cp, layout.ep};
  return kMebibyte *
         (600 + 400 * Real(std::ranges::count_if(degrees, [](int64_t n) { return n > 1; })));
}

}  // namespace

RankMemory MemoryOfRank(const PlacedStep& step, int64_t rank) {
  const TrainingLayout& layout = step.layout;
  const double width = step.element_bytes();
  BlockStates all;
  double largest_trained = 0, largest_layer = 0, outside_layers = 0, gathered = 0;
  for (size_t stage = rank; stage < step.stages.size(); stage += layout.pp) {
    for (const PlacedBlock& block : step.stages[stage]) {
      const BlockStates& states = *block.states;
      gathered += block.price->gathered_bytes;
      all.trained += states.trained, all.owned += states.owned;
      all.frozen_bytes += states.frozen_bytes, all.owned_frozen_bytes += states.owned_frozen_bytes;
      const double bytes = states.trained * width + states.frozen_bytes;
      largest_trained = std::max(largest_trained, states.trained);
      if (block.is_layer) largest_layer = std::max(largest_layer, bytes);
      if (!block.is_layer) outside_layers += bytes;
    }
  }
  // An optimizer updates a copy in f32.
  const bool has_master = step.options.optimizer && width < 4;
  const double wide = has_master ? 4 : width, whole = all.trained * width + all.frozen_bytes;
  const double summed = has_master ? step.rules.summed_bytes : width;
  const bool is_shared = layout.dp * layout.cp > 1;
  double weights = whole + (has_master ? 4 * all.owned : 0), gradients = summed * all.trained;
  if (is_shared && layout.shard == ZeroStage::kAll) {
    // One layer computes while the next is gathered, and what is in no layer stays gathered.
    weights = wide * all.owned + all.owned_frozen_bytes +
              (layout.pp > 1 ? whole : std::min(whole, outside_layers + 2 * largest_layer));
  }
  if (is_shared && layout.shard >= ZeroStage::kGradients)
    gradients = summed * all.owned + (layout.pp > 1 ? gradients : width * largest_trained);
  if (layout.micro_batches > 1 && !step.exchanges_each_micro_batch())
    gradients += step.fit[StepTerm::kGradientCopies] * all.trained;
  const double states =
      step.options.optimizer ? 4 * UpdateOf(step.options).states() * all.owned : 0;
  const double activations = PeakOfActivations(step, rank);
  StepMemory memory{.weight_bytes = WholeBytes(weights),
                    .gradient_bytes = WholeBytes(gradients),
                    .optimizer_bytes = WholeBytes(states),
                    .activation_bytes = WholeBytes(activations),
                    .workspace_bytes = WholeBytes(64 * kMebibyte),  // cuBLAS's, on two streams.
                    .library_bytes = WholeBytes(BytesOfLibraries(layout))};
  // A buffer that another stream has used is free only once the card gets that far, and the host
  // runs a whole pass ahead, unless it waits for a pipeline.
  if (layout.pp > 1) gathered = 0;
  // The allocator gives its unused blocks back before it fails, but not those that are partly used.
  constexpr double kLeastSlack = 0.01;
  constexpr double kPoolBytes = 200 * kMebibyte;  // Small tensors have pools, for each stream.
  const double slack = kPoolBytes +
                       step.fit[StepTerm::kStateSlack] * (weights + gradients + states) +
                       step.fit[StepTerm::kActivationSlack] * activations +
                       step.fit[StepTerm::kGatherSlack] * gathered;
  const double room =
      step.device.memory_bytes > 0 ? Real(step.device.memory_bytes - memory.total_bytes()) : slack;
  memory.allocator_bytes =
      WholeBytes(std::max(std::min(slack, room), kLeastSlack * Real(memory.reserved_bytes())));
  return {memory, std::clamp(1 - room / slack, 0.0, 1.0)};
}

}  // namespace grapnel
