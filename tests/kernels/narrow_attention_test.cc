// Attention in bf16, on bytes, and on a cache in f16.

#include <cmath>

#include "absl/strings/str_format.h"
#include "runtime/verification/compare.h"
#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

using NarrowAttention = PerInstructionSet;
INSTANTIATE_TEST_SUITE_P(Each, NarrowAttention, ::testing::ValuesIn(PerInstructionSet::All()));

struct HeadSizes {
  int64_t heads, queries, keys, depth, value_depth;

  static HeadSizes Any(Draw& draw) {
    return {draw.Between(1, 3), draw.Pick({1, 2, 7, 50, 101}), draw.Pick({3, 33, 70, 300}),
            draw.Pick({5, 16, 33}), draw.Pick({6, 17, 64})};
  }
  std::string Inputs(std::string_view query_type, std::string_view type) const {
    return absl::StrFormat(
        "q = %1$s[1,%4$d,%3$d,%6$d]; k = %2$s[1,%5$d,%3$d,%6$d]; v = %2$s[1,%5$d,%3$d,%7$d];"
        "mask = f32[%4$d,%5$d];",
        query_type, type, heads, queries, keys, depth, value_depth);
  }
};

std::string FloatAttention(const HeadSizes& sizes, std::string_view cache) {
  return sizes.Inputs("f32", cache) +
         "s = matmul(transpose(q, <0,2,1,3>), transpose(cast{to=f32}(k), <0,2,3,1>));"
         "y = matmul(softmax(add(mul(s, 0.25), mask)), transpose(cast{to=f32}(v), <0,2,1,3>)); y";
}

TEST_P(NarrowAttention, Bf16StaysNearFloats) {
  Draw draw(1);
  for (int i = 0; i < 20; ++i) {
    HeadSizes sizes = HeadSizes::Any(draw);
    sizes.queries += 2;  // Decoding stays in floats.
    const Graph graph = Optimize(FloatAttention(sizes, "f32"), Target::kCpu, VectorDevice()).graph;
    const SessionOptions options{.threads = 1 + i % 3, .precision = Precision::kBf16};
    ASSERT_THAT(KernelsOf(graph, options), ElementsAre("attention bf16"));
    TensorMap feeds = RandomFeeds(graph);
    // A causal mask lets blocks of queries stop at an odd key.
    for (int64_t at = 0; at < sizes.queries * sizes.keys; ++at)
      feeds.at("mask").mutable_data<float>()[at] =
          at % sizes.keys > at / sizes.keys ? -INFINITY : 0;
    const double error = Compare(TryRun(graph, feeds, options)->at("y"),
                                 TryRun(graph, feeds, {BackendKind::kReference})->at("y"))
                             .error;
    EXPECT_LT(error, 3e-2) << i;
    EXPECT_GT(error, 1e-4) << i;
    feeds.at("v").mutable_data<float>()[feeds.at("v").elements() - 1] = NAN;
    const int64_t last_of_first_query =
        ((sizes.heads - 1) * sizes.queries + 1) * sizes.value_depth - 1;
    EXPECT_TRUE(std::isnan(TryRun(graph, feeds, options)->at("y").ToReals()[last_of_first_query]));
  }
}

TEST_P(NarrowAttention, ReadsHalvesWhereTheyLie) {
  Draw draw(2);
  for (int i = 0; i < 20; ++i) {
    const Optimized result =
        Optimize(FloatAttention(HeadSizes::Any(draw), "f16"), Target::kCpu, VectorDevice());
    EXPECT_THAT(KernelsOf(result.graph, {}), ElementsAre("attention")) << result.expression;
  }
}

std::string Rounded(const std::string& x, double scale, std::string_view zero) {
  return absl::StrFormat("dequantize(quantize(%1$s, %2$.10f, %3$s), %2$.10f, %3$s)", x, scale,
                         zero);
}

// Scales are powers of two, so only the softmax is inexact.
std::string ByteAttentionText(Draw& draw, bool quantizes) {
  const char* type = draw.Pick({"u8", "i8"});
  const auto factor = [&](std::string_view name, std::string_view axes, bool may_rescale) {
    const std::string x =
        absl::StrFormat("dequantize(transpose(%s, <%s>), 0.015625, %s[]{%d})", name, axes, type,
                        draw.Between(0, 20) + (type[0] == 'u' ? 118 : -10));
    return may_rescale && draw.Chance(50) ? Rounded("mul(" + x + ", 0.75)", 0.015625, "u8[]{120}")
                                          : x;
  };
  std::string scores = Rounded(absl::StrCat("matmul(", factor("q", "0,2,1,3", true), ", ",
                                            factor("k", "0,2,3,1", true), ")"),
                               0.125, "i8[]{3}");
  if (draw.Chance(50)) scores = absl::StrCat(draw.Pick({"mul(", "div("}), scores, ", 0.5)");
  if (draw.Chance(50)) scores = Rounded("add(mask, " + scores + ")", 0.25, "u8[]{128}");
  std::string y = absl::StrCat("matmul(", Rounded("softmax(" + scores + ")", 1.0 / 256, "u8[]{0}"),
                               ", ", factor("v", "0,2,1,3", false), ")");
  if (quantizes) y = absl::StrCat("quantize(", y, ", 0.015625, ", type, "[]{60})");
  return absl::StrCat(HeadSizes::Any(draw).Inputs(type, type), "y = transpose(", y,
                      ", <0,2,1,3>); y");
}

TEST_P(NarrowAttention, BytesAreRoundedWhereTheFileRoundsThem) {
  Draw draw(3);
  for (int i = 0; i < 40; ++i) {
    const std::string text = ByteAttentionText(draw, /*quantizes=*/i % 2 == 0);
    const Graph original = Parse(text);
    Graph graph = original.Clone();
    ASSERT_TRUE(RunPipeline(graph, {Target::kCpu, VectorDevice()}).ok());
    const TensorMap feeds = RandomFeeds(original);
    const auto with_bf16 = [&](bool multiplies_bf16) {
      SessionOptions options{.threads = 1 + i % 3};
      options.priced_as = options.device();
      options.priced_as->multiplies_bf16 = multiplies_bf16;
      EXPECT_THAT(KernelsOf(graph, options), ElementsAre("byte attention")) << text;
      return TryRun(graph, feeds, options).value().at("y").ToReals();
    };
    const std::vector<double>
        actual = with_bf16(false),
        expected = TryRun(original, feeds, {BackendKind::kReference})->at("y").ToReals();
    EXPECT_EQ(with_bf16(true), actual) << text;
    // A weight that lies on a tie may round either way, which moves one row.
    int64_t differing = 0;
    for (size_t at = 0; at < actual.size(); ++at) differing += actual[at] != expected[at];
    EXPECT_LE(differing, std::ssize(actual) / 50) << text;
  }
}

}  // namespace
}  // namespace grapnel::testing
