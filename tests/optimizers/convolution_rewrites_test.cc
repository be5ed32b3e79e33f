#include "absl/strings/str_format.h"
#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

std::string Normalized(const std::string& x, int channels,
                       std::string_view layout = "channels_last") {
  return absl::StrFormat(
      "batch_norm{layout=%3$s}(%1$s, #f32[%2$d], #f32[%2$d], #f32[%2$d], +f32[%2$d])", x, channels,
      layout);
}

const Window& OnlyWindow(const Optimized& result) {
  return result.graph.NodesOf<op::Conv>().at(0)->As<op::Conv>()->window;
}

TEST(FoldBatchNorm, FoldsTheSpellingOfKeras) {
  EXPECT_EQ(Optimize(R"(y = add(conv(f32[?,5,5,3], #f32[3,3,3,4]), reshape(#f32[4], <1,1,1,4>));
                        inverse = mul(rsqrt(add(reshape(+f32[4], <1,1,1,4>), 0.001)), reshape(#f32[4], <1,1,1,4>));
                        add(mul(y, inverse), sub(reshape(#f32[4], <1,1,1,4>), mul(reshape(#f32[4], <1,1,1,4>), inverse))))",
                     Target::kStandard)
                .expression,
            "bias_add(conv(in, #), #)");
}

TEST(FoldBatchNorm, ScalesTheTrueOutputChannel) {
  EXPECT_EQ(Optimize(Normalized("conv(f32[1,5,5,6], #f32[3,3,3,6])", 6)).expression,
            "conv+bias(in, #, #)");
  EXPECT_EQ(
      Optimize(Normalized("conv{filter=depthwise}(f32[1,5,5,3], #f32[3,3,3,3])", 9)).expression,
      "depthwise_conv+bias(in, #, #)");
  EXPECT_EQ(Optimize(Normalized("matmul{transpose_b}(f32[2,4], #f32[4,4])", 4)).expression,
            "matmul+bias(in, #, #)");
  for (const char* filter : {"{}(<1,4,4,4>, #f32[2,2,4,4]", "{}(<1,4,4,4>, #f32[2,2,2,4]",
                             "{filter=depthwise}(<1,4,4,4>, #f32[2,2,4,1]"}) {
    EXPECT_THAT(
        Optimize(Normalized(absl::StrCat("conv_backprop_input", filter, ", f32[1,3,3,4])"), 4))
            .expression,
        HasSubstr("conv_backprop_input+bias(#, #, in, #)"));
  }
}

TEST(FoldBatchNorm, KeepsChannelsFirstWhenChannelsEqualWidth) {
  const std::string conv = "conv{layout=channels_first}(f32[1,4,4,4], #f32[1,1,4,4])";
  EXPECT_EQ(Optimize(Normalized(conv, 4, "channels_first"), Target::kStandard).expression,
            "bias_add(conv(in, #), #)");
  EXPECT_EQ(Optimize("mul(" + conv + ", #f32[4])", Target::kStandard).expression,
            "mul(conv(in, #), #)");
  EXPECT_THAT(Optimize(Normalized(conv, 4), Target::kStandard).expression,
              HasSubstr("batch_norm("));
}

TEST(FoldBatchNorm, LeavesWhatItCannotFoldExactly) {
  EXPECT_EQ(Optimize("mul(matmul(f32[1,1], f32[1,1]{1e30}), 1e30)", Target::kStandard).expression,
            "mul(matmul(in, #), #)");
  EXPECT_THAT(Optimize("v = +f32[4]; batch_norm{training}(matmul(f32[3,4], #f32[4,4]), v, v, v, v)")
                  .expression,
              HasSubstr("batch_norm(matmul("));
}

TEST(FoldBatchNorm, DoesNotDisturbOtherReadersOfTheWeights) {
  EXPECT_EQ(
      Optimize("w = #f32[4,4]; x = f32[2,4]; mul(matmul(x, w), 2); matmul(neg(x), w)").expression,
      "matmul(x, #); matmul(neg(x), #)");
}

TEST(Pad, MergesIntoAConvolutionAsSameWhereItCan) {
  EXPECT_EQ(
      OnlyWindow(
          Optimize(
              "conv{strides=2,2}(pad(f32[?,8,8,3], i32[4,2]{0,0,0,1,0,1,0,0}), #f32[3,3,3,4])"))
          .padding,
      Padding::kSame);
  EXPECT_THAT(
      OnlyWindow(
          Optimize(
              "conv{padding=same}(pad(f32[?,?,?,3], i32[4,2]{0,0,1,2,0,3,0,0}), #f32[3,3,3,4])"))
          .pads,
      ElementsAre(2, 3, 1, 4));
}

TEST(Pad, StaysUnlessItAddsOnlyZeroPixels) {
  EXPECT_THAT(
      Optimize("conv(pad(f32[1,8,8,3], i32[4,2]{0,0,1,1,1,1,0,0}, 1), #f32[3,3,3,4])").refusals,
      HasSubstr("zeros"));
  EXPECT_THAT(
      Optimize("conv(pad{mode=reflect}(f32[1,8,8,3], i32[4,2]{0,0,1,1,1,1,0,0}), #f32[3,3,3,4])")
          .refusals,
      HasSubstr("zeros"));
  EXPECT_THAT(
      Optimize("conv(pad(f32[1,8,8,3], i32[4,2]{0,0,1,1,1,1,0,1}), #f32[3,3,4,4])").refusals,
      HasSubstr("channels"));
}

TEST(Pad, MergesIntoAMaxPoolOnlyAfterARelu) {
  const auto pooled = [](const char* attributes, const char* x) {
    return Optimize(absl::StrFormat(
                        "pool{size=3,3 %s}(pad(%s(f32[1,8,8,3]), i32[4,2]{0,0,1,1,1,1,0,0}))",
                        attributes, x))
        .expression;
  };
  EXPECT_EQ(pooled("", "neg"), "max_pool(pad(neg(in), #))");
  EXPECT_EQ(pooled("average", "relu"), "avg_pool(pad(relu(in), #))");
  EXPECT_EQ(pooled("", "relu"), "max_pool(relu(in))");
}

std::string Atrous(std::string_view attributes, std::string_view inside = "identity(c)",
                   std::string_view crops = "0,1,0,0") {
  return absl::StrFormat(
      "c = conv{%s}(space_to_batch(f32[?,7,8,2], <2,2>, i32[2,2]{2,3,2,2}), #f32[3,3,2,1]); v = "
      "+f32[1];"
      "batch_to_space(%s, <2,2>, i32[2,2]{%s})",
      attributes, inside, crops);
}

TEST(Dilation, ReplacesSpaceToBatch) {
  const Optimized result = Optimize(Atrous("", "relu(bias_add(c, v))"));
  EXPECT_EQ(result.expression, "conv+bias+relu(in, #, #)");
  EXPECT_EQ(OnlyWindow(result), (Window{.dilations = {2, 2}, .padding = Padding::kSame}));
  EXPECT_EQ(Optimize(Atrous("filter=depthwise")).expression, "depthwise_conv(in, #)");
}

TEST(Dilation, StaysWhereItWouldDifferOrNotRun) {
  EXPECT_THAT(Optimize(Atrous("filter=depthwise"), Target::kStandard).refusals,
              HasSubstr("can dilate"));
  EXPECT_THAT(Optimize(Atrous("padding=same")).refusals, HasSubstr("VALID"));
  EXPECT_THAT(Optimize(Atrous("", "identity(c)", "3,0,0,0")).refusals, HasSubstr("crops more"));
  EXPECT_THAT(Optimize(Atrous("", "batch_norm{training}(c, v, v, v, v)")).expression,
              HasSubstr("batch_to_space"));
}

TEST(ChannelsLast, LeavesTransposesOnlyAtTheEdges) {
  EXPECT_EQ(
      Optimize(
          R"(x = f32[?,3,6,6]; a = relu(add(conv{layout=channels_first}(x, #f32[1,1,3,4]), #f32[4,1,1]));
                        b = pool{size=2,2 layout=channels_first}(pad(concat(a, a, i32[]{1}), i32[4,2]{0,0,0,1,1,0,0,2}));
                        reduce_mean(b, <2,3>))")
          .expression,
      "reduce_mean(max_pool(pad(concat(conv+bias+relu(transpose(x, #), #, #), "
      "conv+bias+relu(transpose(x, #), #, #), #), #)), #)");
}

TEST(ChannelsLast, ShufflesChannelsWithinEachPixel) {
  const auto transposes = [](const std::string& grouped) {
    return Optimize(
               "a = conv{layout=channels_first}(f32[2,3,4,4], #f32[1,1,3,12]);"
               "b = reshape(transpose(reshape(a, <" +
               grouped +
               ">), <0,2,1,3,4>), <2,12,4,4>);"
               "conv{layout=channels_first}(b, #f32[1,1,12,5])")
        .graph.NodesOf<op::Transpose>()
        .size();
  };
  EXPECT_EQ(transposes("2,3,4,4,4"), 3);
  EXPECT_EQ(transposes("2,3,8,2,4"), 4);  // This one moves rows too.
}

TEST(ChannelsLast, LeavesTokensThatWereMadeFromAnImage) {
  EXPECT_EQ(
      Optimize(
          R"(patches = reshape(conv{layout=channels_first}(f32[1,3,4,4], #f32[1,1,3,8]), <1,8,16>);
                        reduce_mean{keep_dims}(concat(#f32[1,1,8], transpose(patches, <0,2,1>), i32[]{1}), <2>))")
          .graph.NodesOf<op::Reduce>()
          .at(0)
          ->input(0)
          ->shape()
          .sizes(),
      (Ints{1, 17, 8}));
}

}  // namespace
}  // namespace grapnel::testing
