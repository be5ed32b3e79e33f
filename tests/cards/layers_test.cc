#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "tests/cards/priced.h"
#include "workflows/price.h"

namespace grapnel::testing {
namespace {

// A product that a residual sum follows, so that it is not taken for a model's head.
std::string Layer(int rows) {
  return absl::StrFormat("x = f32[%d,8192]; w = f32[8192,8192]; add(matmul(x, w), x)", rows);
}

double ProductUs(const GraphCost& cost) {
  return cost.parts.value().kernel_us[static_cast<size_t>(CardKernel::kMatMul)];
}

TEST(Layers, ReadTheirWeightsAtTheirStoredWidth) {
  using enum Precision;
  for (const auto& [precision, bytes] :
       {std::pair(kBf16, 2.0), {kFp8, 1.0}, {kInt4, 0.52}, {kFp4, 0.5625}}) {
    const GraphCost cost = PriceText(Layer(1), CardIn("h100", Runtime::kServer, precision));
    EXPECT_NEAR(static_cast<double>(cost.weight_bytes) / 8192 / 8192, bytes, 0.001)
        << NameOf(precision);
    EXPECT_NEAR(ProductUs(cost) / (bytes * 8192 * 8192 / 3350e3), 1.4, 0.35) << NameOf(precision);
  }
}

TEST(Layers, MultiplyFasterOnlyWhereTheCardHasTheArithmetic) {
  const auto gain = [](const char* card, NarrowFormat format) {
    Device device = CardIn(card, Runtime::kServer);
    const double wide_us = ProductUs(PriceText(Layer(8192), device));
    device.storage = Storage{.linear = format};
    return wide_us / ProductUs(PriceText(Layer(8192), device));
  };
  EXPECT_GT(gain("h100", NarrowFormat::kFp8), 1.4);
  EXPECT_GT(gain("b200", NarrowFormat::kFp4), 2.2);
  EXPECT_LT(gain("h100", NarrowFormat::kFp4), 1);
  EXPECT_LT(gain("h100", NarrowFormat::kInt4), 1);
  EXPECT_LT(gain("a100-sxm", NarrowFormat::kFp8), 1);
}

TEST(Layers, NeverGetQuickerWithMoreRowsOnAnyCard) {
  for (const auto& [name, card] : KnownCards()) {
    Device sheet = DeviceOf(card, card.fp16_gflops > 0 ? Precision::kFp16 : Precision::kFp32);
    sheet.profile = std::make_shared<Profile>(card), sheet.runtime = Runtime::kServer;
    double before = 0;
    for (const int rows : {16, 64, 128, 129, 256, 4096}) {
      const double us = PriceText(Layer(rows), sheet).time_us;
      EXPECT_GE(us, std::exchange(before, us)) << name << " at " << rows;
    }
  }
}

TEST(Layers, ScalesInBlocksAreSlowerOnRaggedRows) {
  const auto growth = [](NarrowFormat format) {
    Device device = CardIn("h100", Runtime::kServer);
    device.storage = Storage{.linear = format};
    return ProductUs(PriceText(Layer(257), device)) / ProductUs(PriceText(Layer(256), device));
  };
  EXPECT_GT(growth(NarrowFormat::kFp8Blocks), 1.25);
  EXPECT_LT(growth(NarrowFormat::kFp8), 1.01);
}

TEST(Layers, AnyRuntimesFp8ProductRestsOnTimings) {
  const auto product = [](Precision precision) {
    return PriceText("w = f32[8192,8192]; matmul(f32[8192,8192], w)",
                     CardIn("h100", Runtime::kFused, precision));
  };
  const GraphCost narrow = product(Precision::kFp8);
  EXPECT_EQ(narrow.nodes.back().cost.basis, Basis::kCalibrated);
  EXPECT_NEAR(product(Precision::kBf16).time_us / narrow.time_us, 1.8, 0.3);
}

TEST(Layers, AQuantizedFileIsPricedAsItsOriginalAtThatPrecision) {
  const auto price = [](std::string_view x, std::string_view w, Precision precision) {
    const std::string text = absl::StrFormat(
        "x = f32[4096,256]; y = add(matmul(%s, %s), x);"
        "matmul(softmax(matmul(y, f32[256,64])), f32[64,32])",
        x, w);
    Notes unread;
    return PriceModel({Parse(text)}, CardIn("l4", Runtime::kFused, precision), {}, unread)
        .value()
        .cost;
  };
  const std::string_view rounded = "dequantize(quantize(x, 0.1, u8[]{128}), 0.1, u8[]{128})",
                         bytes = "dequantize(i8[256,256]{1}, 0.1, i8[]{0})",
                         nibbles = "dequantize(i4[256,256]{1}, 0.1, i4[]{0})";
  for (const auto& [x, w, precision] : {std::tuple(rounded, bytes, Precision::kInt8),
                                        {"x", nibbles, Precision::kInt4},
                                        {"x", bytes, Precision::kFp16}}) {
    const GraphCost quantized = price(x, w, Precision::kFp32),
                    original = price("x", "#f32[256,256]", precision);
    EXPECT_DOUBLE_EQ(quantized.time_us, original.time_us) << NameOf(precision);
    EXPECT_EQ(quantized.weight_bytes, original.weight_bytes) << NameOf(precision);
  }
}

TEST(Layers, TheHeadAndTheRouterStayWide) {
  const Device device = CardIn("h100", Runtime::kServer, Precision::kFp8);
  EXPECT_EQ(PriceText("w = f32[64,32]; matmul(f32[4,64], w)", device).weight_bytes, 2 * 64 * 32);
  EXPECT_EQ(PriceText("w = f32[64,32]; route{picks=2}(matmul(f32[4,64], w))", device).weight_bytes,
            2 * 64 * 32);
}

TEST(Layers, AServerRunsSiblingsAsOneProduct) {
  const Device device = CardIn("h100", Runtime::kServer);
  const GraphCost apart = PriceText(
      "x = f32[8,4096]; w1 = f32[4096,512]; w2 = f32[4096,1536]; matmul(x, w1); matmul(x, w2)",
      device);
  EXPECT_EQ(apart.parts.value().launches, 1);
  EXPECT_DOUBLE_EQ(apart.time_us,
                   PriceText("w = f32[4096,2048]; matmul(f32[8,4096], w)", device).time_us);
}

TEST(Layers, WeightsThatAFileWidensAreMultipliedAsStored) {
  const Device device = CardIn("h100", Runtime::kServer);
  const GraphCost cost =
      PriceText("w = bf16[4096,2048]; matmul(f32[8,4096], cast{to=f32}(w))", device);
  EXPECT_EQ(cost.weight_bytes, 2 * 4096 * 2048);
  EXPECT_DOUBLE_EQ(cost.time_us,
                   PriceText("w = f32[4096,2048]; matmul(f32[8,4096], w)", device).time_us);
}

TEST(Layers, StockPyTorchConvolvesInTf32AndMultipliesInFp32) {
  const auto gain = [](const std::string& text) {
    return PriceText(text, CardIn("h100", Runtime::kEager, Precision::kFp32)).time_us /
           PriceText(text, CardIn("h100", Runtime::kEager, Precision::kTf32)).time_us;
  };
  EXPECT_NEAR(gain("w = f32[3,3,256,256]; conv{padding=same}(f32[256,28,28,256], w)"), 1, 0.25);
  EXPECT_GT(gain(Layer(8192)), 4);
}

}  // namespace
}  // namespace grapnel::testing
