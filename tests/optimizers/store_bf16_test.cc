#include "absl/strings/str_format.h"
#include "runtime/verification/compare.h"
#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

using StoreBf16 = PerInstructionSet;
INSTANTIATE_TEST_SUITE_P(Each, StoreBf16, ::testing::ValuesIn(PerInstructionSet::All()));

struct InBf16 {
  int64_t stored;  // How many results are.
  Tensor y;
};

InBf16 RunInBf16(const std::string& text, bool stores) {
  SessionOptions options{.threads = 2, .winograd = false, .precision = Precision::kBf16};
  options.priced_as = options.device();
  options.priced_as->preferred_kernel = KernelId::kDirect;
  Graph graph = Parse(text);
  PipelineOptions pipeline{
      .target = Target::kCpu, .device = *options.priced_as, .is_about_to_run = true};
  if (!stores) pipeline.disabled.emplace("store_bf16");
  EXPECT_TRUE(RunPipeline(graph, pipeline).ok());
  EXPECT_THAT(KernelsOf(graph, options), ::testing::Each("direct bf16")) << text;
  const auto is_narrow = [](const Node* node) { return node->output()->dtype() == DType::kBf16; };
  return {std::ranges::count_if(graph.NodesOf<op::Composite>(), is_narrow),
          TryRun(graph, RandomFeeds(graph), options).value().at("y")};
}

TEST_P(StoreBf16, ChangesNoNumberWhereOnlyImagesAreRead) {
  int64_t stored = 0;
  for (int seed = 0; seed < 24; ++seed) {
    Draw draw(seed);
    // 1600 inputs are summed in parts.
    const int64_t groups = draw.Pick({1, 1, 3}), inputs = seed % 6 == 0 ? 1600 : draw.Pick({3, 8}),
                  middle = groups * draw.Pick({2, 7, 18, 72}), size = draw.Pick({1, 3});
    const std::string text = absl::StrFormat(
        "h = %s(add(conv(f32[1,9,%d,%d], #f32[1,1,%d,%d]), #f32[%d]));"
        "y = conv{padding=%s strides=%d,1}(h, #f32[%d,%d,%d,12]); y",
        draw.Pick({"relu", "gelu", "tanh"}), draw.Between(3, 9), inputs, inputs, middle, middle,
        draw.Pick({"same", "valid"}), draw.Between(1, 2), size, size, middle / groups);
    const InBf16 narrow = RunInBf16(text, /*stores=*/true);
    EXPECT_EQ(narrow.y.ToReals(), RunInBf16(text, /*stores=*/false).y.ToReals()) << text;
    stored += narrow.stored;
  }
  EXPECT_GE(stored, 12);
}

std::string ResidualStream(int blocks, int hidden) {
  std::string text = "s0 = matmul(f32[30,20], #f32[20,40]);";
  for (int i = 0; i < blocks; ++i)
    absl::StrAppendFormat(
        &text,
        "s%2$d = add(matmul(relu(matmul(s%1$d, #f32[40,%3$d])), mul(#f32[%3$d,40], 0.01)), s%1$d);",
        i, i + 1, hidden);
  return absl::StrCat(text, "y = matmul(s", blocks, ", #f32[40,4]); y");
}

TEST_P(StoreBf16, RoundsAResidualStreamOnlyAFewTimes) {
  for (const auto& [blocks, hidden, roundings] : {std::tuple{2, 1600, 3}, {12, 24, 7}}) {
    const std::string text = ResidualStream(blocks, hidden);
    const InBf16 narrow = RunInBf16(text, /*stores=*/true);
    EXPECT_EQ(narrow.stored, blocks + roundings);
    EXPECT_LT(Compare(narrow.y, RunInBf16(text, /*stores=*/false).y).error, 5e-2);
  }
}

TEST_P(StoreBf16, LeavesWhatOthersRead) {
  EXPECT_EQ(RunInBf16("h = matmul(f32[30,20], #f32[20,40]); y = matmul(h, #f32[40,4]); y; h", true)
                .stored,
            0);
}

}  // namespace
}  // namespace grapnel::testing
