#include <array>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "formats/native/native.h"
#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

Optimized ForOurKernels(const std::string& text) {
  return Optimize(text, Target::kCpu, VectorDevice());
}

Optimized Norm(std::string_view text) {
  return ForOurKernels(
      absl::StrCat("x = f32[2,9,37]; e = f32[]{1e-5};",
                   absl::StrReplaceAll(text, {{"MEAN", "reduce_mean{keep_dims}"}})));
}

TEST(Norms, AreFoundInEachSpelling) {
  const std::string d = "d = sub(x, MEAN(x, <-1>));";
  EXPECT_EQ(
      Norm(d + "add(mul(div(d, sqrt(add(MEAN(pow(d, f32[]{2}), <2>), e))), #f32[37]), #f32[37])")
          .expression,
      "layer_norm(x, #, #, #, #)");
  EXPECT_EQ(Norm(d + "mul(rsqrt(add(e, MEAN(mul(d, d), <-1>))), d)").expression,
            "layer_norm(x, #, #, #, #)");
  EXPECT_EQ(
      Norm("mul(#f32[37], mul(x, div(f32[]{1}, sqrt(add(MEAN(square(x), <-1>), e)))))").expression,
      "rms_norm(x, #, #, #, #)");
}

TEST(Norms, TakeOnlyWhatIsTheirs) {
  EXPECT_THAT(Norm("div(x, sqrt(add(MEAN(square(x), <1>), e)))").expression,
              Not(HasSubstr("norm")));
  EXPECT_THAT(Norm("mul(div(x, sqrt(add(MEAN(square(x), <2>), e))), #f32[9,1])").expression,
              ::testing::StartsWith("mul(rms_norm("));
  EXPECT_THAT(Norm("v = MEAN(square(x), <2>); div(x, sqrt(add(v, e))); v").refusals,
              HasSubstr("'v' has another reader"));
}

// `weights` computes them from the scores s.
std::string AttentionText(std::string_view weights, int batch = 2, int heads = 3, int queries = 50,
                          int keys = 70, int depth = 16, int value_depth = 20) {
  return absl::StrCat(
      absl::StrFormat("q = f32[%d,%d,%d,%d]; k = f32[%d,%d,%d,%d]; v = f32[%d,%d,%d,%d];", batch,
                      queries, heads, depth, batch, keys, heads, depth, batch, keys, heads,
                      value_depth),
      absl::StrFormat("bias = f32[%d,1,1,%d]; flags = bool[%d,%d];", batch, keys, queries, keys),
      "s = matmul{transpose_b}(mul(transpose(q, <0,2,1,3>), f32[]{0.5}), transpose(k, <0,2,1,3>));",
      weights, "; transpose(matmul(w, transpose(v, <0,2,1,3>)), <0,2,1,3>)");
}

constexpr std::array kAttentionWeights = {
    "w = softmax(s)",
    "w = softmax(add(bias, div(s, f32[]{3})))",
    "w = softmax(select(flags, f32[]{-1e9}, s))",
    "w = softmax(add(bias, mul(tanh(div(s, f32[]{3})), f32[]{3})))",
    "w = softmax(add(select(flags, mul(s, f32[]{2}), f32[]{-1e9}), bias))",
    "p = softmax(select(flags, f32[]{-inf}, s)); w = select(not_equal(p, p), f32[]{0}, p)"};

TEST(Attention, TakesItsScalesMasksAndTransposes) {
  for (const char* weights : kAttentionWeights) {
    const Optimized fused = ForOurKernels(AttentionText(weights));
    EXPECT_THAT(fused.expression, ::testing::StartsWith("attention(q, k, v, "))
        << weights << fused.refusals;
    const Graph stored =
        native::Read(SharedBytes::FromCord(native::Write(fused.graph).value())).value();
    EXPECT_THAT(KernelsOf(stored, {}), ::testing::ElementsAre("attention")) << weights;
  }
}

TEST(Attention, TakesAMaskWhoseSizesAreNotProvablyTheScores) {
  EXPECT_THAT(ForOurKernels("q = f32[1,3,?,16]; k = f32[1,3,?,16]; mask = f32[1,1,1,?];"
                            "matmul(softmax(add(mask, matmul{transpose_b}(q, k))), k)")
                  .expression,
              ::testing::StartsWith("attention(q, k, k, "));
}

