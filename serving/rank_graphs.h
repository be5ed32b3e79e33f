#ifndef GRAPNEL_SERVING_RANK_GRAPHS_H_
#define GRAPNEL_SERVING_RANK_GRAPHS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/huggingface/architecture.h"
#include "graph/graph.h"
#include "optimizers/sharding/parallelism.h"

// The small graphs from which a server's steps are priced. A decoder's layers repeat, so one of
// each kind is built and sharded, and its price is multiplied. Each graph is kept at every size
// that the tables of step_prices.h list, since giving it sizes takes longer than pricing it and is
// the same for all cards.

namespace grapnel::serving {

struct SizedGraph {
  int64_t batch = 0, sequence = 0, past = 0;
  Graph graph;
};

struct RankGraphs {
  // What a node of a step belongs to, if not to one of its layers.
  static constexpr int kEmbedding = -1, kHead = -2;

  // The attention of all the layers that have one window. Each graph ends at that op.
  struct Attention {
    int64_t layers = 0;
    std::vector<SizedGraph> decoding;  // For each of `sequences`, at each of `contexts`.
    std::vector<SizedGraph> prefill;   // Whole prompts, of rising lengths.
  };

  // For a layout without a pipeline.
  static absl::StatusOr<RankGraphs> Of(const huggingface::Architecture& architecture,
                                       const Parallelism& layout);

  // A step is the model's first layer, which alone has no residual sum before it, and then one
  // layer of each kind. It has a cache, and gives each sequence's last logits.
  std::vector<SizedGraph> steps;  // Rising batches of one token each.
  SizedGraph prompt_step;         // One long prompt, which shows the memory that a token takes.
  std::vector<int> owners;        // By node id: a layer of the step, kEmbedding or kHead.
  std::vector<int> stand_ins;     // For each of the model's layers, the step's that is like it.
  std::vector<int64_t> windows;   // Of each layer of the step.

  std::vector<int64_t> sequences, contexts;
  std::vector<Attention> attention;
};

bool IsAttention(const Node& node);

}  // namespace grapnel::serving

#endif  // GRAPNEL_SERVING_RANK_GRAPHS_H_
