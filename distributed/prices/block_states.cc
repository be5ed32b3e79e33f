#include "distributed/prices/block_states.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/status.h"
#include "base/text.h"
#include "costs/gpu/collectives.h"
#include "costs/gpu/run_cost.h"
#include "costs/products.h"
#include "distributed/graphs/data_graphs.h"

namespace grapnel {
namespace {

// Bytes by the kind of exchange and its group.
using Buckets = std::map<std::tuple<CollectiveKind, int64_t, int64_t>, double>;

Buckets BucketsOf(const Graph& graph, double element_bytes) {
  Buckets buckets;
  for (const Node* node : graph.NodesOf<op::Collective>()) {
    const op::Collective& exchange = *node->As<op::Collective>();
    const int64_t elements = std::max(node->input(0)->shape().elements().value(),
                                      node->output()->shape().elements().value());
    buckets[{exchange.kind, exchange.ranks, exchange.stride}] += Real(elements) * element_bytes;
  }
  return buckets;
}

double PriceBuckets(const Buckets& buckets, const Device& device, bool& is_measured) {
  double us = 0;
  for (const auto& [key, bytes] : buckets) {
    const auto [kind, ranks, stride] = key;
    const Transfer transfer =
        Transfer::Of({.kind = kind, .ranks = ranks, .stride = stride}, bytes, /*in_server=*/false);
    const TransferTime time = PriceTransfer(*device.card, transfer, device.profile.get());
    us += time.us, is_measured &= time.is_measured;
  }
  return us;
}

}  // namespace

Parallelism ParallelismOf(const TrainingLayout& layout) {
  return {.tp = layout.tp,
          .cp = layout.cp,
          .dp = layout.dp,
          .pp = layout.pp,
          .ep = layout.ep,
          .interleave = layout.vp,
          .sp = layout.sp};
}

absl::StatusOr<BlockStates> PriceBlockStates(const BlockPrice& block, const TrainingLayout& layout,
                                             const TrainingOptions& options, const Device& device) {
  const Parallelism mesh = ParallelismOf(layout);
  const bool is_sharded = layout.shard != ZeroStage::kNone;
  BlockStates states;
  std::vector<RankWeight> trained;
  Buckets frozen;
  for (const BlockWeight& weight : block.weights) {
    if (weight.is_tied && layout.pp == 1) continue;
    if (weight.is_trained &&
        std::ranges::any_of(weight.placement.splits, &TensorPlacement::Split::overlaps))
      return Unsupported("the weight ", Quoted(weight.name),
                         " holds fewer key heads than tp has ranks, "
                         "beside other parts, so its gradient cannot be summed");
    RankWeight part{weight.name, weight.dims, weight.placement.Copies(mesh)};
    // The first and the last stage each hold it, and sum their gradients.
    if (weight.is_tied)
      part.copies.push_back({MeshAxis::kPipeline, 2, (layout.pp - 1) * mesh.cards_per_stage()});
    const RankGroup replicas = part.Replicas();
    const int64_t elements = Product(weight.dims);
    if (weight.is_trained) {
      states.trained += Real(elements);
      states.owned += Real(CeilDiv(elements, is_sharded ? replicas.ranks : 1));
      trained.push_back(std::move(part));
      continue;
    }
    states.frozen_bytes += Real(weight.frozen_bytes);
    states.owned_frozen_bytes += Real(CeilDiv(weight.frozen_bytes, replicas.ranks));
    if (layout.shard == ZeroStage::kAll)
      frozen[{CollectiveKind::kAllGather, replicas.ranks, replicas.stride}] +=
          Real(weight.frozen_bytes);
  }
  ASSIGN_OR_RETURN(const DataGraphs graphs,
                   DataGraphs::Of(trained, is_sharded, options, /*cards=*/1));
  const bool is_mixed = device.precision >= Precision::kFp16;
  Buckets gathered = BucketsOf(graphs.gather, is_mixed ? 2 : 4);
  for (const auto& [key, bytes] : frozen) gathered[key] += bytes;
  states.gather_us = PriceBuckets(gathered, device, states.is_measured);
  const int reduced_bytes = is_mixed ? FrameworkRules::Of(layout.framework).reduced_bytes : 4;
  states.reduce_us =
      PriceBuckets(BucketsOf(graphs.reduce, reduced_bytes), device, states.is_measured);
  // Every framework has a fused optimizer.
  Device fused = device;
  fused.runtime = Runtime::kTrainer;
  ASSIGN_OR_RETURN(const GraphCost update,
                   PriceLaunches(graphs.update, Estimator(fused, Estimator::kLeaveUnpriced)));
  states.update_us = update.time_us;
  return states;
}

}  // namespace grapnel
