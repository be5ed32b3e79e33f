#ifndef GRAPNEL_OPTIMIZERS_SHARDING_SHARD_H_
#define GRAPNEL_OPTIMIZERS_SHARDING_SHARD_H_

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/graph.h"
#include "optimizers/sharding/parallelism.h"
#include "optimizers/sharding/placement.h"

// Turns a forward model into the graph of one rank, with collectives as ops. docs/sharding.md says
// how. Nodes keep their names, values their aliases, and sizes their symbols. Each replica of
// dp is fed a batch of its own.
//
// A rank's graph is differentiated as it stands, for a loss that is the SUM over all ranks of what
// their outputs are seeded with. So the seed of an output is divided by the number of ranks that
// hold a copy of it, and a weight's gradient is summed over its TensorPlacement::Copies().

namespace grapnel {
namespace sharding {
struct Study;
}

struct ShardOptions {
  // Otherwise the vocabulary and the sequence of each output are gathered. A cache stays split by
  // heads either way.
  bool leaves_outputs_split = false;
  // Stages get equally many layers, as Megatron and the servers give them. Otherwise they get equal
  // work, so that the stage with the output head has fewer.
  bool equal_layers = false;
  // For a price: each rank gets equally many of the tokens that travel to experts. Otherwise there
  // is room for any routing. Only then does a run give the right results.
  bool assumes_even_routing = true;
};

// What one rank runs of one pipeline stage.
struct ShardedStage {
  // A size of a tensor that comes from the stage before: the product of these sizes of the model's
  // inputs, times `factor`, over `divisor`.
  struct Size {
    std::vector<std::pair<std::string, int>> axes;
    int64_t factor = 1;
    int64_t divisor = 1;
  };

  Graph graph;
  int64_t layers = 0;  // Those with attention, or in a model without any, its products.
  // By name. Weights go by the names that training gives them. What is not listed is whole.
  std::map<std::string, TensorPlacement> inputs, outputs, weights;
  // The inputs that the stage before gives, and the outputs that the next one takes by that name.
  std::vector<std::string> received, sent;
  std::map<std::string, std::vector<Size>> received_sizes;

  // The shapes of this graph's inputs, for Specialize(), when the whole model's have these. Those
  // that it does not read are left out.
  absl::StatusOr<std::map<std::string, Shape>> InputShapes(
      const std::map<std::string, Shape>& whole) const;
};

// Studies a model once, for any number of layouts. Its calls may come from several threads.
class Sharder {
 public:
  // Inputs in `shapes` get those shapes, and the other optional ones their defaults. An exporter's
  // arithmetic on sizes may hide where the heads are until all are given.
  static absl::StatusOr<Sharder> Of(const Graph& model,
                                    const std::map<std::string, Shape>& shapes = {});
  // The same for a graph that has no calls, and no inputs with defaults.
  static absl::StatusOr<Sharder> OfSpecialized(Graph specialized);

  // Each of the layout's stages, as the rank at this place of a stage has it, from 0 up to
  // cards_per_stage(). Stage s runs on pipeline rank s % pp. No place has more than place 0.
  // InvalidArgument says which size the layout does not divide, and Unimplemented names an op
  // that blocks it.
  absl::StatusOr<std::vector<ShardedStage>> Shard(const Parallelism& layout, int64_t place = 0,
                                                  const ShardOptions& options = {}) const;

 private:
  std::shared_ptr<const sharding::Study> study_;
};

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_SHARDING_SHARD_H_
