#include <thread>

#include "nlohmann/json.hpp"
#include "tests/library/support.h"

namespace grapnel::testing {
namespace {

Model SmallDecoder() { return Must(Model::Load("tests/cli/small_decoder")); }

TEST(ManyCards, ThreadsShareAModelsCapacityAndGetOneAnswer) {
  const Model model = SmallDecoder();
  const CapacityOptions question{.devices = {"l4"},
                                 .input_tokens = 300,
                                 .output_tokens = 20,
                                 .concurrency = 4,
                                 .parallel = "tp=2",
                                 .replicas = 2,
                                 .max_sequences = 7,
                                 .fp8_cache = true};
  std::string other;
  std::thread asker([&] { other = Must(model.Capacity(question)); });
  const std::string report = Must(model.Capacity(question));
  asker.join();
  EXPECT_EQ(report, other);
  const auto answer = nlohmann::json::parse(report);
  EXPECT_EQ(answer["gpus"], 4);
  EXPECT_EQ(answer["settings"]["max_sequences"], 7);
  EXPECT_EQ(answer["memory"]["cache_bytes_per_token"], 2 * 4 * 2 * 128);
}

TEST(ManyCards, CapacityFromCNamesEachMistake) {
  const Model model = SmallDecoder();
  const char* const card = "l4";
  const auto message = [&](const auto& spoil) {
    grapnel_capacity_options options{.size = sizeof(options),
                                     .devices = &card,
                                     .device_count = 1,
                                     .input_tokens = 30,
                                     .output_tokens = 2,
                                     .batch = 1};
    spoil(options);
    char* report = nullptr;
    const Status status = internal::Take(grapnel_capacity(model.get(), &options, &report));
    grapnel_free(report);
    return status.message();
  };
  EXPECT_EQ(message([](auto&) {}), "");
  EXPECT_THAT(message([](auto& options) { options.size = 8; }), HasSubstr("rebuild"));
  EXPECT_THAT(message([](auto& options) { options.server = "nginx"; }), HasSubstr("vllm"));
  EXPECT_THAT(message([](auto& options) { options.devices = nullptr; }), HasSubstr("null"));
  EXPECT_THAT(message([](auto& options) { options.replicas = -1; }), HasSubstr("replica"));
  EXPECT_THAT(message([](auto& options) { options.input_tokens = -5; }), HasSubstr("token"));
}

TEST(ManyCards, AStoredEstimatorStillFindsItsCardAmongThePrices) {
  const std::string prices = ::testing::TempDir() + "/hourly.csv";
  std::ofstream(prices) << "device,price\na100,1\nh100,3\n";
  const Model model = Must(SmallDecoder().WithDims({{"batch", 1}, {"sequence", 256}}));
  const Model step = Must(model.TrainingStep({.optimizer = "adamw",
                                              .gpus = 4,
                                              .checkpoint = "layers",
                                              .parallel = "tp=2",
                                              .shard = "all",
                                              .micro_batches = 3,
                                              .framework = "torchtitan",
                                              .tokens = 1e9,
                                              .prices = prices}));
  const Estimator card = Must(Estimator::Create({.device = "h100", .precision = "bf16"}));
  std::string report;
  Must(Must(Estimator::Parse(Must(card.Serialize()))).Price(step, {}, &report));
  const auto training = nlohmann::json::parse(report)["training"];
  EXPECT_EQ(training["cost_per_hour"], 4 * 3);
  EXPECT_EQ(training["tokens"], 2 * 3 * 256);
  EXPECT_EQ(training["layout"]["framework"], "torchtitan");
  EXPECT_EQ(training["layout"]["checkpoint"], "layers");
  EXPECT_THAT(step.WithParallel("tp=2").status().message(), HasSubstr("training step"));
}

TEST(ManyCards, ALayoutHoldsAtEveryBatch) {
  const Model model = Must(SmallDecoder().WithDims({{"sequence", 1}, {"past", 100}}));
  const Estimator card = Must(Estimator::Create({.device = "h100"}));
  const Cost whole = Must(Must(card.BatchesOf(model)).Price(8));
  const Cost sharded = Must(Must(card.BatchesOf(Must(model.WithParallel("tp=4")))).Price(8));
  EXPECT_EQ(4 * sharded.macs, whole.macs);
}

}  // namespace
}  // namespace grapnel::testing
