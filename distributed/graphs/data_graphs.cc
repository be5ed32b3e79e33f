#include "distributed/graphs/data_graphs.h"

#include <algorithm>

#include "base/status.h"
#include "optimizers/training/updates.h"

namespace grapnel {
namespace {

bool HoldsReplicas(const RankGroup& group) {
  return group.over != MeshAxis::kTensor && group.over != MeshAxis::kPipeline;
}

// Ranks that split the sequence hold the same weights, so frameworks count them among the replicas.
std::vector<RankGroup> JoinReplicas(std::vector<RankGroup> groups) {
  std::erase_if(groups, [](const RankGroup& group) { return group.ranks == 1; });
  std::ranges::sort(groups, {}, &RankGroup::stride);
  std::vector<RankGroup> joined;
  for (RankGroup group : groups) {
    if (HoldsReplicas(group)) group.over = MeshAxis::kData;
    if (HoldsReplicas(group) && !joined.empty() && HoldsReplicas(joined.back()) &&
        joined.back().ranks * joined.back().stride == group.stride) {
      joined.back().ranks *= group.ranks;
    } else {
      joined.push_back(group);
    }
  }
  return joined;
}

}  // namespace

RankGroup RankWeight::Replicas() const {
  RankGroup largest{MeshAxis::kData};
  for (const RankGroup& group : JoinReplicas(copies)) {
    if (HoldsReplicas(group) && group.ranks > largest.ranks) largest = group;
  }
  return largest;
}

absl::StatusOr<DataGraphs> DataGraphs::Of(const std::vector<RankWeight>& weights, bool is_sharded,
                                          const TrainingOptions& options, int64_t cards) {
  DataGraphs graphs;
  StepBoundary gather(graphs.gather), reduce(graphs.reduce), update(graphs.update);
  std::vector<WeightAndGradient> owned;
  for (const RankWeight& weight : weights) {
    const std::string name = weight.name, gradient_name = name + ".grad";
    const RankGroup replicas = is_sharded ? weight.Replicas() : RankGroup{MeshAxis::kData};
    const int64_t elements = Product(weight.dims), piece = CeilDiv(elements, replicas.ranks),
                  padding = piece * replicas.ranks - elements;
    const bool splits = replicas.ranks > 1;
    const Type own{DType::kF32, splits ? Ints{piece} : weight.dims};

    ArrayBuilder gathering(graphs.gather, name), reducing(graphs.reduce, gradient_name);
    ASSIGN_OR_RETURN(Value * held, gather.AddInput(name, own, Part::kWeight));
    ASSIGN_OR_RETURN(Value * given,
                     reduce.AddInput(gradient_name, {DType::kF32, weight.dims}, Part::kData));
    Expr whole = gathering.Of(held), sum = reducing.Of(given);
    if (splits) {
      whole = whole.Then(replicas.Exchange(CollectiveKind::kAllGather));
      if (padding > 0) whole = whole.Slice(0, 0, elements);
      whole = gathering.Of(gathering.Reshape(whole, weight.dims));
      sum = reducing.Of(reducing.Reshape(sum, {elements}));
      if (padding > 0) sum = sum.Pad(0, 0, padding);
      sum = sum.Then(replicas.Exchange(CollectiveKind::kReduceScatter));
    }
    int64_t holders = 1;
    for (const RankGroup& group : JoinReplicas(weight.copies)) {
      if (group == replicas) continue;
      sum = sum.Then(group.Exchange(CollectiveKind::kAllReduce));
      holders *= group.ranks;
    }
    RETURN_IF_ERROR(gathering.status());
    RETURN_IF_ERROR(reducing.status());
    RETURN_IF_ERROR(gather.Give(name, whole, Part::kData));
    RETURN_IF_ERROR(reduce.Give(gradient_name, sum, Part::kData));
    if (!options.optimizer) continue;
    WeightAndGradient& trained = owned.emplace_back(name, nullptr, nullptr, holders);
    ASSIGN_OR_RETURN(trained.weight, update.AddInput(name, own, Part::kWeight));
    ASSIGN_OR_RETURN(trained.gradient, update.AddInput(gradient_name, own, Part::kData));
  }
  RETURN_IF_ERROR(
      AddUpdates(update, owned, options,
                 RankGroup{MeshAxis::kData, cards}.Exchange(CollectiveKind::kAllReduce)));
  return graphs;
}

}  // namespace grapnel
