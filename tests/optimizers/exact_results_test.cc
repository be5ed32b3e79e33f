// Graphs whose result depends on the order of their roundings, at the inputs where it shows.
#include "absl/strings/str_replace.h"
#include "optimizers/pipeline.h"
#include "runtime/verification/compare.h"
#include "tests/support/harness.h"
#include "tests/support/random_graphs.h"
#include "tests/support/text_graph.h"
#include "workflows/rewriting/verification.h"

namespace grapnel::testing {
namespace {

// With x = [[1, 0.3], [0.7, 1]], and P standing for x itself or for a product that equals it.
void ExpectEachTargetGives(std::string_view text, const std::vector<double>& expected) {
  const TensorMap feeds = {{"x", Tensor::FromReals(DType::kF32, {2, 2}, {1, 0.3, 0.7, 1})},
                           {"e", Tensor::Scalar(DType::kF32, 1e-8)}};
  for (const char* product : {"x", "matmul(x, f32[2,2]{1,0,0,1})"}) {
    for (const Target target : {Target::kStandard, Target::kCpu}) {
      Graph graph = Parse(absl::StrCat(
          "x = f32[2,2]; e = f32[]; y = ", absl::StrReplaceAll(text, {{"P", product}}), "; y"));
      ASSERT_EQ(RunPipeline(graph, {target, TestDevice()}).status(), absl::OkStatus());
      const Tensor y = TryRun(graph, feeds, {}).value().at("y");
      EXPECT_LE(Compare(y, Tensor::FromReals(DType::kF32, {2, 2}, expected)).error, 1e-6)
          << text << " became " << Expression(graph);
    }
  }
}

TEST(ExactResults, AnEpsilonSurvives) {
  const std::vector<double> logs = {std::log(1e-8), std::log(0.7), std::log(0.3), std::log(1e-8)};
  ExpectEachTargetGives("log(add(sub(1, P), 1e-8))", logs);
  ExpectEachTargetGives("log(add(sub(1, P), e))", logs);
  ExpectEachTargetGives("log(bias_add(bias_add(neg(P), f32[2]{1}), f32[2]{1e-8}))", logs);
  ExpectEachTargetGives("log(add(sub(P, abs(x)), 1e-8))", std::vector(4, std::log(1e-8)));
  ExpectEachTargetGives("log(add(sub(1, P), f32[2]{1e-8,1}))",
                        {std::log(1e-8), std::log(1.7), std::log(0.3), 0});
}

TEST(ExactResults, AddingAndTakingAwayALargeNumberStillRounds) {
  ExpectEachTargetGives("sub(add(P, 12582912), 12582912)", {1, 0, 1, 1});
  ExpectEachTargetGives("add(add(P, 12582912), -12582910)", {3, 2, 3, 3});
  ExpectEachTargetGives("sub(add(P, f32[2]{12582912,1}), f32[2]{12582912,-1})", {1, 2.3, 1, 3});
}

// `mask` and `bytes` are 1 and 255 where a value is kept, and 0 elsewhere. P stands for a matmul
// and for a convolution.
void ExpectEachElementKept(std::string_view text) {
  for (const char* product : {"matmul(x, #f32[8,8])", "conv(x, #f32[1,1,8,8])"}) {
    const Graph original = Parse(absl::StrCat(
        "x = f32[1,2,3,8]; mask = f32[1,2,3,8]; k = f32[8]; bytes = mul(abs(mask), 255);"
        "y = ",
        absl::StrReplaceAll(text, {{"P", product}}), "; y"));
    TensorMap feeds = RandomFeeds(original);
    feeds["k"] = Tensor::FromReals(DType::kF32, {8}, std::vector(8, 12582912.0));
    const Tensor expected = TryRun(original, feeds, {BackendKind::kReference}).value().at("y");
    for (const Target target : {Target::kStandard, Target::kCpu}) {
      Graph graph = original.Clone();
      ASSERT_EQ(RunPipeline(graph, {target, VectorDevice()}).status(), absl::OkStatus());
      EXPECT_LE(Compare(TryRun(graph, feeds, {}).value().at("y"), expected, Grain::kFine).error,
                2e-5)
          << text << " became " << Expression(graph);
    }
  }
}

TEST(ExactResults, AMaskErasesNothingThatItKeeps) {
  for (const char* text :
       {"add(P, mul(sub(1, mask), -1e9))", "add(mul(1e9, sub(mask, 1)), add(P, #f32[8]))",
        "sub(P, mul(sub(1, mask), 10000))", "add(P, sub(mul(mask, 1e9), 1e9))",
        "add(P, mul(add(neg(mask), 1), -3.4e38))", "mul(add(P, mul(sub(1, mask), -1e9)), 0.3)",
        "add(x, mul(sub(1, mask), -1e9))", "add(P, mul(sub(1, div(bytes, 255)), -1e9))",
        "add(P, sub(mul(mask, k), k))", "add_n(mul(mask, 1e9), f32[1,2,3,8]{-1e9}, P)",
        "add(P, mul(sub(matmul(mask, f32[8,8]{3}), 21), 1000000.1))"})
    ExpectEachElementKept(text);
}

TEST(ExactResults, SumsKeepTheirOrder) {
  for (const char* text :
       {"sub(add(P, k), k)", "sub(add(add(P, #f32[8]), 12582912), k)",
        "sub(sub(add(P, 12582912), 12482912), 100000)", "sub(add(P, k), 12582912)",
        "sub(mul(add(P, 12582912), 0.1), 1258291.2)",
        "sub(add(P, f32[8]{100000,1}), f32[8]{100000,-1})",
        "batch_norm(add(P, 12582912), +f32[8], #f32[8], f32[8]{12582912}, +f32[8])",
        "sub(matmul(mask, f32[8,8]{1}), floor(div(matmul(mask, f32[8,8]{7}), 7)))"})
    ExpectEachElementKept(text);
}

TEST(ExactResults, APoolAndADifferenceKeepTheirOrder) {
  EXPECT_EQ(Optimize("pool{average size=2,2 strides=2,2}(conv(f32[1,16,16,64], "
                     "f32[1,1,64,32]{1,-1,0}))")
                .expression,
            "avg_pool(conv(in, #))");
}

TEST(ExactResults, RandomSumsAreVerified) {
  for (int seed = 0; seed < 300; ++seed) {
    Draw draw(seed);
    const std::string text = RandomSums(draw);
    const Model model{Parse(text)};
    Graph graph = model.graph.Clone();
    const Target target = seed % 4 == 0 ? Target::kStandard : Target::kCpu;
    ASSERT_EQ(RunPipeline(graph, {target, VectorDevice()}).status(), absl::OkStatus());
    const Verdict verdict = Verify(model, graph, ShapesOf(RandomFeeds(model.graph)), {});
    EXPECT_EQ(verdict.outcome, Verdict::kPassed)
        << text << " became " << Expression(graph) << ": " << verdict.message;
  }
}

TEST(ExactResults, OrdinaryShiftsStillJoin) {
  // Among so many channels, some shifts nearly cancel by chance.
  for (const char* norm : {"batch_norm(y, #f32[2048], #f32[2048], #f32[2048], +f32[2048])",
                           "add(mul(y, +f32[2048]), #f32[2048])"}) {
    EXPECT_EQ(
        Optimize(absl::StrCat("x = f32[4,8]; y = add(matmul(x, #f32[8,2048]), #f32[2048]);", norm))
            .expression,
        "matmul+bias(x, #, #)");
  }
  EXPECT_EQ(Optimize("x = f32[4,8]; add(add(matmul(x, #f32[8,8]), +f32[8]), 3)").expression,
            "matmul+bias(x, #, #)");
}

TEST(ExactResults, PaddingStaysOutOfADilatedPool) {
  // Over one pixel, both taps fall on the padding, whose zero is then the maximum.
  EXPECT_THAT(
      Optimize("pool{size=1,2 dilations=1,2}(pad(relu(f32[1,1,1,4]), i32[4,2]{0,0,0,0,1,1,0}))")
          .refusals,
      HasSubstr("the zeros could change the result"));
}

}  // namespace
}  // namespace grapnel::testing
