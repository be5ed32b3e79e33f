#include "absl/strings/substitute.h"
#include "tests/cli/text_models.h"

namespace grapnel::testing {
namespace {

// Its layers are numbered as an exporter would number them.
std::string Perceptron(const std::vector<int>& widths) {
  std::string text = absl::StrCat("n0 = f32[64,", widths[0], "];");
  for (size_t i = 1; i < widths.size(); ++i)
    absl::SubstituteAndAppend(&text, "n$0 = matmul(n$1, #f32[$2,$3]);", i, i - 1, widths[i - 1],
                              widths[i]);
  return absl::StrCat(text, "n", widths.size() - 1);
}

Outcome DiffOf(std::string_view before, std::string_view after, std::string_view flags = "--json") {
  return OnThisHost("diff", SavedAs("before", before), SavedAs("after", after), flags);
}

// As in "same n1 n1", with a dash for a step that is absent.
std::vector<std::string> PairsOf(const Outcome& outcome) {
  std::vector<std::string> pairs;
  for (const nlohmann::json diff = outcome.json(); const auto& pair : diff["nodes"]) {
    std::string& text = pairs.emplace_back(pair["change"].get<std::string>());
    for (const char* side : {"before", "after"})
      absl::StrAppend(&text, " ",
                      pair[side].is_null() ? "-" : pair[side]["name"].get<std::string>());
  }
  return pairs;
}

TEST(Diff, FindsALayerThatRenumbersTheOthers) {
  const std::string shallow = Perceptron({16, 32, 48, 80}), deep = Perceptron({16, 32, 32, 48, 80});
  EXPECT_THAT(PairsOf(DiffOf(shallow, deep)),
              ElementsAre("same n1 n1", "added - n2", "same n2 n3", "same n3 n4"));
  EXPECT_THAT(PairsOf(DiffOf(deep, shallow)),
              ElementsAre("same n1 n1", "removed n2 -", "same n3 n2", "same n4 n3"));
}

TEST(Diff, PairsLayersThatWereResizedOrFusedOrMoved) {
  EXPECT_THAT(PairsOf(DiffOf(Perceptron({16, 32, 48, 80}), Perceptron({16, 64, 48, 80}))),
              ElementsAre("changed n1 n1", "changed n2 n2", "same n3 n3"));
  EXPECT_THAT(PairsOf(DiffOf("x = f32[64,64]; a = matmul(x, #f32[64,64]); b = softmax(a); b",
                             "x = f32[64,64]; c = relu(matmul(x, #f32[64,64])); c")),
              ElementsAre("changed a c", "removed b -"));
  EXPECT_THAT(PairsOf(DiffOf("x = f32[64,64]; a = tanh(x); b = softmax(a); b",
                             "x = f32[64,64]; c = softmax(x); d = tanh(c); d")),
              ElementsAre("same b c", "same a d"));
}

TEST(Diff, LinesUpGraphsTooLongForAWholeTable) {
  constexpr int kSteps = 7000, kAdded = 40;
  const auto chain = [](const char* name, int width, int added) {
    std::string text = absl::StrCat(name, "0 = f32[4,", width, "];");
    for (int i = 1; i <= kSteps + added; ++i) {
      const char* op = i <= added ? "exp" : (i - added) % 3 == 0 ? "softmax" : "tanh";
      absl::SubstituteAndAppend(&text, "$0$1 = $2($0$3);", name, i, op, i - 1);
    }
    return absl::StrCat(text, name, kSteps + added);
  };
  const std::vector<std::string> pairs =
      PairsOf(DiffOf(chain("a", 8, 0), chain("b", 16, kAdded), "--json --no-optimize"));
  ASSERT_EQ(pairs.size(), kSteps + kAdded);
  for (int i = 1; i <= kSteps; ++i)
    ASSERT_EQ(pairs[kAdded + i - 1], absl::StrCat("changed a", i, " b", kAdded + i));
}

TEST(Diff, AddsUpToWhatCostGives) {
  const nlohmann::json diff =
      DiffOf(Perceptron({16, 32, 48}), Perceptron({16, 64, 64, 48}), "--json --device l4").json();
  for (const char* side : {"before", "after"}) {
    const nlohmann::json cost = Grapnel("cost", Scratch(side), "--json --device l4").json();
    for (const char* key : {"time_us", "macs", "peak_bytes"}) EXPECT_EQ(diff[side][key], cost[key]);
    for (const char* list : {"nodes", "scopes"}) {
      double time_us = 0;
      for (const auto& entry : diff[list])
        time_us += entry[side].is_null() ? 0 : entry[side]["time_us"].get<double>();
      EXPECT_NEAR(time_us, cost["time_us"], 1e-6) << side << list;
    }
  }
}

TEST(Diff, PrintsIdenticalChangesInOneRow) {
  const std::string narrow = Perceptron({32, 32, 32, 32}), wide = Perceptron({64, 64, 64, 64});
  const Outcome outcome = DiffOf(narrow, wide, "");
  EXPECT_THAT(outcome.out, ::testing::ContainsRegex("MACs +197 k +786 k +[+]300.0%"));
  EXPECT_THAT(outcome.out, HasSubstr("3  changed  matmul  f32[64,32] -> f32[64,64]"));
  EXPECT_THAT(outcome.err, HasSubstr("'n0' was [64,32], and is [64,64]"));
  EXPECT_THAT(DiffOf(wide, wide, "").out, HasSubstr("both run the same steps"));
}

TEST(Diff, FailsPastTheSlowdownAndStillPrints) {
  const std::string two = Perceptron({256, 256, 256}), three = Perceptron({256, 256, 256, 256});
  const Outcome slower = DiffOf(two, three, "--json --max-slowdown 5%");
  EXPECT_EQ(slower.status, 1);
  EXPECT_EQ(slower.json()["passed"], false);
  EXPECT_THAT(slower.err, HasSubstr("the limit is +5.00%"));
  EXPECT_EQ(DiffOf(two, three, "--max-slowdown 0.9").status, 0);
  EXPECT_EQ(DiffOf(two, three, "").status, 0);
  EXPECT_EQ(DiffOf(two, two, "--max-slowdown 0").status, 0);
  EXPECT_EQ(DiffOf(three, two, "--max-slowdown=-10%").status, 0);
  EXPECT_EQ(DiffOf(two, two, "--max-slowdown=-10%").status, 1);
  for (const char* bad : {"5", "fast", "nan", "inf%", "-100%", "%"})
    EXPECT_EQ(DiffOf(two, two, absl::StrCat("--max-slowdown=", bad)).status, 2) << bad;
}

TEST(Diff, PassesNoNewWorkThatIsUnknown) {
  const auto with = [](const char* op) {
    std::ofstream(Scratch(absl::StrCat(op, ".pbtxt"))) << absl::Substitute(
        R"(node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
                  attr { key: "shape" value { shape { dim { size: 64 } } } } }
           node { name: "y" op: "$0" input: "x" attr { key: "T" value { type: DT_FLOAT } } })",
        op);
    return Scratch(absl::StrCat(op, ".pbtxt"));
  };
  const Outcome outcome = OnThisHost("diff", with("Tanh"), with("Mystery"), "--max-slowdown 900%");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("'y' is new or has changed, and its work is unknown"));
  EXPECT_EQ(OnThisHost("diff", with("Mystery"), with("Mystery"), "--max-slowdown 0").status, 0);
}

TEST(Diff, NamesTheBadFileAndWritesOverNeither) {
  const Outcome missing = Grapnel("diff", kExample, "nowhere.onnx");
  EXPECT_EQ(missing.status, 1);
  EXPECT_EQ(missing.out, "");
  EXPECT_THAT(missing.err, HasSubstr("nowhere.onnx"));
  for (const char* side : {"before", "after"}) {
    EXPECT_THAT(DiffOf(Perceptron({8, 8}), Perceptron({8, 16}), "--report " + Scratch(side)).err,
                HasSubstr("would write over"));
  }
}

}  // namespace
}  // namespace grapnel::testing
