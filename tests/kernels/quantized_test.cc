#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "plan/execution_plan.h"
#include "plan/ops/chain.h"
#include "runtime/verification/compare.h"
#include "tests/kernels/drawn_conv.h"
#include "tests/support/harness.h"
#include "tests/support/text_graph.h"

// Scales are powers of two, so that float arithmetic is exact and every kernel must give the
// reference's very bytes.

namespace grapnel::testing {
namespace {

class QuantizedKernels : public PerInstructionSet {};
INSTANTIATE_TEST_SUITE_P(Each, QuantizedKernels, ::testing::ValuesIn(PerInstructionSet::All()));

std::string DrawnIntegers(Draw& draw, std::string_view type, const Ints& dims) {
  const int64_t count = type.ends_with('4') ? 16 : 256,
                least = type.starts_with('i') ? -count / 2 : 0;
  Ints values(Product(dims));
  for (int64_t& value : values) value = least + draw.Between(0, count - 1);
  return absl::StrCat(type, "[", absl::StrJoin(dims, ","), "]{", absl::StrJoin(values, ","), "}");
}

std::string DrawnScales(Draw& draw, const Ints& dims) {
  std::vector<std::string> values(Product(dims));
  for (std::string& value : values) value = draw.Pick({"0.0078125", "0.015625", "0.03125"});
  return absl::StrCat("f32[", absl::StrJoin(dims, ","), "]{", absl::StrJoin(values, ","), "}");
}

std::string DrawnActivation(Draw& draw, const std::string& dims) {
  const char* type = draw.Pick({"u8", "u8", "i8"});
  return absl::StrCat("dequantize(", type, "[", dims, "], 0.0625, ", DrawnIntegers(draw, type, {}),
                      ")");
}

std::string DrawnFilter(Draw& draw, const Ints& dims, int axis) {
  const char* type = draw.Pick({"i8", "i8", "u8"});
  const Ints each = draw.Chance(70) ? Ints{dims[axis]} : Ints();
  return absl::StrCat(
      "dequantize{axis=", axis, "}(", DrawnIntegers(draw, type, dims), ", ",
      DrawnScales(draw, each), ", ",
      draw.Chance(50) ? DrawnIntegers(draw, type, each) : absl::StrCat(type, "[]{0}"), ")");
}

void ExpectOneKernel(Draw& draw, std::string text, const std::string& dims, int64_t channels,
                     std::string_view kernel) {
  if (draw.Chance(60)) text = absl::StrCat("add(", text, ", ", DrawnScales(draw, {channels}), ")");
  const bool has_side = draw.Chance(50) && kernel == "integer",
             rounds_term = has_side && draw.Chance(50);
  if (rounds_term)
    text = absl::StrFormat("dequantize(quantize(%1$s, 0.5, %2$s), 0.5, %2$s)", text,
                           DrawnIntegers(draw, draw.Pick({"u8", "i8"}), {}));
  if (has_side) text = absl::StrCat("add(", text, ", ", DrawnActivation(draw, dims), ")");
  if (draw.Chance(50))
    text =
        absl::StrCat(draw.Pick({"relu", "relu6", rounds_term ? "relu" : "leaky_relu{alpha=0.5}"}),
                     "(", text, ")");
  if (draw.Chance(60) && kernel == "integer")
    text = absl::StrCat("quantize(", text, ", ", draw.Pick({"0.125", "2"}), ", ",
                        DrawnIntegers(draw, draw.Pick({"u8", "i8"}), {}), ")");
  const Optimized result = Optimize(text, Target::kCpu, VectorDevice());
  // Without VNNI, the integer kernel may be Winograd's.
  EXPECT_THAT(KernelsOf(result.graph, {}), ElementsAre(::testing::StartsWith(kernel)))
      << result.expression;
}

TEST_P(QuantizedKernels, ConvolutionsAreExact) {
  Draw draw(1);
  for (int i = 0; i < 50; ++i) {
    const bool is_depthwise = i % 4 == 0;
    const int64_t inputs = draw.Pick({3, 4, 9, 20}),
                  outputs = is_depthwise ? inputs : draw.Pick({2, 17, 70}),
                  batch = draw.Between(1, 2),
                  size = is_depthwise ? draw.Pick({3, 5}) : draw.Between(1, 3),
                  stride = draw.Between(1, 2), height = draw.Between(3, 12),
                  width = draw.Between(3, 12);
    const int64_t dilation = is_depthwise || stride > 1 ? 1 : draw.Between(1, 2);
    ExpectOneKernel(
        draw,
        absl::StrFormat("conv{padding=same strides=%1$d,%1$d dilations=%2$d,%2$d}(%3$s, %4$s)",
                        stride, dilation,
                        DrawnActivation(draw, absl::StrJoin({batch, height, width, inputs}, ",")),
                        DrawnFilter(draw, {size, size, is_depthwise ? 1 : inputs, outputs}, 3)),
        absl::StrJoin({batch, CeilDiv(height, stride), CeilDiv(width, stride), outputs}, ","),
        outputs, "integer");
  }
}

TEST_P(QuantizedKernels, ConvolutionsOfAnyRankAndGroupingAreExact) {
  Draw draw(4);
  for (int i = 0; i < 80; ++i) {
    const DrawnConv conv = DrawnConv::Any(draw);
    const std::string image = DrawnActivation(draw, List(conv.image));
    if (Product(conv.output) < 64 || conv.output.back() == 1) continue;  // No fusion would pay.
    ExpectOneKernel(
        draw,
        absl::StrFormat("conv{%s}(%s, %s)", conv.window, image,
                        DrawnFilter(draw, conv.filter, static_cast<int>(conv.filter.size()) - 1)),
        List(conv.output), conv.output.back(), "integer");
  }
}

// Panels of whole vectors are requantized in registers, in tiles of every height.
TEST_P(QuantizedKernels, WholeVectorsAreExact) {
  Draw draw(8);
  for (int i = 0; i < 60; ++i) {
    const int64_t rows = draw.Between(2, 20), columns = 16 * draw.Between(1, 8);
    ExpectOneKernel(draw,
                    absl::StrFormat("matmul(%s, dequantize(%s, 0.015625, i8[]{0}))",
                                    DrawnActivation(draw, List({rows, 12})),
                                    DrawnIntegers(draw, "i8", {12, columns})),
                    List({rows, columns}), columns, "integer");
  }
}

TEST_P(QuantizedKernels, WinogradIsExact) {
  Draw draw(9);
  for (int i = 0; i < 30; ++i) {
    const Ints image = {draw.Between(1, 2), draw.Between(3, 15), draw.Between(3, 15),
                        draw.Pick({1, 7, 32, 45})};
    const std::string product = absl::StrFormat(
        "relu(conv{padding=explicit pads=%s}(%s, %s))",
        List({draw.Between(0, 2), draw.Between(0, 1), draw.Between(0, 2), draw.Between(0, 1)}),
        DrawnActivation(draw, List(image)),
        DrawnFilter(draw, {3, 3, image.back(), draw.Pick({5, 24, 70})}, 3));
    const Graph graph =
        Optimize(i % 2 == 0 ? product : absl::StrCat("quantize(", product, ", 2, u8[]{3})"),
                 Target::kCpu, VectorDevice())
            .graph;
    const TensorMap feeds = RandomFeeds(graph);
    const auto on = [&](KernelId kernel) {
      SessionOptions options{.threads = 1 + i % 3};
      options.priced_as = options.device();
      options.priced_as->preferred_kernel = kernel;
      EXPECT_THAT(KernelsOf(graph, options), ElementsAre(KernelChoice{kernel}.Name()));
      return TryRun(graph, feeds, options).value().begin()->second.ToReals();
    };
    EXPECT_EQ(on(KernelId::kIntegerWinograd), on(KernelId::kInteger)) << List(image);
  }
}

// The deepest that it takes, with every factor as far from its zero point as can be.
TEST_P(QuantizedKernels, WinogradsSumsDoNotOverflow) {
  const auto kernel_and_sum = [](int channels) {
    const Graph graph =
        Optimize(absl::StrFormat("conv(dequantize(max(u8[1,4,4,%1$d], u8[]{255}), 1, u8[]{0}),"
                                 "dequantize(u8[3,3,%1$d,2]{0}, 1, u8[]{255}))",
                                 channels),
                 Target::kCpu, VectorDevice())
            .graph;
    SessionOptions options;
    options.priced_as = options.device();
    options.priced_as->preferred_kernel = KernelId::kIntegerWinograd;
    EXPECT_FLOAT_EQ(TryRun(graph, RandomFeeds(graph), options)->begin()->second.FirstReal(),
                    -255.0 * 255 * 9 * channels);
    return KernelsOf(graph, options).back();
  };
  EXPECT_EQ(kernel_and_sum(910), "integer winograd");
  EXPECT_EQ(kernel_and_sum(920), "integer");
}

TEST_P(QuantizedKernels, DepthwiseLinesAreTakenInStretches) {
  Draw draw(5);
  for (const int stride : {1, 2}) {
    ExpectOneKernel(
        draw,
        absl::StrFormat("conv{padding=same strides=%1$d,%1$d}(%2$s, %3$s)", stride,
                        DrawnActivation(draw, "1,4,60,250"), DrawnFilter(draw, {5, 5, 1, 250}, 3)),
        List({1, 4 / stride, 60 / stride, 250}), 250, "integer");
  }
}

// Windows of one or two stacks of lines, with padding on any side.
TEST_P(QuantizedKernels, DepthwiseWindowsOfAnyHeightAreExact) {
  Draw draw(10);
  for (int i = 0; i < 40; ++i) {
    const int64_t rows = 1 + i % 7, columns = draw.Pick({3, 5, 7}),
                  channels = draw.Pick({2, 16, 75}), stride = draw.Between(1, 2),
                  height = draw.Between(2, 9), width = draw.Between(4, 20);
    ExpectOneKernel(draw,
                    absl::StrFormat("conv{padding=same strides=%1$d,%1$d}(%2$s, %3$s)", stride,
                                    DrawnActivation(draw, List({2, height, width, channels})),
                                    DrawnFilter(draw, {rows, columns, 1, channels}, 3)),
                    List({2, CeilDiv(height, stride), CeilDiv(width, stride), channels}), channels,
                    "integer");
  }
}

// As NNCF writes it. With the smaller scales the bytes end below 6, and a Relu6 does nothing.
TEST_P(QuantizedKernels, AScaleForEachChannelStaysInIntegers) {
  Draw draw(11);
  for (const char* activation : {"relu", "relu6", "leaky_relu{alpha=0.5}"}) {
    for (const char* scales : {"0.0078125", "0.125"}) {
      std::vector<std::string> each(32, "0.015625");
      each[5] = each[20] = scales;
      const Optimized result = Optimize(
          absl::StrFormat(
              "s = f32[32]{%s}; z = %s; y = %s(add(conv(%s, dequantize(%s, 0.00390625, i8[]{0})), "
              "%s));"
              "conv{padding=same}(dequantize{axis=3}(quantize{axis=3}(y, s, z), s, z), %s)",
              absl::StrJoin(each, ","), draw.Pick({"u8[32]{0}", "i8[32]{-9}"}), activation,
              DrawnActivation(draw, "1,9,8,4"), DrawnIntegers(draw, "i8", {1, 1, 4, 32}),
              DrawnScales(draw, {32}), DrawnFilter(draw, {3, 3, 1, 32}, 3)),
          Target::kCpu, VectorDevice());
      EXPECT_THAT(KernelsOf(result.graph, {}), ElementsAre("integer", "integer"))
          << result.expression;
    }
  }
}

TEST_P(QuantizedKernels, AZeroPointForEachChannelTakesVectorLoops) {
  Draw draw(12);
  for (const int axis : {1, 3}) {
    const Optimized result = Optimize(
        absl::StrFormat("s = %2$s; z = %3$s; q = quantize{axis=%1$d}(f32[2,19,5,19], s, z);"
                        "q; dequantize{axis=%1$d}(q, s, z)",
                        axis, DrawnScales(draw, {19}), DrawnIntegers(draw, "i8", {19})),
        Target::kCpu, VectorDevice());
    EXPECT_THAT(result.expression, HasSubstr("round"));
  }
}

TEST_P(QuantizedKernels, PartsWithOneScaleAreJoinedAsBytes) {
  Draw draw(14);
  const auto kernels = [&](const char* second_code) {
    return KernelsOf(Optimize(absl::StrFormat("matmul(concat(dequantize(u8[30,24], 0.5, u8[]{3}),"
                                              "dequantize(u8[30,16], %s), i32[]{1}), %s)",
                                              second_code, DrawnFilter(draw, {40, 70}, 1)),
                              Target::kCpu, VectorDevice())
                         .graph,
                     {});
  };
  EXPECT_THAT(kernels("0.5, u8[]{3}"), ElementsAre("strided copy", "integer"));
  EXPECT_THAT(kernels("0.5, u8[]{4}"), ::testing::Contains("byte loop"));
}

// As SmoothQuant leaves it.
TEST_P(QuantizedKernels, AFactorForEachColumnJoinsTheEpilogue) {
  Draw draw(13);
  for (const char* sign : {"32", "-32"}) {
    const Optimized result =
        Optimize(absl::StrFormat("quantize(mul(relu(matmul(%s, %s)), mul(%s, %s)), 0.5, u8[]{99})",
                                 DrawnActivation(draw, "30,40"), DrawnFilter(draw, {40, 70}, 1),
                                 sign, DrawnScales(draw, {70})),
                 Target::kCpu, VectorDevice());
    EXPECT_THAT(KernelsOf(result.graph, {}), ElementsAre("integer")) << result.expression;
  }
}

TEST_P(QuantizedKernels, ABiasJoinsAProductThatWasRoundedFirst) {
  Draw draw(6);
  const std::string text = absl::StrFormat(
      "quantize(add(dequantize(quantize(matmul(%s, %s), 0.5, u8[]{120}), 0.5, u8[]{120}), %s), "
      "0.125, u8[]{99})",
      DrawnActivation(draw, "30,40"), DrawnFilter(draw, {40, 70}, 1),
      "mul(32, " + DrawnScales(draw, {70}) + ")");
  EXPECT_THAT(KernelsOf(Optimize(text, Target::kCpu, VectorDevice()).graph, {}),
              ElementsAre("integer"));
}

// As files spell swish, with each step rounded. The odd length ends in part of a vector.
TEST_P(QuantizedKernels, AFunctionOfBytesIsLookedUp) {
  for (const char* type : {"u8", "i8"}) {
    const Optimized result = Optimize(
        absl::StrFormat("x = dequantize(%1$s[3,7001], 0.0625, %1$s[]{100});"
                        "gate = dequantize(quantize(sigmoid(x), 0.004, u8[]{0}), 0.004, u8[]{0});"
                        "quantize(mul(x, gate), 0.0625, %1$s[]{20})",
                        type),
        Target::kCpu, VectorDevice());
    EXPECT_THAT(KernelsOf(result.graph, {}), ElementsAre("vector chain")) << result.expression;
    const Node& chain = *result.graph.NodesOf<op::Composite>().at(0);
    EXPECT_TRUE(TableOperand(OperandFacts(chain), chain.output()->facts.type));
  }
}

TEST_P(QuantizedKernels, AChainRepeatsARow) {
  for (const int64_t row : {3, 100, 1500}) {
    const Optimized result = Optimize(
        absl::StrFormat(
            "quantize(mul(dequantize(u8[2,37,%1$d], 0.5, u8[]{9}), f32[1,1,%1$d]), 2, u8[]{128})",
            row),
        Target::kCpu, VectorDevice());
    EXPECT_THAT(KernelsOf(result.graph, {}), ElementsAre("vector chain")) << result.expression;
  }
}

TEST_P(QuantizedKernels, MatMulsAreExact) {
  Draw draw(2);
  for (int i = 0; i < 30; ++i) {
    const int64_t rows = draw.Pick({2, 7, 9, 40, 290}), depth = draw.Pick({1, 6, 64, 70, 200}),
                  columns = draw.Pick({3, 33, 140});
    const bool flips = draw.Chance(50);
    ExpectOneKernel(
        draw,
        absl::StrCat("matmul{transpose_b=", flips, "}(",
                     DrawnActivation(draw, absl::StrCat(rows, ",", depth)), ", ",
                     DrawnFilter(draw, flips ? Ints{columns, depth} : Ints{depth, columns}, !flips),
                     ")"),
        absl::StrCat(rows, ",", columns), columns, "integer");
  }
}

// Two such products overflow 16 bits, where AVX2's byte instruction would stop.
TEST_P(QuantizedKernels, TheLargestProductsDoNotSaturate) {
  const Optimized result = Optimize(
      "matmul(dequantize(max(u8[2,64], u8[]{255}), 1, u8[]{0}), dequantize(i8[64,3]{-128}, 1, "
      "i8[]{0}))",
      Target::kCpu, VectorDevice());
  EXPECT_THAT(result.expression, HasSubstr("dequantize>matmul"));
  EXPECT_EQ(TryRun(result.graph, RandomFeeds(result.graph), {})->begin()->second.FirstReal(),
            255 * -128 * 64);
}

// Without VNNI these multiply as bytes, and the few large neighbours are split. The baseline never
// has VNNI. The plan looks only at the first 128 rows, so later ones may all be large.
TEST_P(QuantizedKernels, MostlyModestWeightsAreExact) {
  Draw draw(15);
  for (int i = 0; i < 60; ++i) {
    const DrawnConv conv = DrawnConv::Any(draw);
    if (Product(conv.output) < 64 || conv.output.back() == 1) continue;
    const bool is_signed = i % 3 > 0;
    const int64_t columns = conv.filter.back(), shift = is_signed ? 0 : 128;
    Ints weights(Product(conv.filter));
    for (int64_t at = 0; at < std::ssize(weights); ++at) {
      const int64_t row = at / columns;
      const bool is_large = row >= 128 || row % 32 == 22 || row % 32 == 23;
      weights[at] = shift + (is_large ? draw.Pick({-128, -128, 127, 65}) : draw.Between(-64, 64));
    }
    ExpectOneKernel(
        draw,
        absl::StrFormat("conv{%s}(%s, dequantize(%s[%s]{%s}, 0.0078125, %s[]{%d}))", conv.window,
                        DrawnActivation(draw, List(conv.image)), is_signed ? "i8" : "u8",
                        List(conv.filter), List(weights), is_signed ? "i8" : "u8", shift + i % 2),
        List(conv.output), columns, "integer");
  }
}

TEST_P(QuantizedKernels, NarrowWeightsMatchTheReference) {
  Draw draw(3);
  for (int i = 0; i < 30; ++i) {
    const int64_t rows = draw.Pick({1, 2, 3, 60}), depth = draw.Pick({8, 40, 560}),
                  columns = draw.Pick({2, 19, depth > 100 ? 5 : 150}),
                  block = draw.Pick({0, 8, 32});
    const char* type = draw.Pick({"i8", "u8", "i4", "u4"});
    const bool flips = draw.Chance(50);
    const auto in_order = [&](int64_t along_depth) {
      return flips ? Ints{columns, along_depth} : Ints{along_depth, columns};
    };
    const Ints each = block > 0 ? in_order(CeilDiv(depth, block)) : Ints{columns};
    ExpectOneKernel(
        draw,
        absl::StrFormat(
            "matmul{transpose_b=%d}(f32[%d,%d], dequantize{axis=%d block=%d}(%s, %s, %s))", flips,
            rows, depth, (block > 0) == flips, block, DrawnIntegers(draw, type, in_order(depth)),
            DrawnScales(draw, each), DrawnIntegers(draw, type, draw.Chance(50) ? each : Ints())),
        "", columns, "narrow weights");
  }
}

// Each block's numbers are whole steps up to 127, and its step a power of two, so rounding them
// loses nothing. Any other input is within half a step.
TEST_P(QuantizedKernels, RoundedInputsMatchTheReference) {
  Draw draw(7);
  SessionOptions options{.threads = 2, .precision = Precision::kInt8};
  options.priced_as = options.device();
  options.priced_as->multiplies_bytes = true;
  for (int i = 0; i < 30; ++i) {
    const int64_t rows = draw.Pick({1, 2, 9, 200}), depth = draw.Pick({32, 96, 160}),
                  columns = draw.Pick({2, 19, 70}), block = draw.Pick({0, 32, 64});
    const char* type = draw.Pick({"i8", "u8", "i4", "u4"});
    const Ints each = block > 0 ? Ints{CeilDiv(depth, block), columns} : Ints{columns};
    // A third is no number in 16 bits.
    const std::string text = absl::StrFormat(
        "x = f32[%d,%d]; y = relu(matmul(x, dequantize{axis=%d block=%d}(%s, mul(%s, %s), %s))); y",
        rows, depth, block == 0, block, DrawnIntegers(draw, type, {depth, columns}),
        DrawnScales(draw, each), draw.Pick({"1", "0.333"}),
        DrawnIntegers(draw, type, draw.Chance(50) ? each : Ints()));
    const Graph graph = Optimize(text, Target::kCpu, VectorDevice()).graph;
    ASSERT_THAT(KernelsOf(graph, options), ElementsAre("rounded inputs")) << text;
    TensorMap feeds = RandomFeeds(graph);
    const auto error = [&] {
      return Compare(TryRun(graph, feeds, options)->at("y"),
                     TryRun(graph, feeds, {BackendKind::kReference})->at("y"))
          .error;
    };
    EXPECT_LT(error(), rows * columns > 100 ? 0.03 : INFINITY) << text;
    std::vector<double> x(rows * depth);
    for (int64_t at = 0; at < rows * depth; ++at)
      x[at] =
          std::ldexp(at % 32 == i ? -127 : draw.Between(-127, 127), static_cast<int>(at / 32 % 3));
    feeds.at("x") = Tensor::FromReals(DType::kF32, {rows, depth}, x);
    EXPECT_LT(error(), 2e-5) << text;
    feeds.at("x").mutable_data<float>()[5] = NAN;
    EXPECT_TRUE(std::isnan(TryRun(graph, feeds, options)->at("y").FirstReal())) << text;
  }
}

TEST(RoundedInputs, NeedThePrecisionOrTheModelsConsent) {
  const auto kernel = [](bool may_round, const SessionOptions& options) {
    Graph graph = Parse(absl::StrCat("matmul{may_round_a=", may_round,
                                     "}(f32[3,64], dequantize(i4[64,8]{3}, 0.5, i4[]{0}))"));
    EXPECT_TRUE(RunPipeline(graph, {Target::kCpu, VectorDevice()}).ok());
    return KernelsOf(graph, options).back();
  };
  EXPECT_EQ(kernel(false, {}), "narrow weights");
  EXPECT_EQ(kernel(true, {}), "rounded inputs");
  EXPECT_EQ(kernel(true, {.keeps_inputs_exact = true}), "narrow weights");
}

TEST_P(QuantizedKernels, ConversionsRoundToEvenAndSaturate) {
  for (const BackendKind backend : {BackendKind::kCpu, BackendKind::kReference}) {
    EXPECT_THAT(ValuesOf("quantize(f32[8]{1,3,5,-3,1e9,-1e9,nan,inf}, 2, i8[]{3})", backend),
                ElementsAre(3, 5, 5, 1, 127, -128, -128, 127));
    EXPECT_THAT(
        ValuesOf("dequantize{axis=0}(u8[2,2]{0,255,7,9}, f32[2]{2,0.5}, u8[2]{1,9})", backend),
        ElementsAre(-2, 508, -1, 0));
    EXPECT_THAT(ValuesOf("dequantize{block=2}(i4[1,3]{-8,7,1}, f32[1,2]{2,3}, i4[]{-1})", backend),
                ElementsAre(-14, 16, 6));
  }
}

TEST_P(QuantizedKernels, OpsBetweenProductsStayInBytes) {
  const auto kernels = [](std::string_view text) {
    return KernelsOf(Optimize(text, Target::kCpu, VectorDevice()).graph, {});
  };
  EXPECT_THAT(kernels("quantize(pool{size=3,3 padding=same}(dequantize(i8[1,5,5,37], 0.5, "
                      "i8[]{3})), 0.5, i8[]{3})"),
              ElementsAre("byte loop"));
  EXPECT_THAT(kernels("quantize(concat(dequantize(u8[2,3], 2, u8[]{1}), dequantize(u8[2,4], 2, "
                      "u8[]{1}), i32[]{1}), 2, u8[]{1})"),
              ElementsAre("strided copy"));
  EXPECT_THAT(kernels("quantize(relu(add(dequantize(u8[90,51], 2, u8[]{9}), dequantize(i8[90,51], "
                      "0.5, i8[]{-4}))), 4, u8[]{7})"),
              ElementsAre("vector chain"));
  EXPECT_THAT(kernels("parts = split{count=2}(i32[]{1}, dequantize(u8[2,6], 2, u8[]{1}));"
                      "quantize(parts, 2, u8[]{1}); quantize(parts:1, 2, u8[]{1})"),
              ElementsAre("strided copy"));
  // Another zero point is another tensor.
  EXPECT_THAT(kernels("quantize(dequantize(u8[90,51], 2, u8[]{9}), 2, u8[]{8})"),
              ElementsAre("vector chain"));
}

}  // namespace
}  // namespace grapnel::testing
