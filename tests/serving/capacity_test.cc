// From a config to an answer, through real graphs.

#include "serving/capacity.h"

#include <algorithm>
#include <map>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "costs/devices/cards.h"
#include "costs/gpu/run_cost.h"
#include "formats/huggingface/decoder.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "optimizers/sharding/shard.h"
#include "serving/search.h"

namespace grapnel::serving {
namespace {

using ::testing::HasSubstr;

huggingface::Architecture ArchitectureWith(std::string_view fields) {
  return huggingface::Architecture::Parse(absl::StrCat("{", fields, "}")).value();
}

// Llama 3 70B, which has 70,553,706,496 weights.
const ServedModel& Llama() {
  static const auto* const model = new ServedModel(ArchitectureWith(R"(
      "model_type": "llama", "num_hidden_layers": 80, "hidden_size": 8192, "vocab_size": 128256,
      "num_attention_heads": 64, "num_key_value_heads": 8, "intermediate_size": 28672,
      "max_position_embeddings": 8192)"));
  return *model;
}

Device CardCalled(const std::string& name, Precision precision = Precision::kBf16) {
  static auto* const profiles = new std::map<std::string, std::shared_ptr<const Profile>>;
  std::shared_ptr<const Profile>& profile = (*profiles)[name];
  if (!profile) profile = std::make_shared<Profile>(BuiltInProfile(name).value());
  Device device = DeviceOf(KnownCards().at(name), precision);
  device.profile = profile;
  return device;
}

Deployment OnH100s(const Parallelism& layout, Precision precision = Precision::kBf16) {
  return {.device = CardCalled("h100", precision), .parallel = layout};
}

Workload Clients(int64_t count) { return {.lengths = {{1000, 200}}, .concurrency = count}; }

TEST(Capacity, MemoryIsThatOfOneRank) {
  const Memory memory = Llama().Serve(OnH100s({.tp = 4}), Clients(8)).value().memory;
  EXPECT_NEAR(memory.weight_bytes, 2 * 70553706496.0 / 4, 1e7);
  EXPECT_EQ(memory.cache_bytes_per_token, 80 * 2 * 2 * 128 * 2);
  EXPECT_NEAR(memory.weight_bytes + memory.activation_bytes + memory.runtime_bytes +
                  memory.cache_bytes + memory.spare_bytes,
              memory.card_bytes, 4);
  EXPECT_NEAR(memory.peak_cache_tokens, 8 * 1200, 100);

  const Memory stage = Llama().Serve(OnH100s({.tp = 4, .pp = 2}), Clients(8)).value().memory;
  EXPECT_NEAR(stage.weight_bytes, memory.weight_bytes / 2.0, 1e7);
  EXPECT_EQ(stage.cache_bytes_per_token, memory.cache_bytes_per_token / 2);

  Deployment narrow = OnH100s({.tp = 4}, Precision::kFp8);
  narrow.fp8_cache = true;
  const Memory halved = Llama().Serve(narrow, Clients(8)).value().memory;
  EXPECT_NEAR(halved.weight_bytes, (70553706496 + 2 * 128256 * 8192.0) / 4, 1e7);
  EXPECT_EQ(halved.cache_bytes_per_token, memory.cache_bytes_per_token / 2);
}

TEST(Capacity, SaysWhatCannotBeServed) {
  const Answer alone = Llama().Serve(OnH100s({}), Clients(1)).value();
  EXPECT_FALSE(alone.fits);
  EXPECT_THAT(alone.notes.at(0), HasSubstr("the weights take 131.4 of"));
  EXPECT_THAT(Llama().Serve(OnH100s({.tp = 3}), Clients(1)).status().message(), HasSubstr("3"));
  EXPECT_THAT(Llama().Serve(OnH100s({.pp = 81}), Clients(1)).status().message(),
              HasSubstr("80 layers"));
  EXPECT_THAT(Llama().Serve(OnH100s({.tp = 4}), {.lengths = {{9000, 1}}, .batch = 1}).value().notes,
              ::testing::Contains(HasSubstr("8192 positions")));
}

// The tables come from a few layers, with attention apart. Together they must give what the
// estimator does for all the layers at once, for decoding and for a prompt.
TEST(Capacity, AStepCostsWhatTheWholeShardedGraphDoes) {
  const std::string sizes = R"("num_hidden_layers": 6, "hidden_size": 2048, "vocab_size": 4096,
      "num_attention_heads": 16, "intermediate_size": 4096, "num_experts_per_tok": 2,)";
  for (const char* family :
       {R"("model_type": "gpt_oss", "num_local_experts": 8, "num_key_value_heads": 4)",
        R"("model_type": "deepseek_v3", "n_routed_experts": 64, "num_key_value_heads": 16,
           "q_lora_rank": 768, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
           "v_head_dim": 128, "moe_intermediate_size": 1024, "first_k_dense_replace": 2)"}) {
    const huggingface::Architecture architecture = ArchitectureWith(sizes + family);
    const Parallelism layout{.tp = 2, .ep = 2};
    const auto prices =
        ServedModel(architecture).EngineOf(OnH100s(layout), layout, 1).value().prices;
    const auto whole_us = [&](int64_t batch, int64_t sequence, int64_t past) {
      const Graph decoder = huggingface::BuildDecoder(architecture, {.has_optional_inputs = false,
                                                                     .gives_last_logits = true,
                                                                     .expands_latents = past == 0,
                                                                     .weights = DType::kF32})
                                .value();
      std::map<std::string, Shape> shapes;
      for (const Node* input : decoder.NodesOf<op::Input>()) {
        const Shape& open = input->output()->shape();
        shapes[input->name()] =
            open.rank() == 2 ? Dims{batch, sequence} : Dims{batch, open[1], past, open[3]};
      }
      Device device = CardCalled("h100");
      device.runtime = Runtime::kServer, device.stores_halves = true;
      const auto stages = Sharder::Of(decoder, shapes).value().Shard(layout).value();
      return PriceLaunches(stages[0].graph, {device, Estimator::kLeaveUnpriced}).value().time_us;
    };
    EXPECT_NEAR(prices->Price({.decoding = 40, .context = 3001}).total() / whole_us(40, 1, 3000), 1,
                0.03)
        << family;
    const StepWork prompt{
        .chunks = 1, .chunk_tokens = 3000, .chunk_attention_us = prices->ChunkAttention(3000, 0)};
    EXPECT_NEAR(prices->Price(prompt).total() / whole_us(1, 3000, 0), 1, 0.08) << family;
  }
}

TEST(Capacity, AWindowBoundsTheCacheAndItsReading) {
  const ServedModel model(ArchitectureWith(R"(
      "model_type": "mistral", "num_hidden_layers": 4, "hidden_size": 4096, "vocab_size": 32000,
      "num_attention_heads": 32, "num_key_value_heads": 8, "intermediate_size": 14336,
      "sliding_window": 2000)"));
  const auto prices = model.EngineOf(OnH100s({}), {}, 1).value().prices;
  EXPECT_DOUBLE_EQ(prices->cache.BytesPerToken(20000), 4 * 2 * 8 * 128 * 2 / 10.0);
  EXPECT_NEAR(prices->decoding.At(64, 20000) / prices->decoding.At(64, 2000), 1, 0.1);
  EXPECT_LT(prices->ChunkAttention(40000, 0) / prices->ChunkAttention(20000, 0), 2.5);
}

TEST(Capacity, MoreClientsGiveMoreTokensMoreSlowly) {
  for (const Server server : {Server::kVllm, Server::kTrtllm, Server::kSglang}) {
    Deployment deployment = OnH100s({.tp = 4});
    deployment.server.server = server;
    const Answer few = Llama().Serve(deployment, Clients(1)).value(),
                 many = Llama().Serve(deployment, Clients(32)).value();
    // A card reads its 35 GB of weights in 10.4 ms at best.
    EXPECT_NEAR(few.per_token_us.mean, 16000, 5500);
    EXPECT_GT(many.per_token_us.mean, 1.3 * few.per_token_us.mean);
    EXPECT_GT(many.tokens_per_second, 8 * few.tokens_per_second);
    EXPECT_GT(many.first_token_us.p99, many.first_token_us.p50);
    EXPECT_LT(many.per_token_us.low, many.per_token_us.mean);
    EXPECT_GT(many.per_token_us.high, many.per_token_us.mean);
  }
}

TEST(Capacity, APromptThatFillsAStepDoesNotWaitForTheBatchToEnd) {
  Deployment deployment = OnH100s({.tp = 4});
  deployment.server.server = Server::kTrtllm;
  const auto tokens_per_second = [&](int64_t prompt) {
    return Llama().Serve(deployment, {{{prompt, 500}}, 0, 16}).value().tokens_per_second;
  };
  EXPECT_NEAR(tokens_per_second(8192) / tokens_per_second(8000), 1, 0.05);
}

SearchRequest TwoCards(double h100_price) {
  return {.cards = {{"h100", CardCalled("h100"), h100_price}, {"h200", CardCalled("h200"), 4}},
          .workload = {.lengths = {{1000, 200}}, .concurrency = 96},
          .max_first_token_us = 1e6,
          .max_per_token_us = 30e3,
          .max_cards = 32};
}

TEST(Search, FindsTheFewestReplicasOfTheCheapestCard) {
  const SearchRequest request = TwoCards(2);
  const SearchResult result = Search(Llama(), request).value();
  ASSERT_NE(result.best(), nullptr);
  EXPECT_EQ(result.best()->card, "h100");
  for (const Candidate& candidate : result.candidates) {
    if (!candidate.meets_limits) continue;
    EXPECT_GE(candidate.cost_per_hour, result.best()->cost_per_hour);
    EXPECT_LE(candidate.answer.per_token_us.mean, request.max_per_token_us);
    Deployment fewer = candidate.deployment;
    if (--fewer.replicas == 0) continue;
    EXPECT_FALSE(Assess(Llama(), request.cards[0], fewer, request).value().meets_limits);
  }
  EXPECT_TRUE(std::ranges::any_of(
      result.candidates, [](const Candidate& one) { return one.deployment.prefill.has_value(); }));
  EXPECT_EQ(Search(Llama(), TwoCards(20)).value().best()->card, "h200");
}

TEST(Search, SaysHowNearItCame) {
  SearchRequest request = TwoCards(2);
  request.max_per_token_us = 1e3;
  const SearchResult result = Search(Llama(), request).value();
  EXPECT_EQ(result.best(), nullptr);
  EXPECT_THAT(result.candidates.at(0).reason, HasSubstr("each token takes"));
  request.cards[0].cost_per_hour = -1;
  EXPECT_THAT(Search(Llama(), request).status().message(), HasSubstr("the price of h100"));
}

}  // namespace
}  // namespace grapnel::serving
