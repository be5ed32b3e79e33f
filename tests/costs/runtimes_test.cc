#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/enum_names.h"
#include "plan/runtimes/runtime_table.h"
#include "plan/runtimes/strides.h"
#include "tests/support/harness.h"
#include "tests/support/random_graphs.h"
#include "tests/support/random_ops.h"
#include "workflows/devices.h"
#include "workflows/price.h"

namespace grapnel::testing {
namespace {

PricedModel PriceIn(Runtime runtime, const std::string& text,
                    Precision precision = Precision::kFp16) {
  static const auto* const h100 = [] {
    Notes unread;
    return new Device(OpenDevice({"h100"}, {}, unread).value());
  }();
  Device device = *h100;
  device.runtime = runtime, device.precision = precision;
  Notes notes;
  return PriceModel({Parse(text)}, device, {}, notes).value();
}

// The kinds of the kernels, in order.
std::string Launched(Runtime runtime, const std::string& text, int product_bytes = 4) {
  const Graph graph = PriceIn(runtime, text).graph;
  const RuntimePlan planned =
      PlanForRuntime(graph, runtime, {product_bytes, product_bytes < 4}).value();
  std::vector<std::string_view> kinds;
  for (const Node* node : planned.plan.order) {
    const NodeLaunches& launched = planned.launches[node->id()];
    for (const CardLaunch& helper : launched.helpers) kinds.push_back(NameOf(helper.kernel));
    if (launched.own) kinds.push_back(NameOf(launched.own->kernel));
  }
  return absl::StrJoin(kinds, " ");
}

constexpr const char* kResidual =
    "x = f32[8,14,14,16]; c = conv{padding=same}(x, #f32[3,3,16,16]);"
    "relu(add(batch_norm(c, #f32[16], #f32[16], #f32[16], +f32[16]), x))";

TEST(Runtimes, EachLaunchesItsOwnKernels) {
  EXPECT_EQ(Launched(Runtime::kFused, kResidual), "conv");
  EXPECT_EQ(Launched(Runtime::kCompiled, kResidual), "conv elementwise");
  EXPECT_EQ(Launched(Runtime::kEager, kResidual), "conv elementwise elementwise elementwise");
  // Autocast narrows the image and the filter, and the sum then has operands of two types.
  EXPECT_EQ(Launched(Runtime::kEager, kResidual, 2),
            "cast cast conv elementwise broadcast elementwise");
}

TEST(Runtimes, AChannelsFirstImageIsReorderedOnlyOnce) {
  const std::string text =
      "x = transpose(f32[8,16,14,14], <0,2,3,1>); a = relu(conv{padding=same}(x, #f32[3,3,16,16]));"
      "b = relu(conv{padding=same}(a, #f32[3,3,16,16])); conv{padding=same}(b, #f32[3,3,16,16])";
  EXPECT_THAT(Launched(Runtime::kFused, text), Not(HasSubstr("conv copy")));
  EXPECT_THAT(Launched(Runtime::kCompiled, text), Not(HasSubstr("elementwise copy")));
}

TEST(Runtimes, NoneTakesGrapnelsOwnRewrites) {
  const std::string branches =
      "x = f32[8,14,14,16];"
      "add(conv{padding=same}(x, #f32[3,3,16,16]), conv{padding=same}(x, #f32[1,1,16,16]))";
  for (const Runtime runtime : {Runtime::kFused, Runtime::kCompiled, Runtime::kEager})
    EXPECT_EQ(PriceIn(runtime, branches).graph.NodesOf<op::Conv>().size(), 2) << NameOf(runtime);
}

TEST(Runtimes, InductorStoresABatchNormThatTwoKernelsRead) {
  const auto excited = [](std::string_view made) {
    return absl::StrCat("x = f32[8,14,14,16]; y = ", made,
                        "; mul(y, reduce_max{keep_dims}(y, <1,2>))");
  };
  const std::string norm = "batch_norm(x, #f32[16], #f32[16], #f32[16], +f32[16])";
  EXPECT_EQ(Launched(Runtime::kCompiled, excited("relu(x)")), "reduction elementwise");
  EXPECT_EQ(Launched(Runtime::kCompiled, excited("relu(" + norm + ")")),
            "elementwise reduction elementwise");
}

TEST(Runtimes, AGeneratedKernelCastsForTheProductsThatReadIt) {
  // The sum is needed in f32 and in 16 bits. Only the weights take a cast of their own.
  const std::string text = "y = add(f32[64,64], f32[64,64]); add(matmul(y, #f32[64,64]), y)";
  EXPECT_EQ(Launched(Runtime::kCompiled, text, 2), "elementwise cast matmul elementwise");
}

TEST(Runtimes, TrafficIsAsWideAsTheCardStoresIt) {
  const std::string text = "matmul(f32[256,256], #f32[256,256])";
  EXPECT_EQ(PriceIn(Runtime::kFused, text, Precision::kFp32).cost.work.bytes, 3 * 4 * 256 * 256);
  EXPECT_EQ(PriceIn(Runtime::kFused, text).cost.work.bytes, 3 * 2 * 256 * 256);
}

TEST(Runtimes, AnEnginesDeepConvolutionGainsLittleFromASmallBatch) {
  const auto us = [](int batch) {
    return PriceIn(Runtime::kFused,
                   absl::StrFormat("conv{padding=same}(f32[%d,7,7,512], #f32[3,3,512,512])", batch))
        .cost.time_us;
  };
  EXPECT_GT(us(1), 0.9 * us(4));
  EXPECT_LT(us(1), 0.5 * us(256));
}

TEST(Runtimes, PyTorchCopiesOnlyWhatStridesCannotExpress) {
  EXPECT_EQ(Launched(Runtime::kEager, "matmul(f32[4,8,8], transpose(f32[4,8,8], <0,2,1>))"),
            "batched_matmul");
  EXPECT_EQ(Launched(Runtime::kEager, "matmul(transpose(f32[2,8,4,8], <0,2,1,3>), f32[2,4,8,8])"),
            "copy batched_matmul");
  const StridedView heads = StridedView::Dense({2, 3, 4, 6}).Permuted({0, 2, 1, 3});
  EXPECT_THAT(Reshaped(heads, {2, 4, 3, 2, 3}).value_or(heads).strides,
              ElementsAre(72, 6, 24, 3, 1));
  EXPECT_FALSE(Reshaped(heads, {2, 4, 18}));
}

TEST(Runtimes, EagerAttentionIsOneKernelOnlyIfPyTorchHadItAsOne) {
  const std::string inputs = "q = f32[4,64,32]; k = f32[4,32,64]; v = f32[4,64,32];",
                    by_hand = inputs + "matmul(softmax(mul(matmul(q, k), 0.25)), v)",
                    exported = inputs + "matmul(softmax(matmul(mul(q, 0.5), mul(k, 0.5))), v)";
  EXPECT_EQ(Launched(Runtime::kEager, by_hand),
            "batched_matmul elementwise softmax batched_matmul");
  EXPECT_EQ(Launched(Runtime::kEager, exported), "attention");
  EXPECT_EQ(Launched(Runtime::kFused, by_hand), "attention");
}

TEST(Runtimes, TheHostSetsThePaceOnlyOfSmallEagerWork) {
  const GraphCost small = PriceIn(Runtime::kEager, "tanh(exp(f32[64]))").cost,
                  large = PriceIn(Runtime::kEager, "tanh(exp(f32[1000000000]))").cost;
  EXPECT_NEAR(small.time_us / small.parts.value().host_us, 1, 0.01);
  EXPECT_NEAR(large.time_us / large.parts.value().card_us, 1, 0.01);
  EXPECT_LT(PriceIn(Runtime::kFused, "tanh(exp(f32[64]))").cost.time_us, small.time_us / 4);
  // Hosts differ more than kernels do.
  EXPECT_GT(small.high_us / small.low_us, 1.5 * large.high_us / large.low_us);
}

TEST(Runtimes, WeightsCountAsTheyAreStored) {
  constexpr int64_t kElements = int64_t{256} * 256;
  const std::string floats = "matmul(f32[1,256], #f32[256,256])",
                    halves = "matmul(f16[1,256], #f16[256,256])";
  EXPECT_EQ(PriceIn(Runtime::kFused, floats).cost.weight_bytes, 2 * kElements);
  EXPECT_EQ(PriceIn(Runtime::kFused, floats, Precision::kFp8).cost.weight_bytes, kElements);
  EXPECT_EQ(PriceIn(Runtime::kEager, floats).cost.weight_bytes, 4 * kElements);
  const PricedModel stored = PriceIn(Runtime::kEager, halves, Precision::kFp32);
  EXPECT_EQ(stored.cost.weight_bytes, 2 * kElements);
  EXPECT_EQ(stored.device.precision, Precision::kFp16);
}

TEST(Runtimes, DecodingTakesAboutAsLongAsReadingTheCacheOnce) {
  // Four heads share each head of the cache.
  const GraphCost cost =
      PriceIn(
          Runtime::kFused,
          "matmul(softmax(matmul(f32[32,8,4,1,128], f32[32,8,1,128,8191])), f32[32,8,1,8191,128])")
          .cost;
  const double reading_us = 2.0 * 32 * 8 * 8191 * 128 * 2 / 3350e3;
  EXPECT_NEAR(cost.time_us / reading_us, 1.3, 0.3);
}

TEST(Runtimes, PriceAnyGraph) {
  for (int seed = 0; seed < 360; ++seed) {
    Draw draw(seed);
    const std::string text =
        draw.Pick({RandomMovement, RandomElementwise, RandomReductions, RandomPlanarConv,
                   RandomMatMul, RandomPooling, RandomBatchNorm})(draw);
    const auto runtime = static_cast<Runtime>(seed % 7);
    const int precisions = runtime == Runtime::kGrapnel ? 4 : 8;
    const GraphCost cost =
        PriceIn(runtime, text, static_cast<Precision>(seed / 7 % precisions)).cost;
    EXPECT_TRUE(std::isfinite(cost.time_us) && cost.low_us <= cost.time_us &&
                cost.time_us <= cost.high_us && cost.activation_bytes >= 0 &&
                cost.weight_bytes >= 0)
        << text;
  }
}

}  // namespace
}  // namespace grapnel::testing
