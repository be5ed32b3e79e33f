#include "absl/strings/str_format.h"
#include "formats/native/native.h"
#include "tests/support/harness.h"

// The rewrites that save our own CPU kernels arithmetic or traffic.

namespace grapnel::testing {
namespace {

using ::testing::StartsWith;

Optimized ForCpu(const std::string& text, Target target = Target::kCpu) {
  return Optimize(text, target, VectorDevice());
}

const char* const kInvertedResidual =
    "x = f32[?,40,40,16]; e = relu6(conv(x, #f32[1,1,16,96]));"
    "d = relu6(conv{filter=depthwise padding=same}(e, #f32[3,3,96,1])); y = add(conv(d, "
    "#f32[1,1,96,16]), x); y;";

TEST(Regions, AnInvertedResidualRunsDepthFirst) {
  const Optimized block = ForCpu(kInvertedResidual);
  EXPECT_EQ(block.expression, "conv+relu6>depthwise_conv+relu6>conv+side(x, #, #, #)");
  EXPECT_THAT(block.graph.Find("y")->notes.replaced, ::testing::IsSupersetOf({"e", "d", "y"}));
}

TEST(Decisions, ArePricedAtTheExpectedSizes) {
  const auto prices = [](std::string_view sizes, const ShapeMap& expected) {
    Graph graph = Parse(absl::StrCat("x = f32[", sizes, ",16]; p = pool{size=2,2 strides=2,2}(x);",
                                     "relu(conv{padding=same}(p, #f32[3,3,16,8]))"));
    std::vector<double> us;
    const auto decisions = RunPipeline(
        graph, {.target = Target::kCpu, .device = VectorDevice(), .expected_shapes = expected});
    for (const Decision& decision : decisions.value()) us.push_back(decision.before_us.value_or(0));
    EXPECT_EQ(graph.Find("x")->output()->shape().is_static(), sizes[0] != '?');
    return us;
  };
  EXPECT_EQ(prices("?,?,?", {{"x", Ints{3, 200, 90, 16}}}), prices("3,200,90", {}));
  EXPECT_NE(prices("?,?,?", {}), prices("3,200,90", {}));
}

TEST(Regions, AFetchedValueStaysOutside) {
  EXPECT_THAT(ForCpu(absl::StrCat(kInvertedResidual, "e")).expression,
              StartsWith("depthwise_conv+relu6>conv+side(conv+relu6(x, #)"));
}

TEST(Regions, AreStoredAndExpandBackToStandardOps) {
  const Optimized block = ForCpu(kInvertedResidual);
  Graph stored = native::Read(SharedBytes::FromCord(native::Write(block.graph).value())).value();
  EXPECT_EQ(Expression(stored), block.expression);
  ASSERT_TRUE(RunPipeline(stored, {Target::kStandard, VectorDevice()}).ok());
  EXPECT_EQ(Expression(stored), "add(conv(relu6(depthwise_conv(relu6(conv(x, #)), #)), #), x)");
  EXPECT_TRUE(SameResults(stored, block.graph));
}

TEST(Regions, RefuseStepsThatMakeNoSense) {
  const auto complaint = [](const Op& op, Ints operands) {
    Graph graph = Parse("x = f32[4]; x");
    const op::Composite region{.steps = std::make_shared<std::vector<CompositeStep>>(
                                   1, CompositeStep{op, std::move(operands)})};
    return std::string(graph.Add("r", region, {graph.Find("x")->output()}).status().message());
  };
  EXPECT_THAT(complaint(op::Unary{}, {1}), HasSubstr("does not precede"));
  EXPECT_THAT(complaint(op::Unary{}, {-1}), HasSubstr("does not precede"));
  EXPECT_THAT(complaint(op::Composite{}, {0}), HasSubstr("cannot hold"));
  EXPECT_NE(complaint(op::Binary{}, {0}), "");
}

TEST(Regions, AScaleOrAGateBecomesAPrologue) {
  const std::string x = "x = f32[2,28,28,64]; w = #f32[1,1,64,32];";
  EXPECT_THAT(ForCpu(x + "conv(relu(add(mul(x, #f32[64]), #f32[64])), w)").expression,
              StartsWith("affine+scale+bias+relu>conv(x"));
  EXPECT_THAT(ForCpu(x + "conv(mul(x, f32[2,1,1,64]), w)").expression, StartsWith("mul>conv(x"));
  EXPECT_THAT(ForCpu(x + "conv(mul(x, f32[2,28,1,64]), w)").expression, StartsWith("conv(mul(x"));
}

TEST(Regions, ABatchNormBecomesAPrologueUnlessItsMeanIsFarOff) {
  const auto with_mean = [](const std::string& mean) {
    return ForCpu("x = f32[2,28,28,64]; conv(relu(batch_norm(x, #f32[64], #f32[64], f32[64]{" +
                  mean + "}, f32[64]{2})), #f32[1,1,64,32])")
        .expression;
  };
  EXPECT_THAT(with_mean("0.5"), StartsWith("affine+scale+bias+relu>conv(x"));
  EXPECT_THAT(with_mean("5000"), StartsWith("conv(batch_norm+relu(x"));
}

TEST(Regions, AConcatExtendsAnEarlierOneAlongItsAxis) {
  const std::string parts = "a = f32[2,2]; b = f32[2,2]; c = f32[2,2]; concat(a, b, i32[]{1}); ";
  EXPECT_EQ(ForCpu(parts + "concat(a, b, c, i32[]{1})").expression,
            "concat(a, b, #); concat(concat(a, b, #), c, #)");
  EXPECT_EQ(ForCpu(parts + "concat(a, b, c, i32[]{0}); concat(b, a, c, i32[]{1})").expression,
            "concat(a, b, #); concat(a, b, c, #); concat(b, a, c, #)");
}

TEST(Regions, ElementwiseOpsOnOneShapeBecomeAChain) {
  EXPECT_EQ(ForCpu("x = f32[999]; t = tanh(x); sub(square(t), abs(t))").expression,
            "tanh>abs>square>sub(x)");
  EXPECT_EQ(ForCpu("x = f32[9,9]; abs(sub(x, f32[9,1]))").expression, "abs(sub(x, in))");
  EXPECT_EQ(ForCpu("x = f32[999]; abs(tanh(x))", Target::kStandard).expression, "abs(tanh(x))");
}

TEST(Strides, MoveUpThroughAResidualBlock) {
  for (const int size : {28, 29}) {
    const std::string block = absl::StrFormat(
        "x = f32[1,%1$d,%1$d,32]; a = relu(conv{padding=same}(x, #f32[3,3,32,32]));"
        "y = relu(add(conv(a, #f32[1,1,32,32]), x)); z = conv{strides=2,2}(y, #f32[1,1,32,8]); z;",
        size);
    const Optimized result = Optimize(block);
    EXPECT_EQ(result.expression, "conv(conv+side+relu(conv+relu(x, #), #, max_pool(x)), #)");
    EXPECT_EQ(result.graph.Find("z")->input(0)->shape()[1].value(), (size + 1) / 2);
    EXPECT_EQ(result.graph.Find("y"), nullptr) << "a smaller tensor must not take the name";
    EXPECT_THAT(Optimize(block + "y").expression, Not(HasSubstr("pool")));
    Optimize(block, Target::kStandard);
  }
}

TEST(Strides, StayWhereAReaderNeedsEveryPixel) {
  const std::string y =
      "y = conv(f32[1,8,8,32], #f32[1,1,32,32]); conv{strides=2,2}(y, #f32[1,1,32,8]);";
  for (const char* other :
       {"conv{strides=2,2}(y, #f32[2,2,32,8])", "conv{strides=2,1}(y, #f32[1,1,32,8])",
        "conv{strides=2,2 padding=explicit pads=1,0,0,0}(y, #f32[1,1,32,8])"}) {
    EXPECT_NE(Optimize(y + other).graph.Find("y"), nullptr) << other;
  }
}

TEST(SwapPools, PutsTheConvolutionWhereThereIsLessToDo) {
  const std::string x = "x = f32[1,15,15,64];",
                    halve = "pool{average size=2,2 strides=2,2 padding=same}";
  EXPECT_EQ(Optimize(x + halve + "(add(conv(x, #f32[1,1,64,32]), #f32[32]))").expression,
            "conv+bias(avg_pool(x), #, #)");
  EXPECT_EQ(
      Optimize(x + "relu(conv(pool{average size=3,3 padding=same}(x), #f32[1,1,64,8]))").expression,
      "relu(avg_pool(conv(x, #)))");
  EXPECT_EQ(Optimize(x + halve + "(relu(conv(x, #f32[1,1,64,32])))").expression,
            "avg_pool(conv+relu(x, #))");
  EXPECT_EQ(Optimize(x + "pool{size=2,2 strides=2,2}(conv(x, #f32[1,1,64,32]))").expression,
            "max_pool(conv(x, #))");
}

}  // namespace
}  // namespace grapnel::testing
