#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "graph/composite.h"
#include "graph/editing/builder.h"
#include "runtime/verification/compare.h"
#include "tests/support/random_graphs.h"

// Our own direct convolutions, and the regions that they run.

namespace grapnel::testing {
namespace {

using ::testing::Contains;

using Direct = PerInstructionSet;
INSTANTIATE_TEST_SUITE_P(Targets, Direct, ::testing::ValuesIn(PerInstructionSet::All()));

// Makes the named nodes one region, whatever the prices say.
Graph Enclosed(std::string_view text, CompositeKind kind, const std::vector<std::string>& names) {
  Graph graph = Parse(text);
  std::vector<Node*> nodes(names.size());
  std::ranges::transform(names, nodes.begin(), [&](const auto& name) { return graph.Find(name); });
  const CompositeCall call = MakeComposite(kind, nodes);
  graph.ReplaceAllUses(nodes.back()->output(),
                       graph.Add("region", call.composite, call.operands).value()->output());
  graph.Prune();
  return graph;
}

std::string Activation(Draw& draw) {
  return absl::StrCat("alpha=0.2 activation=", draw.Pick({"none", "relu", "relu6", "swish",
                                                          "hard_swish", "leaky_relu", "gelu"}));
}

std::string Pointwise(Draw& draw, std::string_view x, int64_t inputs, int64_t outputs,
                      const Ints& side = {}) {
  return absl::StrFormat("conv{%s bias side=%v}(%s, #f32[1,1,%d,%d], #f32[%d]%s)", Activation(draw),
                         !side.empty(), x, inputs, outputs, outputs,
                         side.empty() ? "" : absl::StrCat(", neg(f32[", List(side), "])"));
}

Ints ShapeOf(const std::string& text, const std::string& name) {
  return Parse(text + name).Find(name)->output()->shape().sizes();
}

std::string RandomDense(Draw& draw) {
  const int64_t rows = draw.Pick({1, 1, 2, 3, 5}), columns = draw.Pick({1, 1, 3, 4}),
                inputs = draw.Pick({3, 16, 37}), outputs = draw.Pick({32, 45, 64, 150});
  return absl::StrFormat(
      "y = conv{%s bias padding=explicit pads=%d,%d,%d,%d strides=%d,%d dilations=%d,%d}"
      "(f32[%d,%d,%d,%d], #f32[%d,%d,%d,%d], #f32[%d]); y",
      Activation(draw), draw.Between(0, rows), draw.Between(0, 1), draw.Between(0, 1),
      draw.Between(0, columns), draw.Between(1, 2), draw.Between(1, 3), draw.Between(1, 2),
      draw.Between(1, 2), draw.Between(1, 2), draw.Between(9, 14), draw.Between(7, 17), inputs,
      rows, columns, inputs, outputs, outputs);
}

std::string RandomLinearLayer(Draw& draw) {
  const int64_t depth = draw.Pick({1, 7, 64, 1601}), columns = draw.Pick({3, 70, 260});
  Ints a = {draw.Pick({1, 5, 40}), depth}, b = {depth, columns};
  const bool transposes_a = draw.Chance(30), transposes_b = draw.Chance(50);
  if (transposes_a) std::ranges::reverse(a);
  if (transposes_b) std::ranges::reverse(b);
  return absl::StrFormat(
      "y = matmul{transpose_a=%v transpose_b=%v bias}(f32[%s], #f32[%s], #f32[%d])", transposes_a,
      transposes_b, List(a), List(b), columns);
}

TEST_P(Direct, DenseConvolutionsMatchTheReference) {
  int direct = 0;
  for (int seed = 0; seed < 50; ++seed) {
    Draw draw(seed);
    const std::string text = RandomDense(draw);
    const Graph graph = Parse(text);
    EXPECT_TRUE(SameResults(graph, graph, 2e-5, 1 + seed % 3)) << text;
    direct += KernelsOf(graph, {.threads = 1 + seed % 3}).back() == "direct";
  }
  EXPECT_GE(direct, 25);
}

TEST_P(Direct, DeepProductsApplyTheirEpilogueOnce) {
  for (int seed = 0; seed < 12; ++seed) {
    Draw draw(seed);
    const int64_t rows = draw.Pick({1, 13, 70}), depth = draw.Pick({769, 1536, 2500}),
                  outputs = draw.Pick({45, 150});
    const std::string text = Pointwise(draw, absl::StrFormat("f32[1,1,%d,%d]", rows, depth), depth,
                                       outputs, seed % 3 > 0 ? Ints{1, 1, rows, outputs} : Ints{});
    const Graph graph = Parse(text);
    EXPECT_TRUE(SameResults(graph, graph, 2e-5, 1 + seed % 2)) << text;
    EXPECT_EQ(KernelsOf(graph, {.threads = 1 + seed % 2}).back(), "direct") << text;
  }
}

// Whole numbers this small are exact in bf16, so any difference is a fault and not rounding.
TEST_P(Direct, Bf16RoundsTheOperandsAndNothingElse) {
  int narrowed = 0;
  for (int seed = 0; seed < 46; ++seed) {
    Draw draw(seed);
    const bool is_matmul = seed >= 30;
    const std::string text = is_matmul ? RandomLinearLayer(draw) : RandomDense(draw);
    Graph graph = Parse(text);
    const SessionOptions options{.threads = 1 + seed % 3, .precision = Precision::kBf16};
    TensorMap feeds = RandomFeeds(graph);
    const auto error = [&] {
      return Compare(TryRun(graph, feeds, options).value().at("y"),
                     TryRun(graph, feeds, {BackendKind::kReference}).value().at("y"))
          .error;
    };
    EXPECT_LT(error(), 3e-2) << text;
    const auto whole = [](const Tensor& tensor) {
      std::vector<double> values = tensor.ToReals();
      for (double& value : values) value = std::round(value * 4);
      return Tensor::FromReals(DType::kF32, tensor.type().shape.sizes(), values);
    };
    Node* y = graph.Find("y");
    graph.SetInput(y, 1, graph.AddConstant("whole", whole(*y->input(1)->facts.constant)));
    feeds.begin()->second = whole(feeds.begin()->second);
    EXPECT_LT(error(), 2e-5) << text;
    const bool is_narrowed = KernelsOf(graph, options).back() == "direct bf16";
    EXPECT_TRUE(is_narrowed || !is_matmul) << text;
    narrowed += is_narrowed;
  }
  EXPECT_GE(narrowed, 31);
}

TEST_P(Direct, FedWeightsStayInFp32UnderBf16) {
  const Graph graph = Parse("matmul(f32[450,37], f32[37,197])");
  const TensorMap feeds = RandomFeeds(graph);
  const auto in = [&](Precision precision) {
    return TryRun(graph, feeds, {.precision = precision}).value().begin()->second;
  };
  EXPECT_LT(Compare(in(Precision::kBf16), in(Precision::kFp32)).error, 2e-5);
}

TEST_P(Direct, BlocksMatchTheReference) {
  for (int seed = 0; seed < 60; ++seed) {
    Draw draw(seed);
    // The large ones go through their rows in bands.
    const bool expands = draw.Chance(70), projects = draw.Chance(70), large = seed % 10 == 0;
    const int64_t channels = large ? 70 : draw.Pick({2, 16, 37, 150}),
                  inputs = expands ? draw.Pick({3, 16}) : channels, rows = draw.Pick({1, 3, 5, 7}),
                  columns = draw.Pick({3, 5, 7});
    const Ints pads = {draw.Between(0, rows - 1), draw.Between(0, rows - 1),
                       draw.Between(0, columns - 1), draw.Between(0, columns - 1)};
    const Ints image = {draw.Between(1, 3), rows + (large ? 36 : draw.Between(0, 9)),
                        columns + (large ? 40 : draw.Between(0, 19)), inputs};
    std::string text = absl::StrFormat("x = f32[%s];", List(image));
    std::vector<std::string> steps = {"d"};
    if (expands) {
      absl::StrAppend(&text, "e = ", Pointwise(draw, "x", inputs, channels), ";");
      steps.insert(steps.begin(), "e");
    }
    const bool has_bias = draw.Chance(70);
    absl::StrAppendFormat(&text,
                          "d = conv{filter=depthwise padding=explicit pads=%s strides=%d,%d %s "
                          "bias=%v}(%s, #f32[%d,%d,%d,1]%s);",
                          List(pads), draw.Between(1, 2), draw.Between(1, 2), Activation(draw),
                          has_bias, expands ? "e" : "x", rows, columns, channels,
                          has_bias ? absl::StrCat(", #f32[", channels, "]") : "");
    if (projects) {
      Ints output = ShapeOf(text, "d");
      output.back() = draw.Pick({1, 24, 67});
      absl::StrAppend(
          &text,
          "p = ", Pointwise(draw, "d", channels, output.back(), draw.Chance(50) ? output : Ints()),
          ";");
      steps.emplace_back("p");
    }
    text += steps.back();
    const Graph block =
        steps.size() > 1 ? Enclosed(text, CompositeKind::kBlock, steps) : Parse(text);
    EXPECT_TRUE(SameResults(block, Parse(text), 2e-5, 1 + seed % 4)) << text;
    const TensorMap feeds = RandomFeeds(block);
    const auto in = [&](Precision precision) {
      return TryRun(block, feeds, {.threads = 2, .precision = precision}).value().begin()->second;
    };
    EXPECT_LT(Compare(in(Precision::kBf16), in(Precision::kFp32)).error, 0.1) << text;
    EXPECT_EQ(KernelsOf(block, {.threads = 2}).back(),
              steps.size() > 1 ? "depth first" : "depthwise")
        << text;
  }
}

TEST_P(Direct, ProloguesMatchTheReference) {
  for (int seed = 0; seed < 40; ++seed) {
    Draw draw(seed);
    Ints image = {draw.Between(1, 3), draw.Between(1, 9), draw.Between(2, 9),
                  draw.Pick({5, 32, 83})};
    const int64_t channels = image.back();
    const std::string x = absl::StrCat("f32[", List(image), "]"),
                      gate = absl::StrFormat("f32[%d,1,1,%d]", image[0], channels);
    const auto step = draw.Pick<std::string>(
        {absl::StrFormat("affine{scale bias %1$s}(%2$s, #f32[%3$d], f32[%3$d])", Activation(draw),
                         x, channels),
         absl::StrFormat("affine{scale}(%s, f32[])", x),
         absl::StrFormat("affine{bias}(%s, #f32[%d])", x, channels), absl::StrFormat("elu(%s)", x),
         absl::StrFormat("mul(%s, %s)", x, gate), absl::StrFormat("mul(%s, %s)", gate, x)});
    image.back() = draw.Pick({7, 64, 100});
    const std::string text = absl::StrCat(
        "s = ", step,
        "; y = ", Pointwise(draw, "s", channels, image.back(), draw.Chance(40) ? image : Ints()),
        "; y");
    const Graph fused = Enclosed(text, CompositeKind::kPrologue, {"s", "y"});
    EXPECT_TRUE(SameResults(fused, Parse(text), 2e-5, 1 + seed % 3)) << text;
    EXPECT_EQ(KernelsOf(fused, {.threads = 2}).back(), "direct") << text;
  }
}

TEST_P(Direct, ChainsMatchTheReference) {
  for (int seed = 0; seed < 30; ++seed) {
    Draw draw(seed);
    const std::string x = absl::StrCat("f32[", draw.Pick({3, 1031, 20001}), "]");
    std::string text = absl::StrCat("v0 = ", x, ";");
    std::vector<std::string> steps;
    for (int64_t i = 1, count = draw.Between(2, 6); i <= count; ++i) {
      const auto other =
          draw.Pick<std::string>({x, "f32[]", "0.5", absl::StrCat("v", draw.Between(0, i - 1))});
      steps.push_back(absl::StrCat("v", i));
      absl::StrAppend(
          &text, steps.back(), " = ",
          draw.Pick<std::string>(
              {absl::StrFormat("%s(v%d)", draw.Pick({"tanh", "abs", "swish"}), i - 1),
               absl::StrFormat("%s(v%d, %s)", draw.Pick({"sub", "mul", "max"}), i - 1, other),
               absl::StrFormat("sub(%s, v%d)", other, i - 1)}),
          ";");
    }
    text += steps.back();
    const Graph fused = Enclosed(text, CompositeKind::kChain, steps);
    EXPECT_TRUE(SameResults(fused, Parse(text), 2e-5, 1 + seed % 3)) << text;
    EXPECT_EQ(KernelsOf(fused, {}).back(), "vector chain") << text;
  }
}

TEST_P(Direct, KeepsANanWhereTheMathematicsPutsIt) {
  const std::string text =
      "x = f32[1,9,9,8]; e = conv{activation=relu6}(x, #f32[1,1,8,24]);"
      "d = conv{filter=depthwise padding=same activation=swish}(e, #f32[3,3,24,1]);"
      "y = conv{activation=relu}(d, #f32[1,1,24,8]); y";
  const Graph block = Enclosed(text, CompositeKind::kBlock, {"e", "d", "y"});
  TensorMap feeds = RandomFeeds(block);
  feeds.at("x").mutable_data<float>()[100] = NAN;
  const Tensor got = TryRun(block, feeds, {.threads = 2}).value().at("y");
  EXPECT_EQ(std::ranges::count_if(got.ToReals(), [](double y) { return std::isnan(y); }), 9 * 8);
  EXPECT_LT(Compare(got, TryRun(block, feeds, {BackendKind::kReference}).value().at("y")).error,
            1e-5);
}

TEST(Regions, FallBackToOneDnnStepByStep) {
  const std::string text =
      "d = conv{filter=depthwise padding=same}(f32[1,6,6,8], #f32[3,3,8,1]); y = conv(d, "
      "#f32[1,1,8,5]); y";
  const Graph block = Enclosed(text, CompositeKind::kBlock, {"d", "y"});
  const SessionOptions library{.own_convolutions = false};
  EXPECT_THAT(KernelsOf(block, library), ElementsAre("step by step"));
  const TensorMap feeds = RandomFeeds(block);
  EXPECT_LT(Compare(TryRun(block, feeds, library).value().at("y"),
                    TryRun(Parse(text), feeds, {BackendKind::kReference}).value().at("y"))
                .error,
            1e-5);
}

TEST_P(Direct, ProducersWriteStraightIntoAConcat) {
  const Graph graph = Parse(
      "x = f32[2,17,15,64]; a = conv{activation=relu}(x, #f32[1,1,64,64]);"
      "b = conv{padding=same activation=elu}(a, #f32[3,3,64,67]); ab = concat(a, b, i32[]{3});"
      "c = conv(ab, #f32[1,1,131,32]); p = pool{size=3,3 padding=same average}(ab);"
      "concat(ab, c, p, i32[]{-1})");
  for (const int threads : {1, 2, 3}) EXPECT_TRUE(SameResults(graph, graph, 2e-5, threads));
  const std::vector<std::string> kernels = KernelsOf(graph, {.threads = 2});
  EXPECT_THAT(kernels, Contains(HasSubstr("winograd")));
  EXPECT_EQ(kernels.size(), 4) << ::testing::PrintToString(kernels);
}

// As in GhostNet, whose cheap half is a depthwise convolution of the other.
TEST_P(Direct, SmallGroupsSlideAlongLines) {
  for (int seed = 0; seed < 40; ++seed) {
    Draw draw(seed);
    // The wide ones go through their rows in bands.
    const int64_t size = draw.Pick({2, 4, 8, 16}), channels = size * draw.Between(2, 9),
                  rows = draw.Pick({1, 3, 5});
    const std::string core =
        absl::StrFormat("padding=explicit pads=%s strides=%d,%d}(f32[%s], #f32[%d,3,%d,%d]",
                        List({draw.Between(0, rows - 1), draw.Between(0, rows - 1),
                              draw.Between(0, 2), draw.Between(0, 2)}),
                        draw.Between(1, 2), draw.Between(1, 2),
                        List({draw.Between(1, 2), draw.Between(5, 11),
                              seed % 10 == 0 ? 300 : draw.Between(3, 25), channels}),
                        rows, size, channels);
    const std::string text =
        absl::StrFormat("conv{bias side %s %s, #f32[%d], f32[%s])", Activation(draw), core,
                        channels, List(ShapeOf(absl::StrCat("y = conv{", core, ");"), "y")));
    const Graph graph = Parse(text);
    EXPECT_THAT(KernelsOf(graph, {}), ElementsAre("depthwise")) << text;
    EXPECT_TRUE(SameResults(graph, graph, 2e-5, 1 + seed % 4)) << text;
  }
}

TEST_P(Direct, DepthwiseReadsAndWritesWithinAConcat) {
  const Graph graph = Parse(
      "a = conv{activation=relu}(f32[2,9,8,5], #f32[1,1,5,19]);"
      "b = conv{padding=same activation=swish}(a, #f32[3,3,1,19]); neg(concat(a, b, i32[]{3}))");
  for (const int threads : {1, 2, 3}) EXPECT_TRUE(SameResults(graph, graph, 2e-5, threads));
  EXPECT_THAT(KernelsOf(graph, {.threads = 2}), ElementsAre("direct", "depthwise", "vector loop"));
}

TEST(Products, WithConstantWeightsRunOnTheDirectKernel) {
  for (int seed = 0; seed < 60; ++seed) {
    Draw draw(seed);
    const int64_t rows = draw.Between(1, 70), depth = draw.Between(1, 90),
                  columns = draw.Between(1, 150);
    const bool transposed = draw.Chance(50);
    const std::string text = absl::StrCat(
        "matmul{bias side activation=gelu", transposed ? " transpose_b" : "", "}(f32[2,", rows, ",",
        depth, "], #f32[", transposed ? columns : depth, ",", transposed ? depth : columns,
        "], #f32[", columns, "], f32[2,", rows, ",", columns, "])");
    const Graph graph = Parse(text);
    EXPECT_EQ(KernelsOf(graph, {}).back(), "direct") << text;
    EXPECT_TRUE(SameResults(graph, graph, 2e-5, 1 + seed % 4)) << text;
  }
}

TEST(Cuts, OfChannelsAreReadInPlace) {
  const auto kernels = [](const std::string& text) {
    const Graph graph = Parse(absl::StrCat(
        "x = neg(f32[2,5,6,48]); s = split{count=3}(i32[]{3}, x); w = #f32[1,1,16,16];", text));
    EXPECT_TRUE(SameResults(graph, graph, 1e-4)) << text;
    return KernelsOf(graph, {});
  };
  EXPECT_THAT(kernels("conv{side}(s:2, w, s:1)"), ElementsAre("vector loop", "direct"));
  // These readers take no pitch, and a fetched tensor may lie in the caller's memory.
  EXPECT_THAT(kernels("conv(s, w); tanh(s:1)"), Contains("strided copy"));
  EXPECT_THAT(kernels("conv(s, w); reshape(x, <-1>)"), Contains("strided copy"));
  EXPECT_THAT(kernels("conv(slice(x, <0,1,0,8>, <2,4,6,16>), w)"), Contains("strided copy"));
}

TEST(Concat, RandomStacksMatchTheReference) {
  for (int seed = 0; seed < 150; ++seed) {
    Draw draw(seed);
    std::string text = "v0 = f32[2,5,6,16];";
    Ints channels = {16};
    for (int i = 1; i <= 12; ++i) {
      const int64_t a = draw.Between(std::max(i - 3, 0), i - 1), b = draw.Between(0, i - 1),
                    width = draw.Pick({3, 16, 32});
      const auto [step, size] = draw.Pick<std::pair<std::string, int64_t>>(
          {{absl::StrFormat("concat(v%d, v%d, i32[]{3})", a, b), channels[a] + channels[b]},
           {absl::StrFormat("concat(v%d, v%d, i32[]{3})", b, a), channels[a] + channels[b]},
           {absl::StrFormat("conv{activation=tanh}(v%d, #f32[1,1,%d,%d])", a, channels[a], width),
            width},
           {absl::StrFormat("conv{side}(v%1$d, #f32[1,1,%2$d,%3$d], v%4$d)", a, channels[a],
                            channels[b], b),
            channels[b]},
           {absl::StrFormat("pool{size=2,2 padding=same}(v%d)", a), channels[a]},
           {absl::StrFormat("slice(v%d, <0,0,0,%d>, <2,5,6,%d>)", a, channels[a] / 3,
                            CeilDiv(channels[a], 2)),
            CeilDiv(channels[a], 2)},
           {absl::StrFormat("neg(v%d)", a), channels[a]}});
      absl::StrAppend(&text, "v", i, " = ", step, ";");
      channels.push_back(size);
    }
    const Graph graph = Parse(absl::StrCat(text, "v12; v", draw.Between(1, 11)));
    EXPECT_TRUE(SameResults(graph, graph, 1e-4)) << text;
  }
}

}  // namespace
}  // namespace grapnel::testing
