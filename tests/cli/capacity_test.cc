#include "tests/cli/command.h"

// These check what the command and `query` pass on and print. tests/serving checks the figures.

namespace grapnel::testing {
namespace {

using nlohmann::json;

constexpr const char* kServed =
    "capacity tests/cli/small_decoder --input-tokens 300 --output-tokens 20";

json Served(const auto&... flags) {
  const Outcome outcome = Grapnel(kServed, "--json", flags...);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return outcome.json();
}

TEST(Capacity, GivesFiguresThatAgreeWithEachOther) {
  const json answer = Served("--device h100 --concurrency 4");
  EXPECT_EQ(answer["fits"], true);
  EXPECT_EQ(answer["gpus"], 1);
  EXPECT_FALSE(answer.contains("candidates"));
  const double first = answer["first_token_us"], each = answer["per_token_us"];
  EXPECT_NEAR(answer["request_us"].get<double>() / (first + 19 * each), 1, 1e-9);
  EXPECT_LE(answer["per_token_p50_us"], answer["per_token_p99_us"]);
  EXPECT_LE(answer["per_token_low_us"], each);
  EXPECT_GE(answer["per_token_high_us"], each);
  const json& memory = answer["memory"];
  int64_t sum = 0;
  for (const char* part : {"weight", "cache", "activation", "runtime", "spare"})
    sum += memory[absl::StrCat(part, "_bytes")].get<int64_t>();
  EXPECT_EQ(sum, memory["card_bytes"]);
  // Keys and values of 4 layers, each with 4 heads of 128 halves.
  EXPECT_EQ(memory["cache_bytes_per_token"], 2 * 4 * 4 * 128 * 2);
}

TEST(Capacity, PassesOnTheDeploymentAndTheServer) {
  const json answer =
      Served("--device h100 --rate 5 --parallel tp=2 --replicas 3 --prefill-parallel tp=1",
             "--prefill-replicas 2 --server sglang --max-step-tokens 512 --max-sequences 7",
             "--memory-fraction 0.5 --mixed-steps --fp8-cache");
  EXPECT_EQ(answer["gpus"], 3 * 2 + 2);
  EXPECT_EQ(answer["prefill"]["replicas"], 2);
  EXPECT_EQ(answer["server"], "sglang");
  EXPECT_EQ(answer["rate"], 5);
  EXPECT_EQ(answer["settings"], json::parse(R"({"max_step_tokens": 512, "max_sequences": 7,
                                                "memory_fraction": 0.5, "mixed_steps": true})"));
  EXPECT_EQ(answer["memory"]["cache_bytes_per_token"], 2 * 4 * 2 * 128);
}

TEST(Capacity, GivesNoTimesForAModelThatDoesNotFit) {
  const Outcome outcome = Grapnel(
      "capacity examples/decoder --device t4 --input-tokens 9 --output-tokens 9 --batch 1 --json");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("does not fit"));
  EXPECT_EQ(outcome.json()["fits"], false);
  EXPECT_TRUE(outcome.json()["per_token_us"].is_null());
}

TEST(Capacity, SearchesThePricedCardsAndItsChoiceCanBeAskedAgain) {
  std::ofstream(Scratch("prices.csv")) << "device,price\nh100,900\nl4,0.5\nabacus,0.1\n";
  const std::string common = "--concurrency 4 --max-gpus 2 --prices " + Scratch("prices.csv");
  const Outcome outcome = Grapnel(kServed, common, "--max-per-token 50ms --json");
  EXPECT_THAT(outcome.err, HasSubstr("'abacus' is left out"));
  const json best = outcome.json();
  EXPECT_EQ(best["device"], "l4");
  EXPECT_EQ(best["meets_limits"], true);
  EXPECT_EQ(best["cost_per_hour"], 0.5 * best["gpus"].get<double>());
  EXPECT_GT(best["candidates"].size(), 1);
  const json again = Served(common, "--device l4 --parallel", best["parallel"].get<std::string>(),
                            "--replicas", best["replicas"].dump());
  EXPECT_EQ(again["request_us"], best["request_us"]);
}

TEST(Capacity, SaysWhatALimitMisses) {
  const Outcome outcome =
      Grapnel(kServed, "--device l4 --concurrency 4 --max-gpus 1 --max-per-token 50");
  EXPECT_THAT(outcome.out, HasSubstr("nothing meets the limits"));
  EXPECT_THAT(outcome.out, HasSubstr("each token takes"));
  EXPECT_THAT(outcome.err, HasSubstr("as in 50ms"));
}

TEST(Capacity, ReadsLengthsFromAFileThatNoReportReplaces) {
  const std::string file = Scratch("requests.csv");
  std::ofstream(file) << "input_tokens,output_tokens\n100,10\n300,30\n";
  const std::string command =
      "capacity tests/cli/small_decoder/config.json --device l4 --batch 4 --lengths " + file;
  EXPECT_EQ(Grapnel(command, "--json").json()["input_tokens"], 200);
  EXPECT_THAT(Grapnel(command, "--report", file).err, HasSubstr("would write over --lengths"));
}

TEST(Capacity, NamesEachMistake) {
  for (const auto& [flags, status, cause] :
       {std::tuple("--device l4 --batch 2 --rate 3", 2, "excludes"),
        {"--device l4 --concurrency 0", 2, "--concurrency"},
        {"--device cpu", 1, "no card"},
        {"--device t4 --precision fp8", 1, "fp8"},
        {"--device l4 --precision fp32", 1, "16 bits"},
        {"--device l4 --parallel tp=3", 1, "3"},
        {"--device l4 --parallel xp=2", 1, "xp"},
        {"--device l4,t4 --replicas 2", 1, "name one card"},
        {"--prices missing.csv", 1, "missing.csv"}}) {
    const Outcome outcome = Grapnel(kServed, flags);
    EXPECT_EQ(outcome.status, status) << flags;
    EXPECT_THAT(outcome.err, HasSubstr(cause)) << flags;
    EXPECT_EQ(outcome.out, "");
  }
  EXPECT_THAT(Grapnel("capacity", kExample, "--device l4").err, HasSubstr("language model"));
  EXPECT_THAT(Grapnel("capacity tests/cli/small_decoder").err, HasSubstr("--input-tokens"));
}

TEST(Capacity, QueryAnswersAsTheCommandDoes) {
  const std::string question =
      R"({"capacity": "tests/cli/small_decoder", "input_tokens": 300, "output_tokens": 20, )";
  auto replies = Ask({question + R"("device": "l4", "concurrency": 4, "parallel": "tp=2",)"
                                 R"( "server": "trtllm", "precision": "fp8", "curve": true})",
                      question + R"("device": "l4", "concurrency": 0})",
                      R"({"unload": "tests/cli/small_decoder"})"});
  ASSERT_EQ(replies.size(), 3);
  replies[0].erase("notes");
  EXPECT_EQ(replies[0], Served("--device l4 --concurrency 4 --parallel tp=2 --server trtllm",
                               "--precision fp8 --curve"));
  EXPECT_GT(replies[0]["curve"].size(), 1);
  EXPECT_THAT(replies[1].value("error", ""), HasSubstr("concurrency"));
  EXPECT_EQ(replies[2]["unloaded"], true);
}

}  // namespace
}  // namespace grapnel::testing
