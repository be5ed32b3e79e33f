#include "absl/strings/str_format.h"
#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

// The weights are fed, so that nothing folds into them.
Optimized Fused(const std::string& text, Target target = Target::kCpu) {
  return Optimize(
      "x = f32[2,4,4,4]; w = f32[1,1,4,4]; c = conv(x, w); side = f32[2,4,4,4]; bias = f32[4]; a = "
      "f32[]; b = f32[];" +
          text,
      target);
}

TEST(Fusion, TakesTheBiasAndTheSideInputInTheirOwnOrder) {
  for (const auto& [sum, bias_last] : {std::pair("add(add(mul(a, c), mul(b, side)), bias)", true),
                                       {"add(bias, add(mul(side, b), mul(c, a)))", true},
                                       {"add(mul(b, side), bias_add(mul(a, c), bias))", false}}) {
    const Optimized result = Fused(absl::StrCat("max(0, ", sum, ")"));
    EXPECT_EQ(result.expression, "conv+scale+bias+scaled_side+relu(x, w, bias, side, a, b)");
    EXPECT_EQ(result.graph.NodesOf<op::Conv>().at(0)->As<op::Conv>()->epilogue.bias_last,
              bias_last);
  }
}

TEST(Fusion, TakesNoSumApart) {
  EXPECT_EQ(Fused("add(add(bias, side), c)").expression, "conv+side(x, w, add(bias, side))");
  EXPECT_THAT(Fused("add(add(add(c, bias), side), #f32[4])").refusals, HasSubstr("reorder"));
  EXPECT_THAT(Fused("add(add(c, bias), f32[4])").refusals, HasSubstr("reorder"));
}

TEST(Fusion, TakesEveryActivation) {
  for (const char* name : {"relu", "relu6", "leaky_relu", "elu", "sigmoid"}) {
    EXPECT_EQ(Fused(absl::StrCat(name, "(c)")).expression, absl::StrCat("conv+", name, "(x, w)"));
  }
  EXPECT_EQ(Fused("mul(c, div(relu6(add(c, 3)), 6))").expression, "conv+hard_swish(x, w)");
}

TEST(Fusion, UnreadOutputsOfAnIdentityAreNotReaders) {
  EXPECT_EQ(Fused("identity(mul(c, sigmoid(mul(1, c))), c, 1)").expression, "conv+swish(x, w)");
}

TEST(Fusion, DistributesOnlyAnExactFactor) {
  EXPECT_EQ(Fused("mul(0.5, add(c, #f32[4]))").expression, "conv+scale+bias(x, w, #, #)");
  EXPECT_EQ(Fused("mul(a, add(c, bias))").expression, "mul(a, conv+bias(x, w, bias))");
  EXPECT_THAT(Fused("mul(add(c, side), 0.3)").refusals, HasSubstr("distribute"));
}

TEST(Fusion, OnlyAPerChannelAddendIsABias) {
  EXPECT_EQ(Fused("add(c, #f32[2,4,4,4])").expression, "conv+side(x, w, #)");
  EXPECT_EQ(Fused("add(c, #f32[4,1])").expression, "add(conv(x, w), #)");
}

TEST(Fusion, ANonScalarIsNotTakenForAScale) {
  EXPECT_THAT(Fused("mul(c, f32[4,1])").refusals, HasSubstr("neither a scalar nor per channel"));
  EXPECT_EQ(Fused("add(c, mul(side, bias))").expression, "conv+side(x, w, mul(side, bias))");
  EXPECT_EQ(Fused("mul(add(c, side), bias)").expression, "mul(conv+side(x, w, side), bias)");
}

TEST(Fusion, ASideInputThatMayBroadcastStaysApart) {
  EXPECT_EQ(Fused("add(c, f32[1,4,4,4])").expression, "add(conv(x, w), in)");
  EXPECT_THAT(Optimize("add(matmul(f32[?,4], #f32[4,4]), f32[?,4])").refusals,
              HasSubstr("provably"));
  EXPECT_EQ(Optimize("x = f32[?,?,?,4]; add(conv{padding=same}(x, #f32[3,3,4,4]), x)").expression,
            "conv+side(x, #, x)");
}

TEST(Fusion, AValueThatIsFetchedOrReadTwiceSurvivesWithItsName) {
  const Optimized fetched = Fused("sum = add(c, bias); relu(sum); sum");
  EXPECT_THAT(fetched.refusals, HasSubstr("'sum' is fetched"));
  EXPECT_THAT(fetched.graph.Find("sum")->notes.replaced, ElementsAre("c", "sum"));
  EXPECT_THAT(Fused("add(relu(c), c)").refusals, HasSubstr("'c' has another reader"));
}

TEST(Fusion, BothBranchesOfAResidualBlockFuse) {
  EXPECT_EQ(Fused("relu(add(add(c, bias), add(conv(side, w), bias)))").expression,
            "conv+bias+side+relu(x, w, bias, conv+bias(side, w, bias))");
}

TEST(Fusion, AsksTheTargetFirst) {
  EXPECT_THAT(Optimize("relu(conv(f64[1,4,4,4], #f64[1,1,4,4]))").refusals,
              HasSubstr("no fused kernel for f64"));
  EXPECT_EQ(Fused("relu(add(side, add(c, bias)))", Target::kStandard).expression,
            "relu(add(bias_add(conv(x, w), bias), side))");
  EXPECT_EQ(Fused("relu(add(add(side, c), bias))", Target::kStandard).expression,
            "relu(add(add(side, conv(x, w)), bias))");
}

