#include "distributed/replicas.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "costs/gpu/collectives.h"
#include "costs/products.h"
#include "graph/op_traits.h"
#include "graph/step.h"
#include "plan/memory/schedule.h"

namespace grapnel {
namespace {

// NCCL's times within one node, at 512 bytes and each double of that.
struct AllReduceCurve {
  std::string_view card;
  int gpus;
  std::array<float, 21> us;
};
constexpr AllReduceCurve kAllReduceCurves[] = {
#include "distributed/all_reduce_times.inc"
};

// Between two sizes the time follows a power law, and past the last it grows with the bytes.
double TimeOnCurve(const AllReduceCurve& curve, double bytes) {
  const double position = std::max(std::log2(bytes / 512), 0.0),
               last = Real(std::ssize(curve.us) - 1);
  if (position >= last) return curve.us.back() * std::exp2(position - last);
  const auto below = static_cast<size_t>(position);
  return curve.us[below] * std::pow(curve.us[below + 1] / curve.us[below], position - Real(below));
}

// By the card's own curve within one node, and otherwise over its links.
TransferTime PriceAllReduce(const Device& device, const DistributedOptions& parallel,
                            double bytes) {
  const Card card = parallel.Linked(*device.card);
  // Curves are listed by their count, and the next one up stands for a count between two.
  for (const AllReduceCurve& curve : kAllReduceCurves) {
    if (curve.card == card.model && curve.gpus >= parallel.gpus &&
        parallel.gpus <= card.links.cards_in_node)
      return {.us = TimeOnCurve(curve, bytes), .is_measured = curve.gpus == parallel.gpus};
  }
  return PriceTransfer(card, {.bytes = bytes, .group = {parallel.gpus}}, device.profile.get());
}

// As in PyTorch's DistributedDataParallel, gradients are sent in buckets as they are made, while
// the backward pass goes on. The update waits for the last.
void AddAllReduce(const Graph& step, const GraphCost& cost, const Device& device,
                  const DistributedOptions& parallel, StepCost& parts) {
  constexpr int64_t kBucketBytes = 25 << 20;
  absl::flat_hash_map<const Node*, int64_t> made_by;
  for (const Node* output : step.NodesOf<op::Output>()) {
    if (PartOf(*output) == Part::kGradient)
      made_by[output->input(0)->node()] += KnownBytes(*output->input(0));
  }
  double now = 0, link_free = 0;
  int64_t waiting = 0;
  parts.is_measured = true;
  const auto send = [&] {
    const TransferTime time = PriceAllReduce(device, parallel, Real(std::exchange(waiting, 0)));
    link_free = std::max(link_free, now) + time.us;
    parts.all_reduce_us += time.us, parts.is_measured &= time.is_measured, ++parts.buckets;
  };
  for (const auto& [node, node_cost] : cost.nodes) {
    if (!node->Is<op::Update>()) now += node_cost.time_us;
    waiting = SaturatingAdd(waiting, made_by[node]);
    if (waiting >= kBucketBytes) send();
  }
  if (waiting > 0) send();
  parts.time.data_us = std::max(link_free - now, 0.0);
}

}  // namespace

StepCost CostOfReplicas(const Graph& step, const GraphCost& cost, const Device& device,
                        const DistributedOptions& options) {
  StepCost parts{
      .layout = {.dp = options.gpus},
      .memory = {.weight_bytes = cost.weight_bytes, .workspace_bytes = cost.workspace_bytes},
      .fits = device.Holds(cost.peak_bytes())};
  const std::vector<Phase> phases = PhasesOf(step);
  for (const auto& [node, node_cost] : cost.nodes) {
    const Phase phase = phases[node->id()];
    (phase == Phase::kForward    ? parts.time.forward_us
     : phase == Phase::kBackward ? parts.time.backward_us
                                 : parts.time.update_us) += node_cost.time_us;
  }
  StepMemory& memory = parts.memory;
  for (const Node* node : step.nodes()) {
    if (PartOf(*node) == Part::kGradient && node->Is<op::Output>()) {
      memory.gradient_bytes += KnownBytes(*node->input(0));
      parts.trained_parameters += KnownBytes(*node->input(0)) / SizeOf(node->input(0)->dtype());
    }
    if (PartOf(*node) == Part::kState && node->Is<op::Input>())
      memory.optimizer_bytes += KnownBytes(*node->output());
  }
  // A card may hold gradients in fewer bits.
  const int64_t rest = cost.activation_bytes - memory.optimizer_bytes;
  memory.gradient_bytes = std::min(memory.gradient_bytes, rest);
  memory.activation_bytes = rest - memory.gradient_bytes;
  if (options.gpus > 1 && device.card) AddAllReduce(step, cost, device, options, parts);
  parts.CountSamples(step);
  parts.SetUtilization(2 * Real(cost.work.macs) * Real(options.gpus), device);
  return parts;
}

}  // namespace grapnel
