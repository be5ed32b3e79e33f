#include <cmath>

#include "absl/strings/str_format.h"
#include "tests/kernels/drawn_conv.h"
#include "tests/kernels/one_kernel.h"

// Convolutions of every rank and grouping, on the kernels that read their windows in place.

namespace grapnel::testing {
namespace {

using AnyWindow = PerInstructionSet;
INSTANTIATE_TEST_SUITE_P(Targets, AnyWindow, ::testing::ValuesIn(PerInstructionSet::All()));

void ExpectTheReference(const OneKernel& kernel, const TensorMap& feeds, const std::string& text) {
  const std::vector<double> got = kernel.Run(feeds), wanted = kernel.Reference(feeds);
  double largest = 0, error = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    ASSERT_EQ(std::isnan(got[i]), std::isnan(wanted[i])) << text << " at " << i;
    if (std::isnan(got[i])) continue;
    largest = std::max(largest, std::abs(wanted[i]));
    error = std::max(error, std::abs(got[i] - wanted[i]));
  }
  EXPECT_LE(error, 2e-5 * largest) << text;
}

// A NaN must reach only its own group, and only the windows that hold it.
void ExpectTheReference(const std::string& text, KernelId id, Draw& draw) {
  const OneKernel kernel(text, id, static_cast<int>(draw.Between(1, 4)));
  ExpectTheReference(kernel, kernel.feeds(), text);
  TensorMap feeds = kernel.feeds();
  std::vector<double> x = feeds.at("x").ToReals();
  x[draw.Between(0, std::ssize(x) - 1)] = NAN;
  feeds.at("x") = Tensor::FromReals(DType::kF32, feeds.at("x").dims(), x);
  ExpectTheReference(kernel, feeds, text);
}

TEST_P(AnyWindow, OfAnyRankAndGroupingMatchesTheReference) {
  for (int seed = 0; seed < 120; ++seed) {
    Draw draw(seed);
    const DrawnConv conv = DrawnConv::Any(draw);
    const int64_t outputs = conv.output.back();
    // The sliding loop would take a constant depthwise filter.
    const bool is_fed =
        draw.Chance(25) || (conv.filter.end()[-2] == 1 && conv.image.back() == outputs);
    ExpectTheReference(
        absl::StrFormat("x = f32[%s]; conv{%s bias side bias_last=%v activation=%s}(x, %sf32[%s], "
                        "#f32[%d], neg(f32[%s]))",
                        List(conv.image), conv.window, draw.Chance(50),
                        draw.Pick({"none", "relu", "gelu"}), is_fed ? "" : "#", List(conv.filter),
                        outputs, List(conv.output)),
        KernelId::kDirect, draw);
  }
}

// Whole numbers this small are exact in bf16.
TEST_P(AnyWindow, InBf16RoundsOnlyTheOperands) {
  for (int seed = 0; seed < 40; ++seed) {
    Draw draw(seed);
    const DrawnConv conv = DrawnConv::Any(draw);
    const std::string text = absl::StrFormat("y = conv{%s}(round(mul(f32[%s], 4)), #f32[%s]); y",
                                             conv.window, List(conv.image), List(conv.filter));
    Graph graph = Parse(text);
    std::vector<double> weights(Product(conv.filter));
    for (double& weight : weights) weight = static_cast<double>(draw.Between(-9, 9));
    graph.SetInput(
        graph.Find("y"), 1,
        graph.AddConstant("whole", Tensor::FromReals(DType::kF32, conv.filter, weights)));
    const TensorMap feeds = RandomFeeds(graph);
    EXPECT_EQ(TryRun(graph, feeds, {.threads = 2, .winograd = false, .precision = Precision::kBf16})
                  ->at("y")
                  .ToReals(),
              TryRun(graph, feeds, {BackendKind::kReference})->at("y").ToReals())
        << text;
  }
}

// Whole lines of taps are left out of a block, in some parts of a deep sum or in all.
TEST_P(AnyWindow, SkipsTapsThatOnlyMeetPadding) {
  Draw draw(0);
  for (const char* text :
       {"x = f32[1,9,40,300]; conv{padding=same dilations=7,1 bias side}(x, #f32[3,3,300,20], "
        "#f32[20], neg(f32[1,9,40,20]))",
        "x = f32[1,5,5,8]; conv{padding=same dilations=6,6}(x, #f32[3,3,8,20])",
        "x = f32[2,2,9,12,40]; conv{padding=same strides=1,1,1 dilations=1,1,1}(x, "
        "#f32[3,3,3,40,9])",
        "x = f32[1,2,70,4]; conv{padding=explicit pads=9,9,0,0}(x, #f32[2,1,4,5])"})
    ExpectTheReference(text, KernelId::kDirect, draw);
}

TEST_P(AnyWindow, APointwiseInputGradientIsAProduct) {
  Draw draw(0);
  for (const char* filter : {"f32[1,1,70,19]", "#f32[1,1,70,19]"}) {
    ExpectTheReference(absl::StrCat("x = f32[2,5,9,19]; conv_backprop_input{side}(<2,5,9,70>, ",
                                    filter, ", x, neg(f32[2,5,9,70]))"),
                       KernelId::kDirect, draw);
  }
}

TEST_P(AnyWindow, DepthwiseAddsItsSideInput) {
  for (int seed = 0; seed < 10; ++seed) {
    Draw draw(seed);
    ExpectTheReference(
        absl::StrFormat("x = f32[%1$s]; conv{padding=same bias side side_scale bias_last=%2$v "
                        "activation=relu}(x, #f32[3,5,1,21], #f32[21], neg(f32[%1$s]), 0.5)",
                        List({2, draw.Between(1, 9), draw.Between(3, 20), 21}), draw.Chance(50)),
        KernelId::kDepthwise, draw);
  }
}

TEST_P(AnyWindow, WinogradTakesDilationsSequencesAndVideos) {
  Draw draw(0);
  for (const char* text :
       {"x = f32[2,13,11,9]; conv{padding=same dilations=2,3 side}(x, #f32[3,3,9,20], "
        "neg(f32[2,13,11,20]))",
        "x = f32[1,5,17,9]; conv{padding=same dilations=7,4}(x, #f32[3,3,9,20])",
        "x = f32[1,9,8,9]; conv_backprop_input{padding=valid dilations=2,2}(<1,13,12,5>, "
        "#f32[3,3,5,9], x)",
        "x = f32[2,45,9]; conv{padding=same strides=1 dilations=3}(x, #f32[3,9,20])",
        "x = f32[2,3,9,7,9]; conv{padding=same strides=2,1,1 dilations=1,1,1}(x, #f32[1,3,3,9,20])",
        "x = f32[2,6,3,5,9]; conv{padding=same strides=1,1,1 dilations=1,1,1}(x, #f32[3,1,1,9,20])",
        "x = f32[2,4,9,7,16]; conv{padding=same strides=1,1,1 dilations=1,1,1}(x, "
        "#f32[3,3,3,16,20])",
        "x = f32[1,7,6,6,32]; conv{padding=valid strides=2,1,1 dilations=2,1,1}(x, "
        "#f32[2,3,3,32,9])"})
    ExpectTheReference(text, KernelId::kWinograd, draw);
}

}  // namespace
}  // namespace grapnel::testing
