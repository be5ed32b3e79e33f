#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "base/text.h"
#include "optimizers/specialization/specialize.h"
#include "runtime/ranks/ranks.h"

// Deals the feeds out to the ranks, runs the stages in turn, and puts the outputs together.

namespace grapnel {
namespace {

TensorPlacement PlacementIn(const std::map<std::string, TensorPlacement>& placements,
                            const std::string& name) {
  const auto found = placements.find(name);
  return found != placements.end() ? found->second : TensorPlacement();
}

TensorPlacement ByReplica(const Parallelism& layout) {
  if (layout.dp == 1) return {};
  return {{{.axis = 0, .groups = {layout.Group(MeshAxis::kData)}}}};
}

absl::StatusOr<TensorMap> FeedsOfReplica(const TensorMap& feeds, const Parallelism& layout,
                                         int64_t rank) {
  TensorMap own = feeds;
  bool has_batch = layout.dp == 1;
  for (auto& [name, tensor] : own) {
    if (tensor.dims().empty() || tensor.dims()[0] == 1) continue;
    ASSIGN_OR_RETURN(tensor,
                     Within(ByReplica(layout).PartOf(tensor, rank), "input ", Quoted(name)));
    has_batch = true;
  }
  if (!has_batch) return Invalid("dp=", layout.dp, " does not divide a batch of 1");
  return own;
}

// `parts` has one for each rank of a stage.
absl::StatusOr<Tensor> AssembleReplicas(const std::vector<PlacedTensor>& parts,
                                        const Parallelism& layout) {
  const int64_t each = layout.Group(MeshAxis::kData).stride;
  std::vector<PlacedTensor> replicas;
  for (auto first = parts.begin(); first != parts.end(); first += each) {
    ASSIGN_OR_RETURN(Tensor whole, Assemble({first, first + each}));
    replicas.push_back({first->rank, ByReplica(layout), std::move(whole)});
  }
  return Assemble(replicas);
}

}  // namespace

absl::StatusOr<TensorMap> RunSharded(const Sharder& sharder, const Parallelism& layout,
                                     const TensorMap& feeds) {
  RETURN_IF_ERROR(layout.Validate());
  const int64_t ranks = layout.cards_per_stage();
  std::vector<std::vector<ShardedStage>> stages(ranks);
  std::vector<TensorMap> replica_feeds(ranks), results(ranks);
  for (int64_t rank = 0; rank < ranks; ++rank) {
    ASSIGN_OR_RETURN(stages[rank], sharder.Shard(layout, rank, {.assumes_even_routing = false}));
    ASSIGN_OR_RETURN(replica_feeds[rank], FeedsOfReplica(feeds, layout, rank));
  }
  TensorMap outputs;
  for (int64_t number = 0; number < layout.stages(); ++number) {
    std::vector<const Graph*> graphs;
    std::vector<TensorMap> fed = replica_feeds;
    for (int64_t rank = 0; rank < ranks; ++rank) {
      const ShardedStage& stage = stages[rank][number];
      graphs.push_back(&stage.graph);
      for (auto& [name, tensor] : fed[rank]) {
        ASSIGN_OR_RETURN(tensor, Within(PlacementIn(stage.inputs, name).PartOf(tensor, rank),
                                        "input ", Quoted(name)));
      }
      for (const std::string& name : stage.received) fed[rank][name] = results[rank].at(name);
    }
    ASSIGN_OR_RETURN(results, RunRanks(graphs, fed));
    for (const auto& [name, unused] : results[0]) {
      if (std::ranges::count(stages[0][number].sent, name) > 0) continue;
      std::vector<PlacedTensor> parts;
      parts.reserve(ranks);
      for (int64_t rank = 0; rank < ranks; ++rank)
        parts.push_back(
            {rank, PlacementIn(stages[rank][number].outputs, name), results[rank].at(name)});
      ASSIGN_OR_RETURN(outputs[name],
                       Within(AssembleReplicas(parts, layout), "output ", Quoted(name)));
    }
  }
  return outputs;
}

absl::StatusOr<TensorMap> RunSharded(const Graph& model, const Parallelism& layout,
                                     const TensorMap& feeds) {
  RETURN_IF_ERROR(layout.Validate());
  ASSIGN_OR_RETURN(const TensorMap own, FeedsOfReplica(feeds, layout, 0));
  ASSIGN_OR_RETURN(const Sharder sharder, Sharder::Of(model, ShapesOf(own)));
  return RunSharded(sharder, layout, feeds);
}

}  // namespace grapnel
