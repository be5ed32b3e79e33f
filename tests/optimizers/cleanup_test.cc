#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

std::string Simplified(const std::string& text) {
  return Optimize("x = f32[?,4]; " + text).expression;
}

TEST(Identities, GoWhenTheyChangeNothing) {
  EXPECT_EQ(Simplified("relu(identity(reshape(cast(tile(transpose(x, <0,1>), <1,1>)), <-1,4>)))"),
            "relu(x)");
  EXPECT_EQ(Simplified("relu(reshape(reduce_sum(add_n(x), <>), shape(x)))"), "relu(x)");
  EXPECT_EQ(Simplified("strided_slice{begin_mask=3 end_mask=3}(x, <0,0>, <0,0>, <1,-1>)"),
            "strided_slice(x, #, #, #)");
  EXPECT_EQ(Simplified("transpose(f32[4,4], <1,0>)"), "transpose(in, #)");
}

TEST(Identities, KeepGradientStopsInStandardOutput) {
  EXPECT_EQ(Optimize("relu(identity{stops_gradient}(f32[4]))", Target::kStandard).expression,
            "relu(identity(in))");
}

TEST(Duplicates, AreFoundDownAChainAndAmongSizes) {
  EXPECT_EQ(Optimize("x = f32[4]; sub(tanh(exp(neg(x))), tanh(exp(neg(x))))").graph.size(), 5);
  EXPECT_EQ(Simplified("neg(shape(x)); neg(shape(tanh(x)))"), "neg(shape(x)); neg(shape(x))");
  EXPECT_EQ(Simplified("shape(x); shape(f32[?,4])"), "shape(x); shape(in)");
}

TEST(Arithmetic, KnowsThatNoSizeIsNegative) {
  EXPECT_EQ(Simplified("s = shape(x); select(equal(s, <-1,-1>), <1,1>, s); equal(s, <-1,4>)"),
            "shape(x); #");
  EXPECT_EQ(Simplified("equal(shape(x), <2,4>)"), "equal(shape(x), #)");
}

TEST(Arithmetic, BroadcastsByItself) {
  EXPECT_EQ(Simplified("mul(broadcast_to(f32[3,1], <3,4>), f32[3,4])"), "mul(in_1, in)");
  EXPECT_EQ(Simplified("div(f32[2,3,4], broadcast_to(f32[3,1], <3,4>))"), "div(in, in_1)");
  EXPECT_EQ(Simplified("sub(f32[4], broadcast_to(f32[3,1], <3,4>))"),
            "sub(in, broadcast_to(in_1, #))");
}

TEST(Arithmetic, DropsNeutralOperands) {
  EXPECT_EQ(Simplified("tanh(div(mul(1, sub(add(0, neg(neg(x))), 0)), f32[4]{1}))"), "tanh(x)");
  EXPECT_EQ(Simplified("add(x, f32[3,1,1]{0})"), "add(x, #)");
  EXPECT_EQ(Simplified("mul(x, 0); sub(x, x); sub(0, x)"), "mul(x, #); sub(x, x); sub(#, x)");
}

TEST(Arithmetic, FindsActivationsInAnySpelling) {
  EXPECT_EQ(Simplified("max(0, x); max(x, 0.5)"), "relu(x); max(x, #)");
  EXPECT_EQ(Simplified("min(6, max(x, 0))"), "relu6(x)");
  EXPECT_EQ(Simplified("max(min(x, 6), 0)"), "relu6(x)");
  EXPECT_EQ(Simplified("max(mul(0.1, x), x); max(x, mul(x, 2))"),
            "leaky_relu(x); max(x, mul(x, #))");
  EXPECT_EQ(Simplified("mul(sigmoid(x), x)"), "swish(x)");
  for (const char* spelling :
       {"mul(x, div(g, 6))", "div(mul(g, x), 6)", "mul(mul(0.16666667, x), g)"}) {
    EXPECT_EQ(Simplified(absl::StrCat("g = relu6(add(3, x)); ", spelling)), "hard_swish(x)");
  }
}

TEST(Arithmetic, FindsBothGelusAsExportersSpellThem) {
  const std::string curve = "g = add(1, tanh(mul(0.79788456, add(x, mul(0.044715, ";
  for (const auto& [gate, gelu] : std::vector<std::pair<std::string, std::string>>{
           {"g = add(erf(div(x, 1.4142135)), 1); ", "gelu(x)"},
           {"g = sub(1, erf(mul(neg(x), 0.70710678))); ", "gelu(x)"},
           {curve + "pow(x, 3)))))); ", "gelu_tanh(x)"},
           {curve + "mul(x, mul(x, x))))))); ", "gelu_tanh(x)"}}) {
    for (const char* product : {"mul(mul(x, g), 0.5)", "mul(mul(0.5, x), g)", "mul(x, div(g, 2))"})
      EXPECT_EQ(Simplified(gate + product), gelu) << gate << product;
    for (const char* other : {"mul(mul(x, g), 0.4)", "mul(mul(0.5, abs(x)), g)"})
      EXPECT_THAT(Simplified(gate + other), Not(HasSubstr("gelu"))) << gate << other;
  }
  EXPECT_THAT(Simplified("mul(mul(x, add(erf(div(x, 1.41)), 1)), 0.5)"), Not(HasSubstr("gelu")));
}

