#include "absl/strings/str_format.h"
#include "runtime/verification/compare.h"
#include "tests/support/random_graphs.h"

namespace grapnel::testing {
namespace {

using Phased = PerInstructionSet;
INSTANTIATE_TEST_SUITE_P(Targets, Phased, ::testing::ValuesIn(PerInstructionSet::All()));

// Filters may be narrower than their stride, and the last inputs may meet no window.
std::string RandomTransposed(Draw& draw) {
  const int64_t groups = draw.Pick({1, 1, 2, 20}), inputs = groups * draw.Pick({1, 3, 24}),
                outputs = groups * draw.Pick({1, 4, 17});
  Ints image = {draw.Between(1, 2)}, dy = image, filter, strides, dilations, pads;
  for (int axis = 0, rank = draw.Pick({1, 2, 2, 3}); axis < rank; ++axis) {
    const int64_t size = draw.Pick({1, 2, 3, 4}), stride = draw.Pick({1, 2, 2, 3}),
                  dilation = stride == 1 ? draw.Between(1, 2) : 1, span = (size - 1) * dilation + 1,
                  before = draw.Between(0, span - 1), after = draw.Between(0, span - 1),
                  extent = std::max(span, stride) + draw.Between(0, rank == 3 ? 3 : 9);
    image.push_back(extent), dy.push_back((extent + before + after - span) / stride + 1);
    filter.push_back(size), strides.push_back(stride), dilations.push_back(dilation);
    pads.insert(pads.end(), {before, after});
  }
  image.push_back(inputs), dy.push_back(outputs);
  filter.insert(filter.end(), {inputs / groups, outputs});
  const bool is_fused = draw.Chance(50);
  return absl::StrFormat(
      "conv_backprop_input{padding=explicit strides=%s dilations=%s pads=%s %s}"
      "(<%s>, %sf32[%s], f32[%s]%s)",
      List(strides), List(dilations), List(pads), is_fused ? "bias side activation=swish" : "",
      List(image), draw.Pick({"#", ""}), List(filter), List(dy),
      is_fused ? absl::StrFormat(", #f32[%d], neg(f32[%s])", inputs, List(image)) : "");
}

TEST_P(Phased, MatchesTheReference) {
  int phased = 0;
  for (int seed = 0; seed < 60; ++seed) {
    Draw draw(seed);
    const std::string text = RandomTransposed(draw);
    const Graph graph = Parse(text);
    const int threads = 1 + seed % 4;
    phased += KernelsOf(graph, {.threads = threads}).back() == "phased";
    EXPECT_TRUE(SameResults(graph, graph, 2e-5, threads)) << text;
  }
  EXPECT_GT(phased, 45);
}

TEST_P(Phased, ADepthwiseGradientWithoutStridesSlidesAlongItsLines) {
  for (int seed = 0; seed < 20; ++seed) {
    Draw draw(seed);
    const int64_t channels = draw.Pick({2, 16, 37}), rows = draw.Pick({1, 3, 5}),
                  columns = draw.Pick({3, 5, 7});
    const Ints pads = {draw.Between(0, rows - 1), draw.Between(0, rows - 1),
                       draw.Between(0, columns - 1), draw.Between(0, columns - 1)},
               image = {2, rows + draw.Between(0, 6), columns + draw.Between(0, 19), channels};
    const std::string text = absl::StrFormat(
        "conv_backprop_input{padding=explicit pads=%s}(<%s>, %sf32[%d,%d,1,%d], f32[%s])",
        List(pads), List(image), draw.Pick({"#", ""}), rows, columns, channels,
        List({2, image[1] + pads[0] + pads[1] - rows + 1,
              image[2] + pads[2] + pads[3] - columns + 1, channels}));
    const Graph graph = Parse(text);
    EXPECT_EQ(KernelsOf(graph, {.threads = 2}).back(), "depthwise") << text;
    EXPECT_TRUE(SameResults(graph, graph, 2e-5, 1 + seed % 3)) << text;
  }
}

TEST_P(Phased, SumsADeepProductInPartsAndInBf16) {
  const Graph graph = Parse(
      "y = conv_backprop_input{padding=same strides=2,2}(<1,6,6,70>, #f32[3,3,70,401], "
      "f32[1,3,3,401]); y");
  const TensorMap feeds = RandomFeeds(graph);
  const Tensor expected = TryRun(graph, feeds, {BackendKind::kReference}).value().at("y");
  for (const auto& [precision, tolerance] :
       {std::pair{Precision::kFp32, 2e-5}, {Precision::kBf16, 3e-2}}) {
    const SessionOptions options{.threads = 2, .precision = precision};
    EXPECT_EQ(KernelsOf(graph, options).back(), "phased");
    EXPECT_LT(Compare(TryRun(graph, feeds, options).value().at("y"), expected).error, tolerance);
  }
}

}  // namespace
}  // namespace grapnel::testing
