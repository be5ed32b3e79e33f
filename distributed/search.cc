#include "distributed/search.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "absl/strings/match.h"
#include "base/status.h"

namespace grapnel {
namespace {

Ints DivisorsUpTo(int64_t number, int64_t most) {
  Ints divisors;
  for (int64_t divisor = 1; divisor <= std::min(number, most); ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

// Sets what follows from the degrees and the options.
absl::Status CompleteLayout(const StepPricer& pricer, const DistributedOptions& options,
                            int64_t batch, TrainingLayout& layout) {
  layout.framework = options.framework.value_or(UsualFramework(layout, pricer.device()));
  layout.overlaps_tensor_parallel =
      layout.tp > 1 &&
      options.overlaps_tensor_parallel.value_or(
          layout.sp && FrameworkRules::Of(layout.framework).overlaps_tensor_parallel);
  layout.fp8_row_scales = options.fp8_row_scales;
  if (options.fp8_row_scales && pricer.device().precision != Precision::kFp8)
    return Invalid("scales for each row need the precision fp8");
  layout.micro_batches = options.micro_batches;
  if (!options.global_batch) return absl::OkStatus();
  const int64_t round = SaturatingMul(batch, layout.dp);
  if (*options.global_batch % round != 0)
    return Invalid("the global batch of ", *options.global_batch, " is no multiple of the ", round,
                   " samples that ", layout.dp, " replicas take at once");
  layout.micro_batches = *options.global_batch / round;
  if (layout.micro_batches <= DistributedOptions::kMostMicroBatches) return absl::OkStatus();
  return Invalid("the global batch needs more than ", DistributedOptions::kMostMicroBatches,
                 " micro-batches");
}

// Tensor parallelism stays within a node, and a rank keeps at least a thousand tokens of a
// sequence.
std::vector<TrainingLayout> DegreesToTry(const StepPricer& pricer, int64_t gpus, const Type& fed) {
  constexpr int64_t kMostTensorRanks = 16, kLeastTokens = 1024, kMostStages = 128, kMostChunks = 8;
  const Graph& graph = pricer.model().graph;
  int64_t experts = 1;
  for (const Node* node : graph.NodesOf<op::Experts>())
    experts = node->input(ExpertsForm::kGate)->shape()[0].value();
  const int64_t tokens = IsInteger(fed.dtype) && fed.shape.rank() == 2 ? fed.shape[1].value() : 0;
  std::vector<TrainingLayout> layouts;
  for (const int64_t tp :
       DivisorsUpTo(gpus, std::min(pricer.device().card->links.cards_in_node, kMostTensorRanks))) {
    for (const int64_t cp : DivisorsUpTo(gpus / tp, std::max<int64_t>(tokens / kLeastTokens, 1))) {
      for (const int64_t pp : DivisorsUpTo(gpus / tp / cp, kMostStages)) {
        for (const int64_t ep : DivisorsUpTo(std::gcd(gpus / pp, experts), experts)) {
          for (int64_t vp = 1; vp <= (pp > 1 ? kMostChunks : 1); ++vp)
            layouts.push_back({.dp = gpus / tp / cp / pp,
                               .tp = tp,
                               .pp = pp,
                               .cp = cp,
                               .ep = ep,
                               .sp = tp > 1,
                               .vp = vp});
        }
      }
    }
  }
  return layouts;
}

class LayoutSearch {
 public:
  LayoutSearch(StepPricer& pricer, const ShapeMap& shapes, DistributedOptions options, Type fed)
      : pricer_(pricer), shapes_(shapes), options_(std::move(options)), fed_(std::move(fed)) {
    if (!options_.global_batch)
      options_.global_batch = SaturatingMul(options_.gpus * options_.micro_batches, batch());
  }

  absl::StatusOr<StepCost> Run() && {
    using enum ZeroStage;
    for (TrainingLayout layout : DegreesToTry(pricer_, options_.gpus, fed_)) {
      for (const ZeroStage shard : {kNone, kOptimizer, kGradients, kAll}) {
        // Without replicas there is nothing to share out, and in a pipeline the last two are alike.
        const bool differs =
            layout.dp * layout.cp == 1 ? shard == kNone : layout.pp == 1 || shard != kGradients;
        if (options_.shard ? shard != *options_.shard : !differs) continue;
        layout.shard = shard;
        // Not every model's sequence can be split.
        if (!TryCheckpoints(layout) && layout.sp) {
          TrainingLayout whole = layout;
          whole.sp = false;
          TryCheckpoints(whole);
        }
      }
    }
    if (!smallest_) return failure_;
    std::ranges::stable_sort(ranking_, {}, &RankedLayout::time_us);
    const auto is_full = [&](const RankedLayout& ranked) { return !LeavesRoom(ranked); };
    if (!std::ranges::all_of(ranking_, is_full)) std::erase_if(ranking_, is_full);
    ASSIGN_OR_RETURN(
        StepCost best,
        pricer_.Price(shapes_, (ranking_.empty() ? *smallest_ : ranking_[0]).layout, {}));
    best.ranking = std::move(ranking_), best.layouts_tried = tried_;
    return best;
  }

 private:
  int64_t batch() const { return fed_.shape[0].value(); }

  // A layout that all but fills the card is one error of the estimate away from failing.
  bool LeavesRoom(const RankedLayout& ranked) const {
    return pricer_.device().Holds(SaturatingAdd(ranked.peak_bytes, ranked.peak_bytes / 32));
  }

  // Each policy repeats more than the one before, so they are tried only until one leaves room
  // to spare. False if the model cannot be laid out so.
  bool TryCheckpoints(TrainingLayout layout) {
    if (const absl::Status status = CompleteLayout(pricer_, options_, batch(), layout);
        !status.ok()) {
      failure_.Update(status);
      return true;
    }
    std::vector policies = {Checkpoint::kNone, Checkpoint::kLayers};
    if (layout.framework == Framework::kTorchtitan)
      policies.insert(policies.begin() + 1, Checkpoint::kSelective);
    if (!FrameworkRules::Of(layout.framework).has_flash_attention)
      policies.insert(policies.begin() + 1, Checkpoint::kAttention);
    if (const std::optional<Checkpoint>& given = pricer_.model().options.checkpoint)
      policies = {*given};
    for (const Checkpoint policy : policies) {
      layout.checkpoint = policy;
      const absl::StatusOr<StepCost> cost =
          pricer_.Price(shapes_, layout, {.with_timelines = false});
      failure_.Update(cost.status());
      if (!cost.ok()) return false;
      ++tried_;
      const RankedLayout ranked{layout, cost->time.total_us(), cost->memory.total_bytes(),
                                cost->utilization};
      if (!smallest_ || ranked.peak_bytes < smallest_->peak_bytes) smallest_ = ranked;
      if (cost->fits) ranking_.push_back(ranked);
      if (LeavesRoom(ranked)) break;
    }
    return true;
  }

  StepPricer& pricer_;
  const ShapeMap& shapes_;
  DistributedOptions options_;
  Type fed_;
  std::vector<RankedLayout> ranking_;
  std::optional<RankedLayout> smallest_;
  int64_t tried_ = 0;
  absl::Status failure_;  // The first.
};

}  // namespace

absl::StatusOr<TrainingLayout> LayoutOf(const StepPricer& pricer, const DistributedOptions& options,
                                        int64_t batch) {
  Parallelism given;
  if (!options.parallel.empty()) {
    ASSIGN_OR_RETURN(given, Parallelism::Parse(options.parallel));
  }
  if (given.etp != 0 && given.etp != std::max<int64_t>(given.tp / given.ep, 1))
    return Invalid("in training, etp is what ep leaves of tp");
  const int64_t replica = given.cards() / given.dp,
                gpus = options.gpus > 1 ? options.gpus : given.cards();
  if (gpus > DistributedOptions::kMostGpus)
    return Invalid("the number of GPUs must be at most ", DistributedOptions::kMostGpus);
  if (gpus % replica != 0 || (absl::StrContains(options.parallel, "dp") && gpus != given.cards()))
    return Invalid("the layout ", given.ToString(), " takes ", given.cards(),
                   " GPUs, which does not suit ", gpus);
  TrainingLayout layout{
      .dp = gpus / replica,
      .tp = given.tp,
      .pp = given.pp,
      .cp = given.cp,
      .ep = given.ep,
      .sp = given.sp,
      .vp = given.interleave,
      .shard = options.shard.value_or(ZeroStage::kNone),
      .checkpoint = pricer.model().options.checkpoint.value_or(Checkpoint::kNone)};
  RETURN_IF_ERROR(CompleteLayout(pricer, options, batch, layout));
  return layout;
}

absl::StatusOr<StepCost> PriceLayouts(StepPricer& pricer, const ShapeMap& shapes,
                                      const DistributedOptions& options) {
  RETURN_IF_ERROR(options.Validate());
  Type fed = pricer.FedType(shapes);
  const int64_t batch = fed.shape[0].value();
  if (batch < 1) return Invalid("the batch is empty");
  if (options.parallel == "auto")
    return LayoutSearch(pricer, shapes, options, std::move(fed)).Run();
  ASSIGN_OR_RETURN(const TrainingLayout layout, LayoutOf(pricer, options, batch));
  return pricer.Price(shapes, layout, {});
}

}  // namespace grapnel
