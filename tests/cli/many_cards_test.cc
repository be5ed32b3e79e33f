#include <set>

#include "absl/strings/str_replace.h"
#include "tests/cli/command.h"

// `cost` and `compare` with a layout, for a forward pass and for a training step.

namespace grapnel::testing {
namespace {

using nlohmann::json;

constexpr const char* kDecoding =
    "tests/cli/small_decoder --device h100 --dim batch=8 --dim sequence=1 --dim past=4000";
constexpr const char* kTrained =
    "tests/cli/small_decoder --device h100 --precision bf16 --dim batch=1 --dim sequence=512 "
    "--train";

json Priced(const auto&... flags) {
  const Outcome outcome = Grapnel("cost --json", flags...);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return outcome.json();
}

double Ratio(const json& a, const json& b) { return a.get<double>() / b.get<double>(); }

TEST(Layout, SharesOutTheWeightsAndAddsUpItsStages) {
  const json whole = Priced(kDecoding), sharded = Priced(kDecoding, "--parallel tp=2,pp=2");
  EXPECT_NEAR(Ratio(sharded["weight_bytes"], whole["weight_bytes"]), 0.25, 0.03);
  EXPECT_EQ(sharded["parallel"]["gpus"], 4);
  const json& stages = sharded["parallel"]["stages"];
  ASSERT_EQ(stages.size(), 2);
  EXPECT_GT(stages[0]["collective_us"], 0);
  EXPECT_GT(stages[0]["send_us"], 0);
  double us = 0;
  for (const json& stage : stages)
    us += stage["time_us"].get<double>() + stage["send_us"].get<double>();
  EXPECT_NEAR(Ratio(sharded["time_us"], us), 1, 1e-9);
  EXPECT_EQ(sharded["peak_bytes"], std::max(stages[0]["peak_bytes"], stages[1]["peak_bytes"]));
}

TEST(Layout, NarrowWeightsAndCachesTakeLessMemory) {
  const json wide = Priced(kDecoding);
  EXPECT_LT(Ratio(Priced(kDecoding, "--precision int4")["weight_bytes"], wide["weight_bytes"]),
            0.5);
  EXPECT_LT(Ratio(Priced(kDecoding, "--fp8-cache")["activation_bytes"], wide["activation_bytes"]),
            0.7);
}

TEST(Layout, NamesEachMistake) {
  for (const auto& [flags, cause] : {std::pair("--parallel tp=3", "3"),
                                     {"--parallel auto", "--train"},
                                     {"--parallel pp=2,vp=2", "--train"},
                                     {"--shard all", "--train"},
                                     {"--train --clip-norm 1", "--optimizer"},
                                     {"--train --tokens many", "--tokens"}}) {
    const Outcome outcome = Grapnel("cost", kDecoding, flags);
    EXPECT_NE(outcome.status, 0) << flags;
    EXPECT_THAT(outcome.err, HasSubstr(cause)) << flags;
  }
  EXPECT_THAT(Grapnel("cost", kExample, "--parallel tp=2").err, HasSubstr("needs a card"));
}

TEST(ShardedStep, ScalesForEachRowSlowOnlyFp8) {
  const std::string in_fp8 = absl::StrReplaceAll(kTrained, {{"bf16", "fp8"}});
  const json by_tensor = Priced(in_fp8, "--gpus 8 --shard all"),
             by_row = Priced(in_fp8, "--gpus 8 --shard all --fp8-row-scales");
  EXPECT_EQ(by_row["training"]["layout"]["fp8_row_scales"], true);
  EXPECT_GT(by_row["training"]["compute_us"], by_tensor["training"]["compute_us"]);
  EXPECT_THAT(Grapnel("cost", kTrained, "--fp8-row-scales").err, HasSubstr("precision fp8"));
}

TEST(ShardedStep, ItsPartsAddUpAndGiveTheWholeRun) {
  std::ofstream(Scratch("hourly.csv")) << "device,price\nH100,2\n";
  const json cost =
      Priced(kTrained, "--optimizer adamw --clip-norm 1 --gpus 8 --parallel tp=2,pp=2",
             "--shard optimizer --micro-batches 4 --checkpoint layers --tokens 2B", "--prices",
             Scratch("hourly.csv"), "--trace", Scratch("trace.json"));
  const json& step = cost["training"];
  EXPECT_EQ(step["layout"]["parallel"], "dp=2,tp=2,pp=2");
  EXPECT_EQ(step["layout"]["shard"], "optimizer");
  EXPECT_EQ(step["tokens"], 2 * 4 * 512);
  double us = 0;
  for (const char* part : {"compute_us", "host_us", "exposed_us", "bubble_us", "straggler_us"})
    us += step[part].get<double>();
  EXPECT_NEAR(Ratio(cost["time_us"], us), 1, 1e-9);
  EXPECT_GT(step["recompute_us"], 0);
  EXPECT_EQ(cost["peak_bytes"],
            step["reserved_bytes"].get<int64_t>() + step["library_bytes"].get<int64_t>());
  const double hours = 2e9 / (2 * 4 * 512) * us / 3600e6;
  EXPECT_NEAR(Ratio(step["whole_run"]["days"], hours / 24), 1, 1e-4);
  EXPECT_NEAR(Ratio(step["whole_run"]["cost"], hours * 8 * 2), 1, 1e-4);

  std::set<std::string> names;
  const json trace = json::parse(Contents(Scratch("trace.json")));
  for (const json& event : trace["traceEvents"])
    names.insert((event["ph"] == "M" ? event["args"] : event)["name"].get<std::string>());
  EXPECT_THAT(names,
              ::testing::IsSupersetOf({"ranks 0-3", "ranks 4-7", "forward 0", "backward 3"}));
}

TEST(ShardedStep, AutoRanksLayoutsThatCanBeAskedFor) {
  const json cost = Priced(kTrained, "--optimizer adamw --gpus 2 --parallel auto --global-batch 4");
  const json& ranking = cost["training"]["ranking"];
  ASSERT_GT(ranking.size(), 1);
  EXPECT_LE(ranking[0]["time_us"], ranking[1]["time_us"]);
  const json& last = ranking.back();
  const json again =
      Priced(kTrained, "--optimizer adamw --gpus 2 --parallel", last["parallel"].get<std::string>(),
             "--shard", last["shard"].get<std::string>(), "--checkpoint",
             last["checkpoint"].get<std::string>(), "--micro-batches", last["micro_batches"].dump(),
             "--framework", last["framework"].get<std::string>());
  EXPECT_NEAR(Ratio(again["time_us"], last["time_us"]), 1, 1e-6);
}

TEST(ShardedStep, QueryAndCompareAnswerAsCostDoes) {
  const std::string flags =
      "--optimizer adamw --lora 8 --gpus 4 --shard all --micro-batches 2 --tokens 1e9";
  const json cost = Priced(kTrained, flags);
  EXPECT_LT(Ratio(cost["training"]["trained_parameters"], cost["training"]["parameters"]), 0.05);
  const std::string model = R"({"model": "tests/cli/small_decoder", "device": "h100", )";
  const auto replies = Ask(
      {model +
           R"("precision": "bf16", "dims": {"batch": 1, "sequence": 512}, "train": true, "lora": 8,)"
           R"( "optimizer": "adamw", "gpus": 4, "shard": "all", "micro_batches": 2, "tokens": 1e9})",
       model +
           R"("dims": {"batch": 8, "sequence": 1, "past": 4000}, "parallel": "tp=2", "fp8_cache": true})",
       model + R"("shard": "all"})"});
  ASSERT_EQ(replies.size(), 3);
  EXPECT_EQ(replies[0]["training"], cost["training"]);
  EXPECT_EQ(replies[1]["parallel"], Priced(kDecoding, "--parallel tp=2 --fp8-cache")["parallel"]);
  EXPECT_EQ(replies[2]["error"], "shard needs train");

  const json run = Grapnel("compare --json", kTrained, flags).json()["runs"][0];
  EXPECT_EQ(run["gpus"], 4);
  EXPECT_EQ(run["whole_run"], cost["training"]["whole_run"]);
  EXPECT_NEAR(Ratio(run["samples_per_second"], 8e6 / cost["time_us"].get<double>()), 1, 1e-9);
}

TEST(Replicas, SumTheirGradientsOverTheCardsOwnLinks) {
  const std::string on_rack = absl::StrReplaceAll(kTrained, {{"h100", "gb200"}});
  const auto all_reduce_us = [&](const char* flags) {
    return Priced(on_rack, "--gpus 16", flags)["training"]["all_reduce_us"];
  };
  // The sharded path sends gradients of another width, in other buckets.
  EXPECT_LT(Ratio(all_reduce_us(""), all_reduce_us("--shard none")), 3);
  EXPECT_GT(Ratio(all_reduce_us("--gpus-per-node 4 --node-gbps 10"), all_reduce_us("")), 5);
}

}  // namespace
}  // namespace grapnel::testing