TEST(Arithmetic, SpellsGelusOutForAStandardFile) {
  EXPECT_THAT(Optimize("x = f32[64]; gelu(x); gelu_tanh(x)", Target::kStandard).expression,
              Not(HasSubstr("gelu")));
  EXPECT_EQ(Optimize("gelu(bias_add(matmul(f32[9,8], #f32[8,8]), #f32[8]))").expression,
            "matmul+bias+gelu(in, #, #)");
}

TEST(Arithmetic, CancelsTransposes) {
  EXPECT_EQ(Simplified("relu(transpose(transpose(f32[2,3,4], <1,2,0>), <2,0,1>))"), "relu(in)");
}

TEST(Duplicates, MergeUnlessTheyDiffer) {
  EXPECT_EQ(Optimize("x = f32[4]; sub(mul(x, f32[4]{1,2}), mul(f32[4]{1,2}, x))").graph.size(), 4);
  EXPECT_EQ(
      Optimize("x = f32[4]; max(leaky_relu{alpha=0.1}(x), leaky_relu{alpha=0.2}(x))").graph.size(),
      4);
  EXPECT_EQ(Optimize("max(opaque{name=Random gives=f32[4]}(), opaque{name=Random gives=f32[4]}())")
                .graph.size(),
            3);
}

TEST(FoldConstants, FoldsArithmeticButDoesNotBalloon) {
  EXPECT_EQ(Simplified("mul(x, rsqrt(add(+f32[4], 0.001)))"), "mul(x, #)");
  EXPECT_EQ(Simplified("tile(#f32[8], <100000>); fill(<1000,1000>, 1)"), "tile(#, #); fill(#, #)");
}

TEST(FoldConstants, KeepsADynamicBatchDynamic) {
  EXPECT_EQ(Simplified("slice(shape(x), <1>, <1>); slice(shape(x), <0>, <1>)"),
            "#; slice(shape(x), #, #)");
}

TEST(FoldConstants, RemovesTheShapeArithmeticOfGradients) {
  EXPECT_EQ(
      Simplified("a = f32[2,4]; axes = broadcast_axes(shape(a), shape(f32[4])); dy = f32[2,4];"
                 "reshape(reduce_sum(dy, axes), shape(a)); reduce_sum(dy, axes:1); "
                 "stitch(range(i32[]{0}, rank(a), i32[]{1}), <1>, shape(a), <1>)"),
      "dy; reduce_sum(dy, #); #");
}

TEST(ControlEdges, OnPureNodesGoAndTakeUnfoldedWeightsAlong) {
  const Optimized result = Optimize(
      "w = identity(#f32[4,4]); s = identity(#f32[4]); wait = no_op(^w, ^s); "
      "identity(mul(matmul(f32[2,4], w), s), ^wait)");
  EXPECT_EQ(result.expression, "matmul(in, #)");
  EXPECT_EQ(result.graph.size(), 3);
}

TEST(ControlEdges, ThatOrderEffectsStay) {
  EXPECT_EQ(Simplified("check = opaque{name=Assert}(x); relu(identity(x, ^check))"),
            "relu(identity(x, ^check))");
  EXPECT_EQ(Simplified("check = opaque{name=Assert}(x); relu(matmul(x, #f32[4,4]), ^check)"),
            "relu(matmul(x, #), ^check)");
  EXPECT_EQ(Simplified("shape(opaque{name=Dequeue gives=f32[3]}())"), "shape(Dequeue())");
  EXPECT_EQ(Simplified("relu(identity(opaque{name=Variable gives=f32[3]}()))"),
            "relu(identity(Variable()))");
}

TEST(Pipeline, OptimizesAroundAnUnknownOp) {
  EXPECT_EQ(Simplified("relu(matmul(opaque{name=Mystery gives=f32[2,4]}(relu(matmul(x, "
                       "#f32[4,4]))), #f32[4,4]))"),
            "matmul+relu(Mystery(matmul+relu(x, #)), #)");
}

TEST(Pipeline, SkipsDisabledPasses) {
  Graph graph = Parse("relu(matmul(identity(f32[2,4]), #f32[4,4]))");
  ASSERT_TRUE(
      RunPipeline(graph, {Target::kCpu, TestDevice(), {"identities", "fuse_epilogues"}}).ok());
  EXPECT_EQ(Expression(graph), "relu(matmul(identity(in), #))");
}

// Quadratic work or recursion per node would not finish.
TEST(Pipeline, HandlesVeryLongChains) {
  constexpr int kLayers = 15000;
  std::string text = "v0 = f32[1,4]; w = #f32[4,4]; b = #f32[4];";
  for (int i = 0; i < kLayers; ++i)
    absl::StrAppend(&text, "v", i + 1, " = identity(relu(add(matmul(v", i, ", w), b)));");
  Graph graph = Parse(absl::StrCat(text, "v", kLayers));
  ASSERT_TRUE(RunPipeline(graph, {Target::kCpu, TestDevice()}).ok());
  EXPECT_EQ(graph.size(), kLayers + 3);
}

}  // namespace
}  // namespace grapnel::testing
