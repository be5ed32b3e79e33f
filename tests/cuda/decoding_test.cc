#include "absl/strings/str_format.h"
#include "tests/cuda/attention_cases.h"
#include "tests/cuda/on_gpu.h"

// Our kernels for a few rows and a few queries.

namespace grapnel::testing {
namespace {

class Decoding : public OnGpu {};
INSTANTIATE_TEST_SUITE_P(Gpu, Decoding, Cards(), [](const auto& info) { return info.param; });

TEST_P(Decoding, AFewRowsTakeAnyEpilogueInOneLaunch) {
  for (const int rows : {1, 3, 8}) {
    for (const int depth : {8, 264, 1544}) {
      const std::string text = absl::StrFormat(
          "x = mul(f32[1,%1$d,%2$d], 0.1); matmul(x, #f32[%2$d,13]);"
          "matmul{transpose_b bias activation=gelu}(x, f32[5,%2$d], #f32[5]);"
          "matmul{bias side scale}(x, #f32[%2$d,16], #f32[16], f32[1,%1$d,16], #f32[16])",
          rows, depth);
      Check(text);
      Check(Parse(text), text, 1e-2, Precision::kFp16);
    }
  }
  if (!emulated_) return;
  EXPECT_THAT(algorithms_, ElementsAre("own kernel for few rows"));
}

TEST_P(Decoding, AFewQueriesNeedNoLibraryAndNoSteps) {
  for (const auto& [queries, keys, group] : {std::tuple(1, 1, 1), {1, 77, 3}, {2, 600, 1}}) {
    for (const char* scores : {"s", "add(s, mask)", "select(flags, f32[]{-2}, s)",
                               "add(select(flags, s, f32[]{-inf}), mask)"}) {
      const Graph graph = AttentionOf(queries, keys, group, scores);
      if (graph.NodesOf<op::Composite>().empty()) continue;  // One key may not be worth fusing.
      Check(graph, scores);
      Check(graph, scores, 5e-3, Precision::kFp16);
      if (!emulated_ || keys == 1) continue;
      const auto session = Session::Over(graph, {.backend = BackendKind::kCuda, .gpu = gpu_});
      emulated_->launches = 0;
      ASSERT_TRUE((*session)->Run(RandomFeeds(graph)).ok());
      EXPECT_EQ(emulated_->launches, 1) << scores;
    }
  }
}

}  // namespace
}  // namespace grapnel::testing
