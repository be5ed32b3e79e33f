#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "plan/convolution/filter_gradient.h"
#include "runtime/verification/compare.h"
#include "tests/support/harness.h"
#include "tests/support/text_graph.h"

namespace grapnel::testing {
namespace {

class TrainingKernels : public PerInstructionSet {};
INSTANTIATE_TEST_SUITE_P(Each, TrainingKernels, ::testing::ValuesIn(PerInstructionSet::All()));

// The error of a graph of one node on this kernel, whatever the prices would have chosen.
double ErrorOn(KernelId kernel, const Graph& graph, int threads) {
  SessionOptions options{.threads = threads};
  options.priced_as = options.device();
  options.priced_as->preferred_kernel = kernel;
  EXPECT_THAT(KernelsOf(graph, options), ElementsAre(KernelChoice{kernel}.Name()));
  const TensorMap feeds = RandomFeeds(graph);
  return Compare(TryRun(graph, feeds, options)->begin()->second,
                 TryRun(graph, feeds, {BackendKind::kReference})->begin()->second)
      .error;
}

TEST_P(TrainingKernels, FilterGradientsMatchTheReference) {
  Draw draw(3);
  for (int i = 0; i < 40; ++i) {
    const bool is_winograd = i % 2 == 0;
    const int64_t size = is_winograd ? 3 : draw.Pick({1, 1, 2, 3}),
                  stride = is_winograd ? 1 : draw.Between(1, 2), batch = draw.Between(1, 3),
                  height = draw.Between(3, i % 8 < 2 ? 40 : 9),
                  width = draw.Between(3, i % 8 < 2 ? 40 : 9),
                  inputs = draw.Pick({1, 5, 7, 16, i % 8 < 2 ? 13 : 53}),
                  outputs = draw.Pick({1, 9, 17, i % 8 < 2 ? 16 : 70});
    const std::string text = absl::StrFormat(
        "conv_backprop_filter{padding=same strides=%1$d,%1$d}(f32[%2$d,%3$d,%4$d,%5$d], "
        "<%6$d,%6$d,%5$d,%7$d>, f32[%2$d,%8$d,%9$d,%7$d])",
        stride, batch, height, width, inputs, size, outputs, CeilDiv(height, stride),
        CeilDiv(width, stride));
    const KernelId kernel = is_winograd ? KernelId::kWinogradGradient : KernelId::kDirectGradient;
    EXPECT_LT(ErrorOn(kernel, Parse(text), static_cast<int>(draw.Between(1, 3))), 2e-5) << text;
  }
}

// Some lines are longer than a chunk, some inputs wider than a block, and some taps only meet
// padding.
TEST_P(TrainingKernels, FilterGradientsOfAnyRankAndDepthwiseOnesMatchTheReference) {
  Draw draw(4);
  for (int i = 0; i < 60; ++i) {
    const bool is_depthwise = i % 3 == 0;
    const int64_t rank = draw.Between(1, 3), batch = draw.Between(1, 2),
                  inputs = draw.Pick({2, 3, 12, rank == 1 ? 140 : 17}),
                  outputs = is_depthwise ? inputs : draw.Pick({5, 32, rank == 3 ? 9 : 70});
    Ints image = {batch}, gradient = {batch}, filter, strides, dilations, pads;
    for (int64_t axis = 0; axis < rank; ++axis) {
      filter.push_back(draw.Pick({1, 2, 3, rank == 3 ? 3 : 7}));
      strides.push_back(draw.Pick({1, 1, 2, 4}));
      dilations.push_back(draw.Pick({1, 1, 3}));
      const int64_t span = (filter.back() - 1) * dilations.back() + 1,
                    before = draw.Between(0, span),
                    size = draw.Between(1, rank == 1   ? 900
                                           : rank == 2 ? 30
                                                       : 6),
                    after = std::max(draw.Between(0, 2), span - before - size);
      pads.insert(pads.end(), {before, after});
      image.push_back(size);
      gradient.push_back((size + before + after - span) / strides.back() + 1);
    }
    image.push_back(inputs), gradient.push_back(outputs);
    filter.insert(filter.end(), {is_depthwise ? 1 : inputs, outputs});
    const auto listed = [](const Ints& values) { return absl::StrJoin(values, ","); };
    const std::string text = absl::StrFormat(
        "g = conv_backprop_filter{bias_grad padding=explicit pads=%s strides=%s "
        "dilations=%s}(f32[%s], <%s>, f32[%s]); g; g:1",
        listed(pads), listed(strides), listed(dilations), listed(image), listed(filter),
        listed(gradient));
    const Graph graph = Parse(text);
    EXPECT_THAT(KernelsOf(graph, {}), ElementsAre(HasSubstr(" gradient"))) << text;
    const TensorMap feeds = RandomFeeds(graph),
                    expected = *TryRun(graph, feeds, {BackendKind::kReference}),
                    alone = *TryRun(graph, feeds, {.threads = 1}),
                    shared = *TryRun(graph, feeds, {.threads = 3});
    for (const auto& [name, tensor] : expected)
      EXPECT_LT(Compare(shared.at(name), tensor).error, 2e-5) << text;
    EXPECT_EQ(alone.begin()->second.bytes().view, shared.begin()->second.bytes().view) << text;
  }
}

TEST(FilterGradient, OfANarrowLayerHasPiecesForManyCores) {
  const Graph graph =
      Parse("conv_backprop_filter(f32[8,112,112,16], <1,1,16,24>, f32[8,112,112,24])");
  const Node& node = *graph.NodesOf<op::ConvBackpropFilter>()[0];
  const FilterGradientPlan plan =
      FilterGradientPlan::Of(node.op(), OperandFacts(node), node.output_types(), false).value();
  EXPECT_GE(plan.input_blocks() * plan.output_blocks() * plan.stretches(), 64);
}

TEST_P(TrainingKernels, AMatmulPacksFedWeightsOnEachRun) {
  Draw draw(9);
  for (int i = 0; i < 24; ++i) {
    const bool transposes_a = i % 2 == 1, transposes_b = i / 2 % 2 == 1;
    const int64_t rows = draw.Pick({301, 450}), depth = i < 4 ? 790 : draw.Pick({1, 6, 37}),
                  columns = draw.Pick({150, 197});
    const auto matrix = [](int64_t height, int64_t width, bool is_transposed) {
      return absl::StrFormat("f32[%d,%d]", is_transposed ? width : height,
                             is_transposed ? height : width);
    };
    const std::string text =
        absl::StrFormat("matmul{transpose_a=%v transpose_b=%v%s}(%s, %s%s)", transposes_a,
                        transposes_b, i % 3 == 0 ? " bias" : "", matrix(rows, depth, transposes_a),
                        matrix(depth, columns, transposes_b),
                        i % 3 == 0 ? absl::StrCat(", f32[", columns, "]") : "");
    const Graph graph = Parse(text);
    EXPECT_LT(ErrorOn(KernelId::kDirect, graph, 1 + i % 3), 2e-5) << text;
  }
  EXPECT_THAT(KernelsOf(Parse("matmul(f32[1,900], f32[900,900])"), {}), ElementsAre("onednn"));
}

// The offset puts each channel's mean a hundred deviations from zero.
TEST_P(TrainingKernels, AConvolutionTakesMomentsAsItWrites) {
  Draw draw(5);
  for (int i = 0; i < 20; ++i) {
    const std::string text = absl::StrFormat(
        "c = conv{moments padding=same strides=%1$d,%1$d}(add(f32[%2$d,%3$d,5,%4$d], %7$d), "
        "%8$sf32[%5$d,%5$d,%4$d,%6$d]); c; c:1; c:2",
        draw.Between(1, 2), draw.Between(1, 3), draw.Pick({1, 40}), draw.Pick({3, 20}),
        i % 3 == 0 ? 3 : 1, draw.Pick({1, 17, 70}), i % 2 * 100, draw.Pick({"", "#"}));
    const Graph graph = Parse(text);
    EXPECT_THAT(KernelsOf(graph, {}), ::testing::Contains("direct")) << text;
    EXPECT_TRUE(SameResults(graph, graph, 1e-4, 1 + i % 4)) << text;
  }
}

TEST_P(TrainingKernels, SoDoesADepthwiseOne) {
  Draw draw(6);
  for (int i = 0; i < 12; ++i) {
    const std::string text = absl::StrFormat(
        "c = conv{moments padding=same strides=%1$d,%1$d}(add(f32[%2$d,%3$d,30,%4$d], %6$d), "
        "f32[%5$d,%5$d,1,%4$d]); c; c:1; c:2",
        draw.Between(1, 2), draw.Between(1, 3), draw.Pick({1, 21}), draw.Pick({3, 37}),
        draw.Pick({3, 5}), i % 2 * 100);
    const Graph graph = Parse(text);
    EXPECT_THAT(KernelsOf(graph, {}), ::testing::Contains("depthwise")) << text;
    EXPECT_TRUE(SameResults(graph, graph, 1e-4, 1 + i % 4)) << text;
  }
}

TEST(Moments, StandForBatchNormsOwnStatistics) {
  for (const char* norm : {"batch_norm{training}", "batch_norm{training average_factor=0.1}"}) {
    const std::string text =
        absl::StrCat("c = conv(f32[4,20,20,8], f32[1,1,8,64]); v = +f32[64]; n = ", norm,
                     "(c, v, #f32[64], #f32[64], v); relu(n); n:1; n:2; n:3; n:4; c");
    Graph graph = Parse(text);
    ASSERT_TRUE(
        RunPipeline(graph,
                    {.target = Target::kCpu, .device = VectorDevice(), .is_about_to_run = true})
            .ok());
    EXPECT_THAT(Expression(graph), HasSubstr("batch_norm+relu(conv+moments("));
    EXPECT_TRUE(SameResults(graph, Parse(text)));
    ASSERT_TRUE(RunPipeline(graph, {Target::kCuda, TestDevice()}).ok());
    EXPECT_THAT(Expression(graph), Not(HasSubstr("moments")));
    EXPECT_TRUE(SameResults(graph, Parse(text)));
  }
}

TEST_P(TrainingKernels, SinglePassesMatchTheReference) {
  for (const int n : {3, 7, 16, 333}) {
    for (const char* form :
         {"g = norm_grad(f32[70,N], add(f32[70,N], 3), f32[N]); g; g:2",
          "g = norm_grad{centers=false}(f32[3,5,N], f32[3,5,N], f32[N]); g:1",
          "update(f32[60,N], f32[60,N], 0.1)",
          "u = update{rule=momentum}(f32[N], f32[N], 0.1, f32[N]); u; u:1",
          "u = update{rule=adam}(f32[N], f32[N], 0.1, f32[N], square(f32[N]), 3); u; u:1; u:2",
          "scatter_nd{combiner=add}(neg(f32[4,N]), i64[3,1]{3,-1,0}, f32[3,N])",
          "random{seed=5}(<90,N>)", "transpose(f32[N,70], <1,0>)",
          "transpose(f32[2,N,3,41], <2,3,0,1>)", "transpose(u8[2,N,20,30], <0,2,3,1>)"}) {
      const Graph graph = Parse(absl::StrReplaceAll(form, {{"N", absl::StrCat(n)}}));
      EXPECT_THAT(KernelsOf(graph, {}), Not(::testing::Contains("reference")));
      EXPECT_TRUE(SameResults(graph, graph)) << form << " at " << n;
    }
  }
}

}  // namespace
}  // namespace grapnel::testing
