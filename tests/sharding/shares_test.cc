#include <string>
#include <vector>

#include "optimizers/specialization/specialize.h"
#include "tests/sharding/decoders.h"

// Equal results would also come from ranks that each did all the work. These tests say that they
// hold and exchange what Megatron's and the servers' ranks do.

namespace grapnel::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Graph StandIn(const std::string& family, int layers = 1) {
  return huggingface::BuildDecoder(SmallArchitecture(family, layers),
                                   {.has_optional_inputs = false})
      .value();
}

std::vector<ShardedStage> StagesOf(const Graph& model, std::string_view layout,
                                   const ShardOptions& options = {}) {
  return Sharder::Of(model).value().Shard(LayoutFrom(layout), 0, options).value();
}

// One rank's first stage, for 2 sequences of 8 tokens after 3 others.
Graph SizedRank(const Graph& model, std::string_view layout, const ShardOptions& options = {}) {
  ShapeMap shapes;
  for (const Node* input : model.NodesOf<op::Input>()) {
    Shape shape = input->output()->shape();
    shape.at(0) = 2;
    shape.rank() == 2 ? shape.at(1) = 8 : shape.at(2) = 3;
    shapes[input->name()] = shape;
  }
  const std::vector<ShardedStage> stages = StagesOf(model, layout, options);
  return Specialize(stages[0].graph, stages[0].InputShapes(shapes).value(), {}).value();
}

std::string SizesAt(const Graph& graph, std::string_view node, int operand = -1) {
  const Node* found = graph.Find(node);
  if (found == nullptr) return "no such node";
  return (operand < 0 ? found->output() : found->input(operand))->shape().ToString();
}

TEST(RankShares, TensorParallelismHasTwoSumsALayer) {
  const Graph rank = SizedRank(StandIn("llama"), "tp=2");
  EXPECT_EQ(ExchangesOf(rank), "all_reduce/2 all_reduce/2 all_reduce/2 all_gather/2");
  EXPECT_EQ(SizesAt(rank, "model.embed_tokens.weight"), "[10,16]");
  EXPECT_EQ(SizesAt(rank, "model.layers.0.self_attn.q_proj.weight"), "[8,16]");
  EXPECT_EQ(SizesAt(rank, "model.layers.0.self_attn.o_proj.weight"), "[16,8]");
  EXPECT_EQ(SizesAt(rank, "model.layers.0.mlp.up_proj.weight"), "[6,16]");
  EXPECT_EQ(SizesAt(rank, "model.layers.0.mlp.down_proj.weight"), "[16,6]");
  EXPECT_EQ(SizesAt(rank, "lm_head.weight"), "[10,16]");
  EXPECT_EQ(SizesAt(rank, "^present.0.key", 0), "[2,1,11,4]");
}

TEST(RankShares, RanksBeyondTheKeyHeadsCopyThem) {
  const Graph rank = SizedRank(StandIn("llama"), "tp=4");
  EXPECT_EQ(SizesAt(rank, "model.layers.0.self_attn.q_proj.weight"), "[4,16]");
  EXPECT_EQ(SizesAt(rank, "model.layers.0.self_attn.k_proj.weight"), "[4,16]");
  EXPECT_EQ(SizesAt(rank, "past_key_values.0.value"), "[2,1,3,4]");
}

TEST(RankShares, LatentsStayWholeAndASharedExpertAddsNoExchange) {
  const Graph rank = SizedRank(StandIn("deepseek_v3", 2), "tp=2", {.leaves_outputs_split = true});
  EXPECT_EQ(ExchangesOf(rank), "all_reduce/2 all_reduce/2 all_reduce/2 all_reduce/2 all_reduce/2");
  EXPECT_EQ(SizesAt(rank, "model.layers.1.self_attn.q_a_proj.weight"), "[6,16]");
  EXPECT_EQ(SizesAt(rank, "model.layers.1.self_attn.kv_b_proj.weight"), "[20,8]");
  EXPECT_EQ(SizesAt(rank, "model.layers.1.mlp.experts.up_proj"), "[8,2,16]");
  EXPECT_EQ(SizesAt(rank, "^present.1.latent", 0), "[2,1,11,12]");
}

TEST(RankShares, SequenceParallelismSplitsTheNorms) {
  const Graph rank = SizedRank(StandIn("llama"), "tp=2,sp", {.leaves_outputs_split = true});
  const std::string pair = "reduce_scatter/2 all_gather/2";
  EXPECT_EQ(ExchangesOf(rank), absl::StrCat(pair, " ", pair, " ", pair));
  EXPECT_EQ(SizesAt(rank, "model.layers.0.input_layernorm/rms_norm"), "[2,4,16]");
  EXPECT_EQ(SizesAt(rank, "^logits", 0), "[2,8,10]");
}