TEST(Attention, SaysWhyASoftmaxWasLeftAlone) {
  EXPECT_THAT(ForOurKernels(AttentionText("w = softmax(s); s")).refusals,
              HasSubstr("'s' has another reader"));
  EXPECT_THAT(ForOurKernels(AttentionText("t = erf(s); w = softmax(t)")).refusals,
              HasSubstr("'t' is not a scale"));
  // Scaling after the mask scales the mask too.
  EXPECT_THAT(ForOurKernels(AttentionText("w = softmax(mul(add(s, bias), f32[]{2}))")).expression,
              Not(HasSubstr("attention")));
}

TEST(Attention, FollowsKeysThatAreTransposedBetweenReshapes) {
  const auto with_keys = [](std::string_view keys) {
    return ForOurKernels(absl::StrCat("q = f32[2,3,50,16]; k = f32[2,3,32,16]; v = f32[2,3,32,16];",
                                      "matmul(softmax(matmul(q, reshape(transpose(", keys,
                                      ", <0,2,1>), <2,3,16,32>))), v)"))
        .expression;
  };
  EXPECT_THAT(with_keys("reshape(k, <6,32,16>)"), ::testing::StartsWith("attention(q, k, v, "));
  EXPECT_THAT(with_keys("reshape(k, <6,16,32>)"), HasSubstr("transpose("));
}

// Six query heads on two of keys and values. `repeated` is the shape that those are broadcast to.
std::string GroupedText(std::string_view given, std::string_view repeated,
                        std::string_view weights) {
  const auto repeat = [&](std::string_view name) {
    return absl::StrCat("reshape(broadcast_to(", name, ", <", repeated, ">), <2,6,70,16>)");
  };
  return absl::StrCat("q = f32[2,50,6,16]; k = f32[", given, "]; v = f32[", given, "];",
                      "s = matmul{transpose_b}(transpose(q, <0,2,1,3>), ", repeat("k"), ");",
                      "transpose(matmul(", weights, ", ", repeat("v"), "), <0,2,1,3>)");
}

TEST(Attention, SharesKeysAndValuesBetweenHeadsWithoutCopies) {
  for (const char* weights :
       {"softmax(s)", "softmax(add(s, f32[6,50,70]))", "softmax(add(s, f32[2,1,1,70]))",
        "softmax(select(bool[50,70], f32[]{-1e9}, s))"}) {
    const std::string text = GroupedText("2,2,1,70,16", "2,2,3,70,16", weights);
    const Optimized fused = ForOurKernels(text);
    EXPECT_THAT(KernelsOf(fused.graph, {}), ::testing::ElementsAre("attention")) << weights;
    for (const int threads : {1, 5, 13})
      EXPECT_TRUE(SameResults(fused.graph, Parse(text), 2e-5, threads));
  }
  // Here the whole set of heads is repeated, so neighbours share nothing.
  EXPECT_THAT(ForOurKernels(GroupedText("2,1,2,70,16", "2,3,2,70,16", "softmax(s)")).expression,
              HasSubstr("broadcast_to"));
}

TEST(OneRow, KeepsItsPackedKernelBesideAResidualAndAGate) {
  for (const char* text : {"add(matmul(x, #f32[64,64]), x)", "mul(matmul(x, #f32[64,64]), x)"}) {
    const Optimized fused = ForOurKernels(absl::StrCat("x = f32[1,1,64];", text));
    EXPECT_THAT(KernelsOf(fused.graph, {}), ::testing::Contains("direct")) << text;
  }
}

TEST(Siblings, AreOneProductWhereLaunchesCostMoreThanTheSplit) {
  Device slow_to_launch = VectorDevice();
  slow_to_launch.launch_us = 1000;
  for (const char* text :
       {"x = f32[2,5,16]; relu(matmul(x, #f32[16,8])); relu(matmul(x, #f32[16,24])); "
        "relu(matmul(x, #f32[16,3]))",
        "x = f32[1,9,9,4]; bias_add(conv(x, #f32[3,3,4,8]), #f32[8]); bias_add(conv(x, "
        "#f32[3,3,4,5]), #f32[5]);"
        "bias_add(conv(x, #f32[3,3,4,2]), #f32[2]); bias_add(conv(x, #f32[1,1,4,2]), #f32[2])"})
    EXPECT_THAT(Optimize(text, Target::kCpu, slow_to_launch).expression, HasSubstr("split"));
  EXPECT_THAT(
      ForOurKernels("x = f32[256,64]; matmul(x, #f32[64,64]); matmul(x, #f32[64,128])").refusals,
      HasSubstr("not predicted to be faster"));
}

