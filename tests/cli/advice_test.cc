#include "absl/strings/substitute.h"
#include "tests/cli/text_models.h"

namespace grapnel::testing {
namespace {

nlohmann::json PriceOfText(std::string_view text, std::string_view flags = "") {
  return OnThisHost("cost", SavedAs("advised", text), flags, "--json").json();
}

// Null if there is none of this kind.
nlohmann::json AdviceOn(std::string_view text, std::string_view kind, std::string_view flags = "") {
  for (const nlohmann::json price = PriceOfText(text, flags);
       const auto& advice : price["advice"]) {
    if (advice["kind"] == kind) return advice;
  }
  return {};
}

std::string FlagsOf(const nlohmann::json& advice) {
  return absl::StrJoin(advice.at("flags").get<std::vector<std::string>>(), " ");
}

// The model that follows the advice must be priced at what the advice said.
void ExpectItHolds(const nlohmann::json& advice, std::string_view followed,
                   std::string_view flags = "", double runs = 1) {
  const double said_us = advice.at("time_us");
  EXPECT_NEAR(PriceOfText(followed, flags)["time_us"].get<double>() / runs, said_us, said_us / 100);
}

std::string TwoConvolutions(int width, int batch = 1) {
  return absl::Substitute(
      "x = f32[$1,56,56,64]; y = relu(conv{padding=same}(x, #f32[3,3,64,$0]));"
      "conv{padding=same}(relu(conv{padding=same}(y, #f32[3,3,$0,$0])), #f32[1,1,$0,64])",
      width, batch);
}

TEST(Advice, FindsAProductInF64) {
  const char* text =
      "x = f32[64,256]; slow = matmul(cast{to=$0}(x), #$0[256,256]); cast{to=f32}(slow)";
  const nlohmann::json advice = AdviceOn(absl::Substitute(text, "f64"), "f64");
  ExpectItHolds(advice, absl::Substitute(text, "f32"));
  EXPECT_THAT(advice["message"].get<std::string>(), HasSubstr("'slow'"));
  // A chain of scalar multiply-adds takes a nanosecond or two for each.
  EXPECT_NEAR(advice["saving_us"].get<double>() * 1e3 / (64 * 256 * 256), 2, 1.5);
  EXPECT_TRUE(AdviceOn(absl::Substitute(text, "f32"), "f64").is_null());
}

TEST(Advice, FindsStepsOnReferenceKernels) {
  const char* padded =
      "x = f32[1,56,56,16]; conv(pad{mode=$0}(x, i32[4,2]{0,0,1,1,1,1,0,0}), #f32[3,3,16,16])";
  const nlohmann::json mirror = AdviceOn(absl::Substitute(padded, "reflect"), "reference_kernel");
  ExpectItHolds(mirror, absl::Substitute(padded, "constant"));
  EXPECT_EQ(mirror["upper_bound"], false);

  const nlohmann::json atan =
      AdviceOn("x = f32[256,64]; slow = atan(matmul(x, #f32[64,64])); slow", "reference_kernel");
  ExpectItHolds(atan, "x = f32[256,64]; matmul(x, #f32[64,64])");
  EXPECT_EQ(atan["upper_bound"], true);
  EXPECT_EQ(atan["nodes"], nlohmann::json({"slow"}));
}

TEST(Advice, DropsOnlyTheOutputThatBlocksAFusion) {
  const char* text =
      "x = f32[8192,16]; $0 = matmul(x, #f32[16,256]); hidden = relu($0);"
      "y = matmul(hidden, #f32[256,4]); y; hidden; $0";
  const std::string model = absl::Substitute(text, "early");
  const nlohmann::json advice = AdviceOn(model, "extra_output");
  EXPECT_EQ(FlagsOf(advice), "--fetch y --fetch hidden");
  ExpectItHolds(advice, model, FlagsOf(advice));
  // A decoder cannot do without its cache.
  EXPECT_TRUE(AdviceOn(absl::Substitute(text, "present"), "extra_output").is_null());
}

TEST(Advice, RoundsAWidthDownOnTheCpuAndUpOnACard) {
  const nlohmann::json down = AdviceOn(TwoConvolutions(65), "width");
  EXPECT_EQ(down["size_after"], 64);
  ExpectItHolds(down, TwoConvolutions(64));
  EXPECT_TRUE(AdviceOn(TwoConvolutions(64), "width").is_null());
  // Nobody can give up one of 65 classes.
  EXPECT_TRUE(AdviceOn("x = f32[512,512]; matmul(x, #f32[512,65])", "width").is_null());

  const char* card = "--device a100 --precision fp16";
  const nlohmann::json up = AdviceOn(TwoConvolutions(100, 32), "width", card);
  EXPECT_EQ(up["size_after"], 104);
  ExpectItHolds(up, TwoConvolutions(104, 32), card);
}

TEST(Advice, GrowsABatchOnlyWhileTheCardIsIdle) {
  const char* text = "x = f32[?,1024]; matmul(relu(matmul(x, #f32[1024,1024])), #f32[1024,1024])";
  const nlohmann::json advice = AdviceOn(text, "batch", "--device h100 --feed x=2x1024");
  EXPECT_EQ(FlagsOf(advice), "--feed x=16x1024");
  ExpectItHolds(advice, text, "--device h100 " + FlagsOf(advice), 8);
  EXPECT_TRUE(AdviceOn(text, "batch", "--device h100 --feed x=65536x1024").is_null());
}

TEST(Advice, LowersACardsPrecisionOneStepAtATime) {
  const char* text = "x = f32[4096,512]; reduce_sum(matmul(x, #f32[512,512]), <0,1>)";
  for (const auto& [given, next] : {std::pair("--device h100", "--precision fp16"),
                                    {"--device h100 --train", "--precision bf16"}}) {
    const nlohmann::json advice = AdviceOn(text, "precision", given);
    EXPECT_EQ(FlagsOf(advice), next);
    ExpectItHolds(advice, text, absl::StrCat(given, " ", next));
  }
  EXPECT_EQ(FlagsOf(AdviceOn(text, "precision", "--device a100 --precision fp16")),
            "--precision int8");
  EXPECT_TRUE(AdviceOn(text, "precision", "--device a100 --precision int8").is_null());
}

TEST(Advice, CompilesAnEagerModel) {
  const char* text = "x = f32[4096,4096]; sigmoid(mul(tanh(add(x, 1)), x))";
  const nlohmann::json advice = AdviceOn(text, "runtime", "--device l4 --runtime eager");
  ExpectItHolds(advice, text, "--device l4 " + FlagsOf(advice));
}

TEST(Advice, PricesWhatQuantizeWrites) {
  // These weights are large enough to be replaced by stand-ins.
  const char* text = "x = f32[1,2048]; matmul(relu(matmul(x, #f32[2048,2048])), #f32[2048,2048])";
  const nlohmann::json advice = AdviceOn(text, "quantize");
  EXPECT_THAT(advice.at("message").get<std::string>(), HasSubstr("--target cpu --weights int8`"));
  const double after_us = OnThisHost("quantize", Scratch("advised"),
                                     "--target cpu --weights int8 --json -o", Scratch("narrow"))
                              .json()["after_us"];
  EXPECT_NEAR(advice["time_us"], after_us, after_us / 100);
  EXPECT_THAT(OnThisHost("cost", Scratch("narrow")).out,
              ::testing::AllOf(HasSubstr("matmul, narrow weights"), Not(HasSubstr("quantize"))));
}

TEST(Advice, EndsTheTextUnlessThereIsNone) {
  const std::string text = OnThisHost("cost", kExample, "--device h100 --runtime eager").out;
  EXPECT_THAT(text.substr(text.find("what would save most")), HasSubstr("--runtime compiled\n"));
  const char* plain = "x = f32[1024,1024]; relu(x)";
  EXPECT_EQ(PriceOfText(plain)["advice"], nlohmann::json::array());
  EXPECT_THAT(OnThisHost("cost", Scratch("advised")).out, Not(HasSubstr("would save")));
}

TEST(CostTable, FoldsIdenticalLayersAndKeepsWhatTellsNamesApart) {
  const auto layer = [](int stage, int number) {
    return absl::StrCat("the_whole_model/all_of_its_stages/stage.", stage, "/layer.", number,
                        "/its_feed_forward_part/the_first_product");
  };
  Graph graph = Parse(
      "x = f32[64,64]; a = matmul(x, #f32[64,64]); b = matmul(a, #f32[64,64]);"
      "c = matmul(b, #f32[64,32]); c");
  graph.Rename(graph.Find("a"), layer(0, 0));
  graph.Rename(graph.Find("b"), layer(0, 1));
  graph.Rename(graph.Find("c"), layer(1, 0));
  ASSERT_TRUE(WriteModel(graph, ModelFormat::kNative, Scratch("layers")).ok());
  const std::string folded = OnThisHost("cost", Scratch("layers")).out;
  EXPECT_THAT(folded, ::testing::ContainsRegex("524 k .* 2 x matmul +[.]{3}/stage.0/layer.0/"));
  EXPECT_THAT(folded, HasSubstr(".../stage.1/layer.0/"));
  EXPECT_THAT(OnThisHost("cost", Scratch("layers"), "--rows 0").out,
              ::testing::AllOf(HasSubstr(layer(0, 1)), Not(HasSubstr("2 x matmul"))));
}

}  // namespace
}  // namespace grapnel::testing
