#include "costs/estimator.h"

#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

// TensorFlow's own estimator tests use this device: 10 gigaops and 10 GB/s.
Cost Price(std::string_view text, Estimator::UnknownSizes sizes = Estimator::kLeaveUnpriced) {
  const Graph graph = Parse(text);
  return Estimator({"reference", 10, 10, 10, 0}, sizes)
      .Price(*graph.NodesOf<op::Output>()[0]->input(0)->node());
}
int64_t Macs(std::string_view text) { return Price(text).work.macs; }
int64_t Flops(std::string_view text) { return Price(text).work.flops; }

TEST(Estimator, PricesTheFusedConvolutionAsItsPartsWithOnlyOuterTraffic) {
  const auto fused = [](std::string_view side, std::string_view side_scale) {
    return Price(absl::StrCat(
        "conv{padding=same bias side scale side_scale lazy_side activation=relu}",
        "(f32[16,19,19,48], f32[5,5,48,256], f32[256], ", side, ", 1, ", side_scale, ")"));
  };
  EXPECT_NEAR(fused("f32[16,19,19,256]", "1").compute_us * 1e3, 355616768, 1);
  EXPECT_NEAR(fused("f32[16,19,19,256]", "1").memory_us * 1e3, 1416808, 1);
  EXPECT_NEAR(fused("f32[0]", "0").compute_us * 1e3, 355321037, 1);
  EXPECT_NEAR(fused("f32[0]", "0").memory_us * 1e3, 825345, 1);
}

TEST(Work, CountsEachConvolutionsTrueOutputs) {
  EXPECT_EQ(Macs("conv{dilations=4,4}(f32[16,19,19,48], f32[5,5,48,256])"),
            16 * 3 * 3 * 25 * 48 * 256);
  EXPECT_EQ(Macs("conv{padding=explicit pads=2,2,0,0}(f32[1,8,8,4], f32[3,3,4,2])"),
            10 * 6 * 9 * 4 * 2);
  EXPECT_EQ(Macs("conv{padding=same}(f32[1,8,8,48], f32[3,3,1,48])"), 64 * 9 * 48);
  EXPECT_EQ(Macs("conv{padding=same filter=depthwise}(f32[1,8,8,48], f32[3,3,48,3])"),
            64 * 9 * 48 * 3);
  EXPECT_EQ(Macs("conv{strides=1,1,1 dilations=1,1,1}(f32[1,4,5,6,2], f32[2,2,2,2,3])"),
            3 * 4 * 5 * 8 * 2 * 3);
  EXPECT_EQ(
      Macs("conv{layout=packed4 filter=packed4 bias}(qi8[1,2,5,5,4], qi8[12,2,3,3,4], f32[12])"),
      9 * 9 * 8 * 12);
  EXPECT_EQ(Macs("matmul{transpose_a}(f32[7,1,3,4], f32[5,3,6])"), 35 * 4 * 3 * 6);
}

TEST(Work, BackpropsCostWhatTheForwardConvolutionDoes) {
  EXPECT_EQ(Macs("conv_backprop_input{strides=2,2}(<1,4,4,1>, f32[2,2,1,3], f32[1,2,2,3])"), 48);
  EXPECT_EQ(Macs("conv_backprop_filter{strides=2,2}(f32[1,4,4,1], <2,2,1,3>, f32[1,2,2,3])"), 48);
  EXPECT_EQ(Macs("conv_backprop_filter{filter=depthwise}(f32[1,4,4,5], <2,2,5,2>, f32[1,3,3,10])"),
            9 * 4 * 10);
}

TEST(Work, CountsWindowsAndNormalization) {
  EXPECT_EQ(Flops("pool{size=3,3}(f32[1,5,5,2])"), 18 * 8);
  EXPECT_EQ(Flops("dilation{dilations=2,2}(f32[1,7,7,2], f32[3,3,2])"), 18 * 18);
  EXPECT_EQ(Flops("v = f32[2]; batch_norm{workspace}(f32[1,5,5,2], v, v, v, v)"), 100);
  EXPECT_EQ(Flops("v = f32[2]; batch_norm{training side activation=relu}(f32[1,5,5,2], v, v, v, v, "
                  "f32[1,5,5,2])"),
            6 * 50 + 14);
  EXPECT_EQ(Price("patches{size=2,2}(f32[1,3,3,1])").work.bytes, 4 * (9 + 16));
  EXPECT_EQ(Price("reshape(f32[6], <2,3>)").time_us, 0);
}

TEST(Estimator, SaysWhatBoundsAnOp) {
  EXPECT_EQ(Price("matmul(f32[99,99], f32[99,99])").bound, Bound::kCompute);
  EXPECT_EQ(Price("relu(f32[99,99])").bound, Bound::kMemory);
  EXPECT_EQ(Price("opaque{name=Mystery gives=f32[4]}(f32[4])").bound, Bound::kUnknown);
}

TEST(Estimator, AssumesASizeOnlyWhenAskedTo) {
  EXPECT_EQ(Price("relu(f32[?,?])").bound, Bound::kUnknown);
  EXPECT_EQ(Price("relu(f32[?,?])", Estimator::kAssume).work.flops, kAssumedSize);
}

TEST(Work, SaturatesInsteadOfOverflowing) {
  EXPECT_EQ(Macs("matmul(f32[16777216,16777216], f32[16777216,16777216])"), kSaturated);
}

}  // namespace
}  // namespace grapnel::testing
