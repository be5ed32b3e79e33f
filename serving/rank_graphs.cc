#include "serving/rank_graphs.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "formats/huggingface/decoder.h"
#include "graph/editing/interface.h"
#include "graph/traversal.h"
#include "optimizers/sharding/shard.h"

namespace grapnel::serving {
namespace {

using huggingface::Architecture;

// These lie closest where products turn from reading weights to multiplying, and experts fill up.
constexpr std::array<int64_t, 18> kStepTokens = {1,   2,   4,   8,   16,  32,   48,   64,   96,
                                                 128, 192, 256, 384, 512, 1024, 2048, 4096, 16384};
constexpr std::array<int64_t, 8> kDecodedSequences = {1, 4, 16, 32, 64, 128, 256, 2048};
constexpr std::array<int64_t, 5> kContexts = {16, 256, 1024, 4096, 32768};
constexpr std::array<int64_t, 7> kPromptLengths = {16, 128, 512, 1024, 2048, 8192, 65536};
// A step that reads prompts mostly has so many tokens, or more.
constexpr int64_t kUsualStepTokens = 2048;
constexpr int64_t kShortPast = 16;

// A price bends where a window is full.
std::vector<int64_t> WithWindows(absl::Span<const int64_t> lengths,
                                 const std::vector<int64_t>& windows) {
  std::set<int64_t> all(lengths.begin(), lengths.end());
  for (const int64_t window : windows) {
    if (window > 1) all.insert(window), all.insert(std::max(2 * window, lengths.back()));
  }
  return {all.begin(), all.end()};
}

// A decoder's inputs are its tokens, [batch, sequence], and its cache, [batch, heads, past, depth].
absl::StatusOr<SizedGraph> AtSizes(const Graph& open, int64_t batch, int64_t sequence,
                                   int64_t past) {
  SizedGraph sized{batch, sequence, past, open.Clone()};
  for (Node* node : sized.graph.NodesOf<op::Input>()) {
    op::Input input = *node->As<op::Input>();
    Shape& shape = input.type.shape;
    shape.at(0) = batch;
    if (shape.rank() == 2) shape.at(1) = sequence;
    if (shape.rank() == 4) shape.at(2) = past;
    sized.graph.SetOp(node, std::move(input));
  }
  RETURN_IF_ERROR(sized.graph.Reinfer());
  return sized;
}

absl::StatusOr<Graph> ShardedDecoder(Architecture architecture,
                                     std::vector<Architecture::Layer> layers,
                                     const Parallelism& layout, bool has_cache) {
  architecture.layers = std::move(layers);
  // A card's price counts f32 weights in 16 bits or fewer, and then finds no casts before them.
  // Servers expand latents for a prompt, where that saves arithmetic, and not for one token.
  ASSIGN_OR_RETURN(Graph whole,
                   huggingface::BuildDecoder(architecture, {.has_cache = has_cache,
                                                            .has_optional_inputs = false,
                                                            .gives_last_logits = true,
                                                            .expands_latents = !has_cache,
                                                            .weights = DType::kF32}));
  if (layout.cards() == 1) return whole;
  ASSIGN_OR_RETURN(const Sharder sharder, Sharder::OfSpecialized(std::move(whole)));
  ASSIGN_OR_RETURN(std::vector<ShardedStage> stages, sharder.Shard(layout));
  return std::move(stages[0].graph);
}

absl::StatusOr<Graph> UpToAttention(const Architecture& architecture, Architecture::Layer layer,
                                    const Parallelism& layout, bool has_cache) {
  ASSIGN_OR_RETURN(Graph graph, ShardedDecoder(architecture, {layer}, layout, has_cache));
  const std::vector<Node*> outputs = graph.NodesOf<op::Output>();
  for (Node* node : graph.nodes()) {
    if (IsAttention(*node)) RETURN_IF_ERROR(AddOutput(graph, "attended", node->output()));
  }
  // The cache stays an output, which is how a price knows it.
  for (Node* output : outputs) {
    if (output->input(0)->shape().rank() != 4) graph.RemoveIfUnused(output);
  }
  return graph;
}

absl::StatusOr<RankGraphs::Attention> AttentionAtAllSizes(const Architecture& architecture,
                                                          Architecture::Layer layer,
                                                          const Parallelism& layout,
                                                          const RankGraphs& axes) {
  RankGraphs::Attention attention;
  ASSIGN_OR_RETURN(const Graph decoding,
                   UpToAttention(architecture, layer, layout, /*has_cache=*/true));
  for (const int64_t sequences : axes.sequences) {
    for (const int64_t context : axes.contexts) {
      ASSIGN_OR_RETURN(attention.decoding.emplace_back(),
                       AtSizes(decoding, sequences, 1, context - 1));
    }
  }
  ASSIGN_OR_RETURN(const Graph prefill,
                   UpToAttention(architecture, layer, layout, /*has_cache=*/false));
  for (const int64_t length : WithWindows(kPromptLengths, axes.windows)) {
    ASSIGN_OR_RETURN(attention.prefill.emplace_back(),
                     AtSizes(prefill, CeilDiv(kUsualStepTokens, length), length, 0));
  }
  return attention;
}

// A node that is not named after a layer, such as a collective, belongs with what it reads. Inputs
// and constants belong with their last reader.
absl::StatusOr<std::vector<int>> OwnersOfNodes(const Graph& graph,
                                               const huggingface::PartNames& names) {
  ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(graph));
  std::vector<int> owners(graph.id_limit(), RankGraphs::kEmbedding);
  const auto later = [](int a, int b) {
    return std::min(a, b) == RankGraphs::kHead ? RankGraphs::kHead : std::max(a, b);
  };
  for (const Node* node : order) {
    if (node->Is<op::Input, op::Constant>()) continue;
    int& owner = owners[node->id()];
    std::string_view name = node->name();
    if (name.starts_with(names.last_norm)) {
      owner = RankGraphs::kHead;
    } else if (int layer = 0; absl::ConsumePrefix(&name, names.layers) &&
                              absl::ConsumePrefix(&name, ".") &&
                              absl::SimpleAtoi(name.substr(0, name.find('.')), &layer)) {
      owner = layer;
    } else {
      for (const Value* operand : node->inputs())
        owner = later(owner, owners[operand->node()->id()]);
    }
  }
  for (const Node* node : order) {
    if (!node->Is<op::Input, op::Constant>()) continue;
    for (const Use& use : node->output()->uses())
      owners[node->id()] = later(owners[node->id()], owners[use.node->id()]);
  }
  return owners;
}

}  // namespace

