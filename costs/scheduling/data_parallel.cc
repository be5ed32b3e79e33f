#include "costs/scheduling/data_parallel.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "costs/products.h"
#include "graph/op_traits.h"
#include "graph/step.h"
#include "plan/schedule.h"

namespace grapnel {
namespace {

// NCCL's times within one node, at 512 bytes and each double of that.
struct AllReduceCurve {
  std::string_view card;
  int gpus;
  std::array<float, 21> us;
};
constexpr AllReduceCurve kAllReduceCurves[] = {
#include "costs/scheduling/all_reduce_times.inc"
};

// Between two sizes the time follows a power law, and past the last it grows with the bytes.
double TimeOnCurve(const AllReduceCurve& curve, double bytes) {
  const double position = std::max(std::log2(bytes / 512), 0.0),
               last = Real(std::ssize(curve.us) - 1);
  if (position >= last) return curve.us.back() * std::exp2(position - last);
  const auto below = static_cast<size_t>(position);
  return curve.us[below] * std::pow(curve.us[below + 1] / curve.us[below], position - Real(below));
}

// Each member sends all but its own share twice: to sum the shares, and to hand them out.
double RingMicroseconds(double members, double bytes, Link link) {
  return 2 * (members - 1) * (link.latency_us + bytes / members / link.gigabytes_per_second / 1e3);
}

AllReduceTime WithinNode(const Card& card, int64_t gpus, double bytes) {
  if (gpus <= 1) return {0, true};
  // Curves are listed by their count, and the next one up stands for a count between two.
  for (const AllReduceCurve& curve : kAllReduceCurves) {
    if (curve.card == card.model && curve.gpus >= gpus)
      return {TimeOnCurve(curve, bytes), curve.gpus == gpus};
  }
  return {RingMicroseconds(Real(gpus), bytes, Link())};
}

// As in PyTorch's DistributedDataParallel, gradients are sent in buckets as they are made, while
// the backward pass goes on. The update waits for the last.
void AddAllReduce(const Graph& step, const GraphCost& cost, const Card& card,
                  const DataParallel& parallel, StepCost& parts) {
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
    const AllReduceTime time = PriceAllReduce(card, parallel, std::exchange(waiting, 0));
    link_free = std::max(link_free, now) + time.us;
    parts.all_reduce_us += time.us, parts.is_measured &= time.is_measured, ++parts.buckets;
  };
  for (const auto& [node, node_cost] : cost.nodes) {
    if (!node->Is<op::Update>()) now += node_cost.time_us;
    waiting = SaturatingAdd(waiting, made_by[node]);
    if (waiting >= kBucketBytes) send();
  }
  if (waiting > 0) send();
  parts.exposed_us = std::max(link_free - now, 0.0);
}

}  // namespace

// Each node sums its own cards' first, and the nodes then form a ring.
AllReduceTime PriceAllReduce(const Card& card, const DataParallel& parallel, int64_t bytes) {
  const int64_t nodes = CeilDiv(parallel.gpus, parallel.gpus_per_node);
  const AllReduceTime within = WithinNode(card, CeilDiv(parallel.gpus, nodes), Real(bytes));
  if (nodes == 1) return within;
  return {within.us +
          RingMicroseconds(Real(nodes), Real(bytes),
                           {.gigabytes_per_second = parallel.node_gigabytes_per_second})};
}

StepCost StepCost::Of(const Graph& step, const GraphCost& cost, const Device& device,
                      const DataParallel& parallel) {
  StepCost parts{.weight_bytes = cost.weight_bytes,
                 .workspace_bytes = cost.workspace_bytes,
                 .gpus = parallel.gpus};
  const std::vector<Phase> phases = PhasesOf(step);
  for (const auto& [node, node_cost] : cost.nodes) {
    const Phase phase = phases[node->id()];
    (phase == Phase::kForward    ? parts.forward_us
     : phase == Phase::kBackward ? parts.backward_us
                                 : parts.update_us) += node_cost.time_us;
  }
  for (const Node* node : step.nodes()) {
    if (PartOf(*node) == Part::kGradient && node->Is<op::Output>())
      parts.gradient_bytes += KnownBytes(*node->input(0));
    if (PartOf(*node) == Part::kState && node->Is<op::Input>())
      parts.state_bytes += KnownBytes(*node->output());
  }
  // A card may hold gradients in fewer bits.
  parts.gradient_bytes = std::min(parts.gradient_bytes, cost.activation_bytes - parts.state_bytes);
  parts.activation_bytes = cost.activation_bytes - parts.state_bytes - parts.gradient_bytes;
  if (parallel.gpus > 1 && device.card) AddAllReduce(step, cost, *device.card, parallel, parts);
  return parts;
}

}  // namespace grapnel
