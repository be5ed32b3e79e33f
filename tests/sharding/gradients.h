#ifndef GRAPNEL_TESTS_SHARDING_GRADIENTS_H_
#define GRAPNEL_TESTS_SHARDING_GRADIENTS_H_

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "optimizers/training/derive.h"
#include "tests/sharding/comparisons.h"

// The gradients of a model's weights, for the loss sum(output * seed), by the contract in shard.h.

namespace grapnel::testing {

struct SeededLoss {
  TensorMap feeds;  // Each has the batch on its first axis.
  std::string output;
  Tensor seed;
};

inline TensorMap WholeGradients(const Graph& model, SeededLoss loss) {
  const Graph step = DeriveStep(model, {}, {.losses = {loss.output}}).value();
  loss.feeds[loss.output + ".grad"] = loss.seed;
  TensorMap results = RunWhole(step, loss.feeds);
  std::erase_if(results, [](const auto& result) { return !result.first.ends_with(".grad"); });
  return results;
}

// Runs the stages in order for what they send, and then their steps in reverse.
class ShardedStep {
 public:
  ShardedStep(const Parallelism& layout, SeededLoss loss)
      : layout_(layout), loss_(std::move(loss)), ranks_(layout.cards_per_stage()) {}

  absl::StatusOr<TensorMap> Gradients(const Graph& model) {
    ASSIGN_OR_RETURN(const Sharder sharder, Sharder::Of(model));
    for (int64_t place = 0; place < std::ssize(ranks_); ++place) {
      RETURN_IF_ERROR(Prepare(sharder, place));
    }
    for (int64_t stage = 0; stage + 1 < layout_.stages(); ++stage)
      RETURN_IF_ERROR(Run(stage, false));
    for (int64_t stage = layout_.stages(); stage-- > 0;) RETURN_IF_ERROR(Run(stage, true));
    TensorMap gradients;
    for (const auto& [name, parts] : parts_) {
      ASSIGN_OR_RETURN(gradients[name], Assemble(parts, /*sums=*/true));
    }
    return gradients;
  }

 private:
  struct Rank {
    std::vector<ShardedStage> stages;
    TensorMap feeds;
  };

  absl::Status Prepare(const Sharder& sharder, int64_t place) {
    Rank& rank = ranks_[place];
    ASSIGN_OR_RETURN(rank.stages,
                     sharder.Shard(layout_, place,
                                   {.leaves_outputs_split = true, .assumes_even_routing = false}));
    const TensorPlacement::Split replicas{0, {layout_.Group(MeshAxis::kData)}};
    for (const auto& [name, tensor] : loss_.feeds) {
      ASSIGN_OR_RETURN(rank.feeds[name], TensorPlacement{{replicas}}.PartOf(tensor, place));
    }
    TensorPlacement placement = rank.stages.back().outputs[loss_.output];
    placement.splits.push_back(replicas);
    ASSIGN_OR_RETURN(const Tensor seed, placement.PartOf(loss_.seed, place));
    std::vector<double> shared = seed.ToReals();
    for (double& value : shared) value /= static_cast<double>(RanksIn(placement.Copies(layout_)));
    rank.feeds[loss_.output + ".grad"] = Tensor::FromReals(seed.dtype(), seed.dims(), shared);
    return absl::OkStatus();
  }

  absl::Status Run(int64_t number, bool backward) {
    std::vector<Graph> steps(ranks_.size());
    std::vector<const Graph*> graphs;
    std::vector<TensorMap> feeds;
    for (size_t place = 0; place < ranks_.size(); ++place) {
      const ShardedStage& stage = ranks_[place].stages[number];
      if (backward) {
        const TrainingOptions options{
            .losses = stage.sent.empty() ? std::vector{loss_.output} : stage.sent,
            .received = stage.received};
        ASSIGN_OR_RETURN(steps[place], DeriveStep(stage.graph, {}, options));
      }
      graphs.push_back(backward ? &steps[place] : &stage.graph);
      feeds.push_back(ranks_[place].feeds);
    }
    ASSIGN_OR_RETURN(const std::vector<TensorMap> results, RunRanks(graphs, feeds));
    for (int64_t place = 0; place < std::ssize(ranks_); ++place) {
      for (const auto& [name, tensor] : results[place]) {
        if (name.starts_with("stage")) {
          ranks_[place].feeds[name] = tensor;
        } else if (name.ends_with(".grad")) {
          const std::string weight = name.substr(0, name.rfind('.'));
          parts_[name].push_back({place, ranks_[place].stages[number].weights[weight], tensor});
        }
      }
    }
    return absl::OkStatus();
  }

  Parallelism layout_;
  SeededLoss loss_;
  std::vector<Rank> ranks_;
  std::map<std::string, std::vector<PlacedTensor>> parts_;
};

}  // namespace grapnel::testing

#endif  // GRAPNEL_TESTS_SHARDING_GRADIENTS_H_