TEST(RankShares, ContextParallelismGathersOnlyKeysAndValues) {
  const Graph rank = SizedRank(StandIn("llama"), "cp=4", {.leaves_outputs_split = true});
  EXPECT_EQ(ExchangesOf(rank), "all_gather/4 all_gather/4");
  EXPECT_EQ(SizesAt(rank, "^logits", 0), "[2,2,19]");
  // No rank makes the mask of all the queries.
  for (const Node* node : rank.nodes()) {
    if (node->output_count() > 0) {
      EXPECT_NE(node->output()->shape().ToString(), "[1,1,1,8,11]");
    }
  }
  EXPECT_EQ(SizesAt(rank, "model.layers.0.self_attn/attention", 8), "[1,1,1,2,11]");
}

TEST(RankShares, TokensTravelToTheirExperts) {
  const Graph model = StandIn("mixtral"), rank = SizedRank(model, "dp=2,ep=2");
  EXPECT_EQ(ExchangesOf(rank), "all_to_all/2 all_to_all/2 all_to_all/2");
  EXPECT_EQ(SizesAt(rank, "model.layers.0.mlp.experts.up_proj"), "[2,12,16]");
  // 16 tokens pick 2 experts each. A run leaves room for all of both ranks' to come here.
  EXPECT_EQ(SizesAt(rank, "model.layers.0.mlp.experts/experts"), "[32,16]");
  EXPECT_EQ(SizesAt(SizedRank(model, "dp=2,ep=2", {.assumes_even_routing = false}),
                    "model.layers.0.mlp.experts/experts"),
            "[64,16]");
}

TEST(RankShares, StagesPassOnlyTheResidualStream) {
  const std::vector<ShardedStage> stages = StagesOf(StandIn("qwen2", 4), "tp=2,sp,pp=2,vp=2");
  ASSERT_EQ(stages.size(), 4);
  const ShardedStage& middle = stages[2];
  ASSERT_EQ(middle.received.size(), 1);
  EXPECT_EQ(middle.received, stages[1].sent);
  // It reads the length of the past from its own cache.
  const Shape cache = Ints{2, 2, 3, 4}, own_cache = Ints{2, 1, 3, 4};
  EXPECT_EQ(middle
                .InputShapes({{"input_ids", Ints{2, 8}},
                              {"past_key_values.0.key", cache},
                              {"past_key_values.2.key", cache}})
                .value(),
            (ShapeMap{{"input_ids", Ints{2, 8}},
                      {"past_key_values.2.key", own_cache},
                      {middle.received[0], Ints{2, 4, 16}}}));
  for (const int stage : {0, 1, 2, 3})
    EXPECT_EQ(stages[stage].weights.contains("model.embed_tokens.weight"), stage % 3 == 0);
}

TEST(RankShares, StagesGetEqualWorkOrEqualLayers) {
  huggingface::Architecture architecture = SmallArchitecture("llama", 8);
  architecture.vocabulary = 168;  // The head has the work of two layers.
  const Graph model = huggingface::BuildDecoder(architecture).value();
  const auto layers = [&](std::string_view layout, bool equal_layers) {
    Ints counts;
    for (const ShardedStage& stage : StagesOf(model, layout, {.equal_layers = equal_layers}))
      counts.push_back(stage.layers);
    return counts;
  };
  EXPECT_THAT(layers("pp=2", false), ElementsAre(5, 3));
  EXPECT_THAT(layers("pp=2", true), ElementsAre(4, 4));
  EXPECT_THAT(layers("pp=5,vp=2", true), ElementsAre(0, 1, 1, 1, 1, 1, 1, 1, 1, 0));
}

TEST(RankShares, ALayoutThatDoesNotDivideSaysWhy) {
  const Graph dense = StandIn("llama"), mixture = StandIn("mixtral");
  EXPECT_THAT(
      RefusalOf(dense, "tp=8"),
      HasSubstr("tp=8 does not divide the 4 heads of node 'model.layers.0.self_attn.q_proj"));
  EXPECT_THAT(RefusalOf(dense, "ep=2"), HasSubstr("no experts"));
  EXPECT_THAT(RefusalOf(dense, "pp=4"), HasSubstr("4 stages are too many for 1 layers"));
  EXPECT_THAT(RefusalOf(mixture, "ep=8"), HasSubstr("ep=8 does not divide the 4 experts"));
  EXPECT_THAT(RefusalOf(mixture, "etp=8"), HasSubstr("etp=8 does not divide the 12 columns"));

  huggingface::Architecture odd = SmallArchitecture("llama");
  odd.heads = 6, odd.width = 9;
  const Graph model = huggingface::BuildDecoder(odd).value();
  EXPECT_THAT(RefusalOf(model, "tp=3"), HasSubstr("nor is a multiple of the 2 heads of keys"));
  EXPECT_THAT(RefusalOf(model, "tp=2"), HasSubstr("tp=2 does not divide the 9 columns"));
  EXPECT_THAT(
      Sharder::Of(model, {{"input_ids", Ints{1, 6}}})->Shard(LayoutFrom("cp=4")).status().message(),
      HasSubstr("4 parts, which do not divide 6 tokens"));
}

}  // namespace
}  // namespace grapnel::testing