TEST(TiedWeights, AreNotTransposedWhenTheGraphRuns) {
  Graph graph = Parse("w = #f32[40,8]; matmul(gather(w, i32[3], i32[]{0}), transpose(w, <1,0>))");
  const Graph original = graph.Clone();
  ASSERT_TRUE(RunPipeline(graph, {Target::kCpu, VectorDevice(), {"fold_constants"}}).ok());
  EXPECT_THAT(Expression(graph), Not(HasSubstr("transpose")));
  EXPECT_TRUE(SameResults(graph, original));
}

class AttentionKernel : public PerInstructionSet {};
INSTANTIATE_TEST_SUITE_P(Targets, AttentionKernel, ::testing::ValuesIn(PerInstructionSet::All()));

// Query i sees the keys up to i + shift, so with a negative shift the first ones see none.
TEST_P(AttentionKernel, LeavesOutOnlyKeysThatAreHidden) {
  for (const char* weights : {"w = softmax(select(hidden, f32[]{-3.4e38}, s))",
                              "w = softmax(add(s, select(hidden, f32[]{-3.4e38}, f32[]{0})))",
                              "w = softmax(add(s, select(hidden, f32[]{-2}, f32[]{0})))",
                              "p = softmax(add(select(hidden, f32[]{-inf}, s), bias)); w = "
                              "select(not_equal(p, p), f32[]{0}, p)"}) {
    for (const int shift : {-3, 0, 37}) {
      const std::string text = AttentionText(
          absl::StrFormat("one = i32[]{1}; hidden = greater(range(i32[]{0}, i32[]{150}, one), "
                          "reshape(range(i32[]{%d}, i32[]{%d}, one), <110,1>)); %s",
                          shift, shift + 110, weights),
          1, 3, 110, 150);
      const Optimized fused = ForOurKernels(text);
      EXPECT_THAT(KernelsOf(fused.graph, {}), ::testing::Contains("attention")) << text;
      for (const int threads : {1, 2})
        EXPECT_TRUE(SameResults(fused.graph, Parse(text), 2e-5, threads)) << text;
    }
  }
}

TEST_P(AttentionKernel, SpreadsANaNInAHiddenValue) {
  const std::string text =
      "q = f32[1,1,96,16]; k = f32[1,1,96,16]; given = f32[1,1,96,16]; one = i32[]{1};"
      "keys = range(i32[]{0}, i32[]{96}, one); rows = reshape(keys, <96,1>);"
      "v = select(greater(rows, i32[]{94}), f32[]{nan}, given);"
      "mask = select(greater(keys, rows), f32[]{-inf}, f32[]{0});"
      "matmul(softmax(add(matmul{transpose_b}(q, k), mask)), v)";
  const Optimized fused = ForOurKernels(text);
  EXPECT_THAT(KernelsOf(fused.graph, {}), ::testing::Contains("attention"));
  EXPECT_TRUE(SameResults(fused.graph, Parse(text), 2e-5, /*threads=*/1));
}

TEST_P(AttentionKernel, TakesABiasByPositionBeforeItsMask) {
  for (const char* queries : {"1", "50"}) {
    for (const char* masked :
         {"add(S, f32[6,1,1,20])", "select(bool[Q,20], S, -1e30)",
          "reshape(add(reshape(S, <2,3,2,Q,20>), select(bool[3,1,Q,20], 0, -100)), <6,2,Q,20>)",
          "reshape(add(f32[1,6,1,1,20], reshape(S, <1,6,2,Q,20>)), <6,2,Q,20>)"}) {
      std::string text = absl::StrCat("matmul(softmax(", masked, "), f32[6,2,20,8])");
      text = absl::StrReplaceAll(
          text, {{"S", "add(matmul{transpose_b}(f32[6,2,Q,8], f32[6,2,20,8]), f32[2,Q,20])"}});
      text = absl::StrReplaceAll(text, {{"Q", queries}});
      const Optimized fused = ForOurKernels(text);
      EXPECT_THAT(KernelsOf(fused.graph, {}), ::testing::Contains("attention")) << text;
      EXPECT_THAT(fused.expression, Not(HasSubstr("softmax")));
      EXPECT_TRUE(SameResults(fused.graph, Parse(text), 2e-5)) << text;
    }
  }
}

