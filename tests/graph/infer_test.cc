#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

const Facts& Result(const Graph& graph, int output = 0) {
  return graph.NodesOf<op::Output>()[output]->input(0)->facts;
}
std::string TypeOf(std::string_view text) { return Result(Parse(text)).type.ToString(); }
std::string ErrorOf(std::string_view text) {
  return std::string(TryParse(text).status().message());
}

TEST(Infer, SlidesWindows) {
  EXPECT_EQ(TypeOf("conv{strides=2,3 padding=same}(f32[?,7,7,4], #f32[3,3,2,6])"), "f32[?,4,3,6]");
  EXPECT_EQ(TypeOf("conv{dilations=2,3}(f32[1,9,9,4], #f32[3,3,4,6])"), "f32[1,5,3,6]");
  EXPECT_EQ(
      TypeOf(
          "conv{padding=explicit pads=0,1,2,3 layout=channels_first}(f32[1,4,9,9], #f32[3,3,4,6])"),
      "f32[1,6,8,12]");
  EXPECT_EQ(TypeOf("conv{filter=depthwise}(f32[*], #f32[3,3,4,2])"), "f32[?,?,?,8]");
  EXPECT_EQ(TypeOf("patches{size=2,3}(i32[1,4,4,5])"), "i32[1,3,2,30]");
  EXPECT_EQ(TypeOf("conv_backprop_input{strides=2,2}(<5,5>, #f32[3,3,4,6], f32[3,2,2,6])"),
            "f32[3,5,5,4]");
}

TEST(Infer, IndexesAsNumPyDoes) {
  EXPECT_EQ(TypeOf("strided_slice{ellipsis_mask=2 new_axis_mask=1 shrink_mask=4}(f32[2,3,4], "
                   "<0,0,-1>, <0,0,0>, <1,1,1>)"),
            "f32[1,2,3]");
  EXPECT_EQ(TypeOf("strided_slice{end_mask=1}(f32[7], <-2>, <0>, <-2>)"), "f32[3]");
  EXPECT_EQ(TypeOf("strided_slice(f32[7], <5>, <2>, <1>)"), "f32[0]");
}

TEST(Infer, FollowsAnUnknownBatchThroughShapeArithmetic) {
  const Graph graph = Parse(R"(x = f32[?,4,6];
      batch = strided_slice{shrink_mask=1}(shape(x), <0>, <1>, <1>);
      flat = reshape(x, pack(mul(batch, i32[]{4}), i32[]{-1}));
      x; reshape(flat, <-1,4,6>); flat)");
  EXPECT_TRUE(Result(graph, 0).shape() == Result(graph, 1).shape());
  EXPECT_EQ(Result(graph, 2).type.ToString(), "f32[?,6]");
}

TEST(Infer, KeepsUnrelatedUnknownSizesApart) {
  const Graph graph = Parse("f32[?,4]; f32[?,4]");
  EXPECT_FALSE(Result(graph, 0).shape() == Result(graph, 1).shape());
}

TEST(Infer, NamesTheNodeAndBothChannelCounts) {
  EXPECT_EQ(ErrorOf("stem = conv(f32[1,8,8,3], #f32[3,3,4,8]); stem"),
            "node 'stem' (conv): the image has 3 channels, but the filter takes 4");
}

TEST(Infer, NamesBothShapesOfAnInconsistentBackprop) {
  for (const char* text : {"conv_backprop_input(<1,8,8,3>, #f32[3,3,3,4], f32[1,5,6,4])",
                           "conv_backprop_filter(f32[1,8,8,3], <3,3,3,4>, f32[1,5,6,4])",
                           "dilation_grad(f32[1,8,8,4], #f32[3,3,4], f32[1,5,6,4])",
                           "pool_grad{average size=3,3}(<1,8,8,4>, f32[1,5,6,4])"}) {
    EXPECT_THAT(ErrorOf(text),
                HasSubstr("the gradient is [1,5,6,4], but the forward op gives [1,6,6,4]"));
  }
}

TEST(Infer, RefusesWhatWouldDivideByZeroOrOverflow) {
  EXPECT_THAT(ErrorOf("conv{strides=0,1}(f32[1,8,8,3], #f32[3,3,3,8])"),
              HasSubstr("strides [0,1]"));
  EXPECT_THAT(ErrorOf("conv{dilations=1,9223372036854775807}(f32[1,8,8,3], #f32[3,3,3,8])"),
              HasSubstr("dilations"));
  EXPECT_THAT(ErrorOf("pool{size=0,1}(f32[1,8,8,3])"), HasSubstr("window size"));
  EXPECT_THAT(ErrorOf("tile(f32[65536,65536], <2147483647,2147483647>)"),
              HasSubstr("past the limit"));
  EXPECT_THAT(ErrorOf("strided_slice(f32[7], <0>, <7>, <0>)"), HasSubstr("strides[0] is 0"));
  EXPECT_THAT(ErrorOf("split{count=0}(i32[]{0}, f32[4])"), HasSubstr("no parts"));
  EXPECT_THAT(ErrorOf("range(0, 1, 0)"), HasSubstr("no range"));
  EXPECT_THAT(ErrorOf("space_to_batch(f32[1,4,1], <0>, i32[1,2]{0})"), HasSubstr("block"));
  EXPECT_THAT(ErrorOf("reshape(f32[6], <-1,-1>)"), HasSubstr("negative"));
}

TEST(Infer, RefusesWrongOperands) {
  EXPECT_THAT(ErrorOf("add(f32[2])"), HasSubstr("takes 2 operands, but has 1"));
  EXPECT_THAT(ErrorOf("add(f32[2], i32[2])"), HasSubstr("f32 and i32"));
  EXPECT_THAT(ErrorOf("add(f32[2], f32[3])"), HasSubstr("[2] and [3] do not broadcast"));
  EXPECT_THAT(ErrorOf("conv{side}(f32[1,4,4,3], #f32[1,1,3,2], f32[1,1,1,2])"),
              HasSubstr("side input"));
}

}  // namespace
}  // namespace grapnel::testing
