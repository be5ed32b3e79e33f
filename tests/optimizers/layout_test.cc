#include <numeric>

#include "absl/strings/str_format.h"
#include "tests/support/random_graphs.h"

namespace grapnel::testing {
namespace {

size_t TransposesLeft(const std::string& text) {
  return Optimize(text, Target::kCpu, VectorDevice()).graph.NodesOf<op::Transpose>().size();
}

TEST(Transposes, CancelThroughReshapes) {
  EXPECT_EQ(
      TransposesLeft("transpose(reshape(transpose(f32[2,7,5,6], <0,3,1,2>), <2,6,35>), <0,2,1>)"),
      0);
  EXPECT_EQ(TransposesLeft("transpose(f32[4,1,5], <1,0,2>)"), 0);
  EXPECT_EQ(
      TransposesLeft("transpose(reshape(transpose(f32[2,7,6], <0,2,1>), <2,2,3,7>), <0,1,3,2>)"),
      1);
  // The reshape cuts across both axes.
  EXPECT_EQ(TransposesLeft("transpose(reshape(transpose(f32[2,3], <1,0>), <2,3>), <1,0>)"), 2);
}

// Optimize() compares the results.
TEST(Transposes, RandomChainsKeepEveryElementInItsPlace) {
  int joined = 0;
  for (int seed = 0; seed < 150; ++seed) {
    Draw draw(seed);
    std::string text = "f32[72]";
    for (int step = 0; step < 3; ++step) {
      Ints sizes(draw.Between(2, 4), 1), order(sizes.size());
      for (const int factor : {2, 2, 2, 3, 3})
        sizes[draw.Between(0, std::ssize(sizes) - 1)] *= factor;
      std::iota(order.begin(), order.end(), 0);
      for (int64_t i = 1; i < std::ssize(order); ++i)
        std::swap(order[i], order[draw.Between(0, i)]);
      text = absl::StrFormat("transpose(reshape(%s, <%s>), <%s>)", text, List(sizes), List(order));
    }
    joined += TransposesLeft(text) <= 1;
  }
  EXPECT_GE(joined, 75);
}

TEST(Transposes, MovePastTheSplitOfQueriesKeysAndValues) {
  for (const char* parts :
       {"queries = gather(heads, i32[]{0}, i32[]{0}); keys = gather(heads, i32[]{1}, i32[]{0});"
        "values = gather(heads, i32[]{2}, i32[]{0});",
        "parts = split{count=3}(i32[]{0}, heads); queries = squeeze{axes=0}(parts);"
        "keys = squeeze{axes=0}(parts:1); values = squeeze{axes=0}(parts:2);"}) {
    EXPECT_EQ(
        TransposesLeft(absl::StrCat(
            "heads = transpose(f32[2,50,3,4,16], <2,0,3,1,4>);", parts,
            "flipped = transpose(keys, <0,1,3,2>); weights = softmax(matmul(queries, flipped));"
            "mixed = matmul(weights, values); transpose(mixed, <0,2,1,3>)")),
        0);
  }
}

// With one query, the transposes of the queries and of the result move nothing.
TEST(Transposes, AreLeftForAttentionToTake) {
  EXPECT_THAT(Optimize("q = f32[2,1,3,64]; k = f32[2,77,3,64]; v = f32[2,77,3,64];"
                       "s = matmul(transpose(q, <0,2,1,3>), transpose(k, <0,2,3,1>));"
                       "transpose(matmul(softmax(s), transpose(v, <0,2,1,3>)), <0,2,1,3>)",
                       Target::kCpu, VectorDevice())
                  .expression,
              ::testing::StartsWith("attention(q, k, v,"));
}

TEST(ReshapedProducts, TakeTheNormAndTheActivationBehindAReshape) {
  const std::string rows = "x = f32[2,9,6]; rows = reshape(add(matmul(x, #f32[6,4]), #f32[4]), ";
  EXPECT_THAT(Optimize(rows + "<18,4>); bn = batch_norm(rows, #f32[4], #f32[4], #f32[4], +f32[4]);"
                              "gelu(reshape(bn, <2,9,4>))")
                  .expression,
              ::testing::StartsWith("matmul+bias+gelu("));
  EXPECT_THAT(Optimize("gelu(reshape(matmul{matrices}(f32[18,6], #f32[6,4]), <2,9,4>))").expression,
              ::testing::StartsWith("matmul+gelu("));
  // This reshape joins rows.
  EXPECT_THAT(Optimize(rows + "<9,8>); add(rows, #f32[8])").expression,
              HasSubstr("add(reshape(matmul"));
  EXPECT_EQ(Optimize("x = f32[1,3,3,2]; gelu(reshape(conv(x, #f32[1,1,2,4]), <9,4>))").expression,
            "reshape(conv+gelu(x, #), #)");
}

std::string Standardized(const std::string& x, const std::string& axes) {
  return absl::StrFormat(
      "d = sub(%1$s, reduce_mean{keep_dims}(%1$s, <%2$s>));"
      "n = mul(d, rsqrt(add(reduce_mean{keep_dims}(square(d), <%2$s>), 1e-5)));",
      x, axes);
}

TEST(ChannelsLast, TakesGroupAndInstanceNorms) {
  // The offset is far larger than the deviations.
  const std::string before =
                        "a = add(conv{layout=channels_first}(f32[2,3,9,8], #f32[1,1,3,12]), 30);",
                    after =
                        "conv{layout=channels_first}(swish(mul(y, #f32[12,1,1])), #f32[1,1,12,5])";
  for (const std::string& norm :
       {Standardized("a", "2,3") + "y = identity(n);",
        "g = reshape(a, <2,4,216>);" + Standardized("g", "2") + "y = reshape(n, <2,12,9,8>);",
        "g = reshape(a, <2,1,864>);" + Standardized("g", "-1") + "y = reshape(n, <2,12,9,8>);"}) {
    const Optimized result =
        Optimize(absl::StrCat(before, norm, after), Target::kCpu, VectorDevice());
    EXPECT_EQ(result.graph.NodesOf<op::Transpose>().size(), 2) << result.expression;
    EXPECT_THAT(KernelsOf(result.graph, {}), ::testing::Contains("row norm")) << result.expression;
  }
  // These groups cut across channels.
  EXPECT_EQ(TransposesLeft(before + "g = reshape(a, <2,8,108>);" + Standardized("g", "2") +
                           "y = reshape(n, <2,12,9,8>);" + after),
            4);
}

TEST(ChannelsLast, PassesBetweenTokensAndImagesWithoutATranspose) {
  EXPECT_EQ(TransposesLeft("image = relu(reshape(transpose(f32[2,20,6], <0,2,1>), <2,6,4,5>));"
                           "filtered = conv{layout=channels_first}(image, #f32[1,1,6,8]);"
                           "tokens = transpose(reshape(filtered, <2,8,20>), <0,2,1>);" +
                           Standardized("tokens", "-1") + "n"),
            0);
}

size_t ConvolutionsLeft(const std::string& sum) {
  const Optimized result =
      Optimize("x = f32[1,9,8,6]; bn = batch_norm(x, #f32[6], #f32[6], #f32[6], +f32[6]);" + sum);
  return result.graph.NodesOf<op::Conv>().size() + result.graph.NodesOf<op::BatchNorm>().size();
}

TEST(LinearBranches, BecomeOneConvolution) {
  for (const char* sum :
       {"add(add(bias_add(conv(x, #f32[1,1,6,6]), #f32[6]), conv{padding=same}(x, #f32[3,3,6,6])), "
        "bn)",
        "add(bn, conv{padding=same dilations=2,2}(x, #f32[3,3,2,6]))",
        "add(conv{padding=same}(x, #f32[3,1,1,6]), conv{padding=same}(x, #f32[5,5,1,6]))",
        "add(conv{padding=explicit pads=1,1,1,1 strides=2,2}(x, #f32[3,3,6,4]), "
        "conv{strides=2,2}(x, #f32[1,1,6,4]))"})
    EXPECT_EQ(ConvolutionsLeft(sum), 1) << sum;
}

TEST(LinearBranches, StayApartWhereJoiningCouldChangeTheResult) {
  for (const char* sum :
       {"add(conv{padding=same}(x, #f32[3,1,6,6]), conv{padding=same}(x, #f32[1,3,6,6]))",
        "add(conv{dilations=3,1}(x, #f32[3,3,6,6]), conv{dilations=2,2}(x, #f32[4,2,6,6]))",
        "add(conv(x, #f32[1,1,6,6]), conv(x, #f32[1,1,3,6]))",
        "add(conv(x, #f32[1,1,6,6]), conv(neg(x), #f32[1,1,6,6]))",
        "add(conv(x, f32[1,1,6,6]{1,-1,0}), conv(x, #f32[1,1,6,6]))",
        "add(bias_add(conv(x, #f32[1,1,6,6]), f32[6]{1e6}), conv(x, #f32[1,1,6,6]))",
        "c = conv(x, #f32[1,1,6,6]); add(c, bn); c"})
    EXPECT_EQ(ConvolutionsLeft(sum), 2) << sum;
}

TEST(Reductions, OverAxesThatLieApartRunOnVectorLoops) {
  for (const auto& [text, loops] : {std::pair("reduce_mean{keep_dims}(f32[2,50,8,6], <1,3>)", 2),
                                    {"reduce_max(f32[3,4,5,6,7], <0,2,-1>)", 3},
                                    {"reduce_sum(f32[2,50,1,6], <1,3>)", 1}}) {
    const Optimized split = Optimize(text, Target::kCpu, VectorDevice());
    EXPECT_THAT(KernelsOf(split.graph, {}),
                ::testing::AllOf(::testing::SizeIs(loops), ::testing::Each(HasSubstr("vector"))))
        << text;
  }
}

TEST(CutProducts, CutTheWeightsWhereOnlyRunsOfColumnsAreRead) {
  const auto cut = [](std::string_view readers) {
    return Optimize(
               absl::StrCat("x = f32[2,50,32]; p = relu(add(matmul(x, #f32[32,384]), #f32[384]));"
                            "r = reshape(p, <2,50,3,4,32>);",
                            readers),
               Target::kCpu, VectorDevice())
        .expression;
  };
  const std::string part = "matmul+bias+relu(x, #, #)", shaped = "reshape(" + part + ", #)";
  EXPECT_EQ(cut("s = split{count=2}(i32[]{2}, p); s; s:1"), part + "; " + part);
  EXPECT_EQ(cut("u = unpack{axis=2 count=3}(r); u:2; u"), shaped + "; " + shaped);
  EXPECT_EQ(cut("gather(r, i32[]{1}, i32[]{2})"), shaped);
  // These take a stretch of each head, and only some rows.
  EXPECT_THAT(cut("s = split{count=2}(i32[]{4}, r); s; s:1"), HasSubstr("split"));
  EXPECT_THAT(cut("s = split{count=2}(i32[]{1}, p); s; s:1"), HasSubstr("split"));
}

}  // namespace
}  // namespace grapnel::testing