bool IsAttention(const Node& node) {
  const auto* composite = node.As<op::Composite>();
  return composite != nullptr && composite->kind == CompositeKind::kAttention;
}

absl::StatusOr<RankGraphs> RankGraphs::Of(const Architecture& architecture,
                                          const Parallelism& layout) {
  RankGraphs graphs;
  std::vector<Architecture::Layer> kinds;
  std::map<int64_t, int64_t> layers_by_window;
  for (const Architecture::Layer& layer : architecture.layers) {
    const auto is_alike = [&](const Architecture::Layer& other) {
      return other.window == layer.window && other.has_experts == layer.has_experts;
    };
    const auto found = std::find_if(kinds.begin() + int{!kinds.empty()}, kinds.end(), is_alike);
    graphs.stand_ins.push_back(static_cast<int>(found - kinds.begin()));
    if (found == kinds.end()) kinds.push_back(layer), graphs.windows.push_back(layer.window);
    ++layers_by_window[layer.window];
  }
  ASSIGN_OR_RETURN(const Graph step,
                   ShardedDecoder(architecture, kinds, layout, /*has_cache=*/true));
  for (const int64_t tokens : kStepTokens) {
    ASSIGN_OR_RETURN(graphs.steps.emplace_back(), AtSizes(step, tokens, 1, kShortPast));
  }
  ASSIGN_OR_RETURN(graphs.prompt_step, AtSizes(step, 1, kUsualStepTokens, kShortPast));
  ASSIGN_OR_RETURN(graphs.owners, OwnersOfNodes(graphs.prompt_step.graph, architecture.names));

  graphs.sequences.assign(kDecodedSequences.begin(), kDecodedSequences.end());
  graphs.contexts = WithWindows(kContexts, graphs.windows);
  for (const auto& [window, layers] : layers_by_window) {
    // A layout with experts needs a model that has some.
    const Architecture::Layer layer{
        .window = window,
        .has_experts = std::ranges::any_of(kinds, &Architecture::Layer::has_experts)};
    ASSIGN_OR_RETURN(graphs.attention.emplace_back(),
                     AttentionAtAllSizes(architecture, layer, layout, graphs));
    graphs.attention.back().layers = layers;
  }
  return graphs;
}

}  // namespace grapnel::serving