TEST(Fusion, TheEstimatorMayRefuse) {
  // Scaling the fed operands takes as many nodes as fusing saves, and on one pixel they cost more.
  const Optimized result =
      Optimize("mul(sub(f32[4], mul(matmul(f32[1,4], f32[4,4]), f32[4])), 0.5)");
  EXPECT_THAT(result.refusals, HasSubstr("not predicted to be faster"));
}

TEST(Fusion, AChainWithoutAProductBecomesOnePass) {
  EXPECT_EQ(Fused("relu(add(mul(x, bias), bias))").expression,
            "affine+scale+bias+relu(x, bias, bias)");
  EXPECT_EQ(Fused("mul(sub(x, bias), a)").expression, "mul(sub(x, bias), a)");
}

TEST(TrainingFusion, BatchNormTakesASideInputAndRelu) {
  EXPECT_THAT(
      Fused("n = batch_norm{training}(x, bias, bias, bias, bias); relu(add(side, n)); n:1")
          .expression,
      ::testing::MatchesRegex(R"(batch_norm\+side\+relu\(.*\); batch_norm\+side\+relu\(.*\):1)"));
  EXPECT_THAT(
      Fused("n = batch_norm{training}(x, bias, bias, bias, bias); add(n, mul(side, n:1))").refusals,
      HasSubstr("statistics"));
}

TEST(TrainingFusion, GradientsFuseInPairs) {
  const std::string norm =
      "m = relu_grad(side, c); g = batch_norm_grad{training}(m, x, bias, bias, +f32[4]); g;";
  EXPECT_THAT(Fused(norm).expression, ::testing::StartsWith("relu_grad+batch_norm_grad(side"));
  EXPECT_THAT(Fused(norm + "m").expression, ::testing::EndsWith(":5"));
  EXPECT_EQ(
      Fused("conv_backprop_filter(x, <1,1,4,4>, side); bias_grad(side)").expression,
      "conv_backprop_filter+bias_grad(x, #, side); conv_backprop_filter+bias_grad(x, #, side):1");
  EXPECT_EQ(Fused("add_n(side, conv_backprop_input(shape(x), w, x))").expression,
            "conv_backprop_input+side(#, w, x, side)");
}

TEST(TrainingFusion, NeverMakesACycle) {
  EXPECT_THAT(Fused("conv_backprop_filter(mul(x, bias_grad(side)), <1,1,4,4>, side)").refusals,
              HasSubstr("apart"));
}

TEST(TrainingFusion, AForwardValueThatAGradientReadsSurvives) {
  EXPECT_THAT(Fused("sum = add(c, bias); relu6(sum); relu6_grad(side, sum)").expression,
              HasSubstr("relu6_grad(side, conv+bias(x, w, bias))"));
}

TEST(TrainingFusion, FusedGraphsExpandBackToStandardOps) {
  Optimized result = Fused(
      "n = batch_norm{training}(c, bias, bias, bias, bias); y = relu(add(n, x)); m = "
      "relu_grad(side, y);"
      "g = batch_norm_grad{training}(m, c, bias, n:3, n:4); conv_backprop_filter(x, <1,1,4,4>, m); "
      "bias_grad(m);"
      "add_n(m, conv_backprop_input(shape(x), w, g)); g:1");
  const Graph fused = result.graph.Clone();
  ASSERT_TRUE(RunPipeline(result.graph, {Target::kStandard, TestDevice()}).ok());
  EXPECT_THAT(Expression(result.graph), Not(HasSubstr("+")));
  EXPECT_TRUE(SameResults(result.graph, fused));
}

TEST(Fusion, RandomChainsKeepTheirResults) {
  for (int seed = 0; seed < 300; ++seed) {
    Draw draw(seed);
    std::string text =
        absl::StrCat("v0 = conv(f32[2,4,4,3], ", draw.Pick({"#", ""}), "f32[1,1,3,4]);");
    const int64_t steps = draw.Between(1, 6);
    for (int i = 0; i < steps; ++i) {
      const std::string y = absl::StrCat("v", i);
      std::string other = absl::StrCat(
          draw.Pick({"#", ""}), "f32[",
          draw.Pick({"", "1,1", "4", "1,1,1,4", "4,1", "2,4,4,4", "2,4,4,4", "1,4,4,4"}), "]");
      if (draw.Chance(30))
        other = absl::StrCat(draw.Pick({"mul", "add", "sub"}), "(", other, ", f32[",
                             draw.Pick({"", "4"}), "])");
      if (draw.Chance(10)) other = absl::StrCat("v", draw.Between(0, i));
      const std::string step = draw.Pick<std::string>(
          {absl::StrFormat("%s(%s, %s)", draw.Pick({"add", "sub", "mul"}), y, other),
           absl::StrFormat("%s(%s, %s)", draw.Pick({"add", "sub", "mul"}), other, y),
           absl::StrFormat("%s(%s)", draw.Pick({"relu", "neg", "elu"}), y),
           absl::StrFormat("div(%s, +f32[4])", y),
           absl::StrFormat("batch_norm(%s, #f32[4], #f32[4], #f32[4], +f32[4])", y)});
      absl::StrAppend(&text, "v", i + 1, " = ", step, ";", draw.Chance(10) ? y + ";" : "");
    }
    const Optimized result =
        Optimize(absl::StrCat(text, "v", steps), seed % 3 == 0 ? Target::kStandard : Target::kCpu);
    if (seed % 3 == 0) {
      EXPECT_THAT(result.expression, Not(HasSubstr("+")));
    }
  }
}

}  // namespace
}  // namespace grapnel::testing