TEST_P(AttentionKernel, RotatesInOnePassHoweverTheHalvesAreCut) {
  const auto rotated = [](std::string_view halves) {
    return absl::StrCat(
        "x = transpose(f32[2,90,3,20], <0,2,1,3>);", halves,
        "add(mul(concat(neg(high), low, i32[]{3}), f32[90,20]), mul(f32[2,1,90,20], x))");
  };
  for (const char* halves :
       {"low = slice(x, <0,0,0,0>, <2,3,90,10>); high = slice(x, <0,0,0,10>, <-1,-1,-1,-1>);",
        "parts = split{count=2}(i32[]{-1}, x); low = identity(parts); high = identity(parts:1);"}) {
    const Optimized fused = ForOurKernels(rotated(halves));
    EXPECT_THAT(fused.expression, ::testing::StartsWith("rotary(in"));
    EXPECT_THAT(KernelsOf(fused.graph, {}), ElementsAre("vector loop"));
    for (const int threads : {1, 4})
      EXPECT_TRUE(SameResults(fused.graph, Parse(rotated(halves)), 1e-6, threads));
  }
  const std::string other =
      rotated("low = slice(x, <0,0,0,1>, <2,3,90,10>); high = slice(x, <0,0,0,10>, <2,3,90,10>);");
  EXPECT_THAT(ForOurKernels(other).expression, Not(HasSubstr("rotary")));
}

TEST_P(AttentionKernel, RotatesNeighboursInOnePass) {
  const auto rotated = [](std::string_view joined) {
    return absl::StrCat(
        "x = f32[2,3,90,20]; even = strided_slice{ellipsis_mask=1}(x, <0,0>, <0,20>, <1,2>);"
        "odd = strided_slice{ellipsis_mask=1}(x, <0,1>, <0,20>, <1,2>); last = i32[]{-1};"
        "add(mul(x, f32[90,20]), mul(f32[90,20], reshape(",
        joined, ", <2,3,90,20>)))");
  };
  for (const char* joined : {"pack{axis=4}(neg(odd), even)",
                             "concat(expand_dims(neg(odd), last), expand_dims(even, last), last)"})
    EXPECT_THAT(ForOurKernels(rotated(joined)).expression, ::testing::StartsWith("rotary(x"));
  for (const char* joined : {"pack{axis=4}(neg(even), odd)", "pack{axis=3}(neg(odd), even)",
                             "concat(neg(odd), even, last)"})
    EXPECT_THAT(ForOurKernels(rotated(joined)).expression, Not(HasSubstr("rotary")));
}

TEST_P(AttentionKernel, AGateJoinsTheMatmulThatItMultiplies) {
  for (const auto& [rows, columns] : {std::pair(1, 700), {50, 37}, {300, 130}}) {
    const std::string text = absl::StrFormat(
        "x = f32[%1$d,40]; mul(f32[%1$d,%2$d], swish(add(matmul(x, #f32[40,%2$d]), #f32[%2$d])))",
        rows, columns);
    const Optimized fused = ForOurKernels(text);
    EXPECT_THAT(fused.expression, ::testing::StartsWith("matmul+bias+swish>mul("));
    EXPECT_THAT(KernelsOf(fused.graph, {}), ElementsAre("direct"));
    for (const int threads : {1, 3})
      EXPECT_TRUE(SameResults(fused.graph, Parse(text), 2e-5, threads));
  }
  EXPECT_THAT(ForOurKernels("mul(f32[50,1], swish(matmul(f32[50,40], #f32[40,37])))").expression,
              Not(HasSubstr(">mul")));
}

TEST(Norms, TakeAResidualThatNoEpilogueTook) {
  const std::string rest = "mul(div(s, sqrt(add(MEAN(square(s), <-1>), e))), #f32[37])";
  EXPECT_EQ(Norm("z = f32[2,9,37]; s = add(x, z);" + rest).expression,
            "rms_norm(x, #, #, #, #, z)");
  EXPECT_THAT(Norm("s = add(x, f32[9,1]);" + rest).expression, HasSubstr("rms_norm(add("));
  EXPECT_THAT(Norm("s = add(x, f32[2,9,37]); s;" + rest).expression, HasSubstr("rms_norm(add("));
}

