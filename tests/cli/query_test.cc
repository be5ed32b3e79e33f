#include "tests/cli/command.h"

namespace grapnel::testing {
namespace {

TEST(Query, PricesOpsAndModelsAsCostDoes) {
  const std::string model = absl::StrCat(R"({"device": "t4", "model": ")", kExample, "\"");
  const auto replies = Ask(
      {R"({"id": "a", "op": "conv", "inputs": [[1,8,8,3], [3,3,3,5]], "attributes": {"strides": [2,2], "padding": "same"}})",
       absl::StrCat(
           R"({"op": "reduce_sum", "inputs": [{"dtype": "f16", "shape": [4,5]}, {"values": [1]}]})",
           "\r"),
       "", model + R"(, "feeds": {"image": [3,56,56,4]}, "nodes": true})",
       model + R"(, "batch": 3})", model + R"(, "max_memory": 1})",
       absl::StrCat(R"({"unload": ")", kExample, "\"}")});
  ASSERT_EQ(replies.size(), 6);
  EXPECT_EQ(replies[0]["id"], "a");
  EXPECT_EQ(replies[0]["macs"], 4 * 4 * 5 * 27);
  EXPECT_EQ(replies[1]["flops"], 20);
  const nlohmann::json cost =
      Grapnel("cost", kExample, "--device t4 --json --feed image=3x56x56x4").json();
  EXPECT_EQ(replies[2]["nodes"], cost["nodes"]);
  EXPECT_EQ(replies[3]["macs"], cost["macs"]);
  EXPECT_EQ(replies[4]["batch"], 0);
  EXPECT_EQ(replies[5]["unloaded"], true);
}

TEST(Query, GivesOnlyTheTotalsIfAsked) {
  const std::string model = absl::StrCat(R"({"device": "t4", "model": ")", kExample,
                                         R"(", "feeds": {"image": [3,56,56,4]})");
  const auto replies = Ask(
      {model + "}", model + R"(, "totals": true})", model + R"(, "totals": true, "nodes": true})"});
  ASSERT_EQ(replies.size(), 3);
  for (const char* key : {"time_us", "low_us", "high_us", "macs", "peak_bytes"})
    EXPECT_EQ(replies[1][key], replies[0][key]) << key;
  EXPECT_FALSE(replies[1].contains("notes"));
  EXPECT_EQ(replies[2]["error"], "ask for nodes or totals, not both");
}

TEST(Query, ComparesCardsAndNamesTheRuntime) {
  const auto replies = Ask(
      {absl::StrCat(
           R"({"compare": ")", kExample,
           R"(", "runtime": "eager", "devices": ["t4", "l4"], "precisions": ["fp16"], "batches": [8]})"),
       absl::StrCat(R"({"model": ")", kExample,
                    R"(", "runtime": "eager", "device": "l4", "precision": "fp16", "batch": 8})")});
  ASSERT_EQ(replies.size(), 2);
  EXPECT_EQ(replies[0]["runs"].size(), 2);
  EXPECT_EQ(replies[1]["runtime"], "eager");
  EXPECT_EQ(replies[1]["fits"], true);
  EXPECT_NEAR(replies[0]["runs"][1]["time_us"].get<double>() / replies[1]["time_us"].get<double>(),
              1, 0.01);
}

TEST(Query, AnswersEachBadLineAndGoesOn) {
  const std::vector<std::pair<std::string, std::string>> bad = {
      {"{", "parse error"},
      {"\xff\xfe", "parse error"},
      {"[1]", "object"},
      {"{}", "op, model"},
      {std::string(100'000, '['), "nests"},
      {std::string(2 << 20, ' ') + "{}", "1 MiB"},
      {R"({"op": "frobnicate"})", "'frobnicate'"},
      {R"({"op": "relu"})", "operand"},
      {R"({"op": "relu", "inputs": [[1.5]]})", "1.5"},
      {R"({"op": "relu", "inputs": [[-7]]})", "negative"},
      {R"({"op": "relu", "inputs": [[1]], "devise": "t4"})", "devise"},
      {R"({"op": "relu", "inputs": [[1]], "threads": 1e30})", "threads"},
      {R"({"op": "relu", "inputs": [{"shape": [9], "values": [1]}]})", "fill"},
      {R"({"model": "missing.pb"})", "missing.pb"},
      {R"({"model": 3})", "model"}};
  std::vector<std::string> lines;
  lines.reserve(bad.size() + 1);
  for (const auto& [line, cause] : bad) lines.push_back(line);
  lines.emplace_back(R"({"op": "relu", "inputs": [[6]]})");
  const auto replies = Ask(lines);
  ASSERT_EQ(replies.size(), lines.size());
  for (size_t i = 0; i < bad.size(); ++i)
    EXPECT_THAT(replies[i].value("error", ""), HasSubstr(bad[i].second));
  EXPECT_EQ(replies.back()["flops"], 6);
}

TEST(Help, HasExamplesAndAVersion) {
  EXPECT_THAT(Grapnel("cost --help").out, HasSubstr("\ngrapnel cost model.onnx"));
  EXPECT_THAT(Grapnel("--version").out,
              ::testing::MatchesRegex("grapnel [0-9]+\\.[0-9]+\\.[0-9]+\n"));
}

}  // namespace
}  // namespace grapnel::testing