TEST(Halves, AreWidenedByNodesOfTheirOwnAndStillRoundAfterEachOp) {
  for (const char* type : {"f16", "bf16"}) {
    const std::string text = absl::StrReplaceAll(
        "x = T[1,6,6,4]; add(tanh(conv{padding=same}(x, #T[3,3,4,4])), x)", {{"T", type}});
    Graph graph = Parse(text);
    ASSERT_TRUE(
        RunPipeline(graph,
                    {.target = Target::kCpu, .device = VectorDevice(), .is_about_to_run = true})
            .ok());
    EXPECT_EQ(Expression(graph),
              "cast(add(cast(cast(tanh(cast(cast(conv(cast(x), #)))))), cast(x)))");
    EXPECT_THAT(KernelsOf(graph, {}),
                ::testing::Each(Not(::testing::AnyOf(HasSubstr("converted"), "reference"))));
    EXPECT_TRUE(SameResults(graph, Parse(text), 1e-2));
  }
}

TEST_P(AttentionKernel, DecodesFromKeysInEitherOrder) {
  for (const char* keys : {"keys = f32[2,2,301,70]; v = f32[2,2,301,70];",
                           "keys = transpose(f32[301,2,2,70], <1,2,0,3>); v = "
                           "transpose(f32[301,2,2,70], <1,2,0,3>);"}) {
    const std::string text = absl::StrCat(
        keys,
        "s = matmul{transpose_b}(f32[2,6,1,70], reshape(broadcast_to(expand_dims(keys, "
        "i32[]{2}), <2,2,3,301,70>), <2,6,301,70>));"
        "matmul(softmax(add(s, f32[2,1,1,301])), reshape(broadcast_to(expand_dims(v, "
        "i32[]{2}), <2,2,3,301,70>), <2,6,301,70>))");
    const Optimized fused = ForOurKernels(text);
    EXPECT_THAT(KernelsOf(fused.graph, {}), ElementsAre("attention")) << text;
    for (const int threads : {1, 3})
      EXPECT_TRUE(SameResults(fused.graph, Parse(text), 2e-5, threads));
  }
}

TEST_P(AttentionKernel, SixteenBitWeightsStayNarrowBesideFloatActivations) {
  for (const std::string type : {"f16", "bf16"}) {
    for (const int rows : {1, 2, 50}) {
      const std::string text = absl::StrReplaceAll(
          "x = T[R,512]; h = tanh(add(mul(matmul(x, #T[512,520]), T[]{0.05}), #T[520])); "
          "matmul{transpose_b}(h, #T[70,520])",
          {{"T", type}, {"R", absl::StrCat(rows)}});
      Graph graph = Parse(text);
      ASSERT_TRUE(
          RunPipeline(graph,
                      {.target = Target::kCpu, .device = VectorDevice(), .is_about_to_run = true})
              .ok());
      EXPECT_EQ(std::ranges::count(KernelsOf(graph, {}), "narrow weights"), 2) << Expression(graph);
      EXPECT_TRUE(SameResults(graph, Parse(text), type == "f16" ? 3e-3 : 2e-2)) << text;
    }
  }
}

// With few keys, some rows are masked whole.
TEST_P(AttentionKernel, MatchesTheReferenceAtAnySize) {
  Device eager = VectorDevice();
  eager.launch_us = 1e6;
  int fused = 0;
  for (int seed = 0; seed < 60; ++seed) {
    Draw draw(seed);
    const auto size = [&](int most) {
      return static_cast<int>(draw.Between(1, draw.Chance(30) ? 3 : most));
    };
    const std::string text =
        AttentionText(kAttentionWeights[seed % kAttentionWeights.size()], size(2), size(3),
                      size(110), size(80), size(20), size(70));
    Graph graph = Parse(text);
    ASSERT_TRUE(RunPipeline(graph, {Target::kCpu, eager}).ok());
    fused += std::ranges::count(KernelsOf(graph, {}), "attention");
    EXPECT_TRUE(SameResults(graph, Parse(text), 2e-5, 1 + seed % 7)) << text;
  }
  EXPECT_GT(fused, 40);
}

}  // namespace
}  // namespace grapnel::testing
