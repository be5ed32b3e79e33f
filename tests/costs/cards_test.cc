#include "costs/devices/cards.h"

#include <fstream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/enum_names.h"
#include "costs/profiles/built_in_profiles.h"
#include "tests/support/harness.h"
#include "workflows/devices.h"
#include "workflows/price.h"

// Tests of sense. Each card has fits of its own to different benchmarks, and they must not disagree
// with what everyone knows.

namespace grapnel::testing {
namespace {

using enum Precision;

Device CardNamed(const std::string& name, Precision precision = kFp32) {
  static auto* const opened = new std::map<std::string, Device>;
  Notes notes;
  if (!opened->contains(name)) opened->emplace(name, OpenDevice({name}, {}, notes).value());
  Device device = opened->at(name);
  device.precision = precision;
  return device;
}

Cost PriceAlone(const std::string& text, const Device& device) {
  const Graph graph = Parse(text);
  return Estimator(device, Estimator::kLeaveUnpriced)
      .Price(*graph.NodesOf<op::Output>()[0]->input(0)->node());
}

// A stage of an image network and a block of a transformer, from launch-bound to large.
std::vector<std::string> WorkAt(int batch) {
  return {absl::StrFormat("x = f32[%d,28,28,128]; a = relu(conv(x, +f32[1,1,128,64]));"
                          "b = relu(conv{padding=same}(a, +f32[3,3,64,64]));"
                          "relu(add(conv(b, +f32[1,1,64,128]), x))",
                          batch),
          absl::StrFormat("x = f32[%d,128,512]; h = gelu(matmul(x, f32[512,2048]));"
                          "softmax(add(matmul(h, f32[2048,512]), x))",
                          batch)};
}

double ModelMicroseconds(const std::string& text, const Device& device) {
  static auto* const graphs = new std::map<std::string, Graph>;
  Notes notes;
  if (!graphs->contains(text))
    graphs->emplace(text, PriceModel({Parse(text)}, device, {}, notes).value().graph);
  return Estimator(device, Estimator::kLeaveUnpriced).Price(graphs->at(text)).value().time_us;
}

// Kernels of a few microseconds differ by that much from one benchmark to the next.
constexpr double kMuchSlower = 1.3, kNoiseUs = 15;

TEST(Sense, ABetterCardIsNeverMuchSlower) {
  const auto is_better = [](const Card& a, const Card& b, Precision precision) {
    return RateOf(b, precision) > 0 && RateOf(a, precision) >= RateOf(b, precision) &&
           a.gigabytes_per_second >= b.gigabytes_per_second && a.watts >= b.watts &&
           a.cache_bytes >= b.cache_bytes && a.compute_capability >= b.compute_capability;
  };
  for (const int batch : {1, 16, 256}) {
    for (const std::string& text : WorkAt(batch)) {
      for (const Precision precision : {kFp32, kFp16}) {
        for (const auto& [name, card] : KnownCards()) {
          const double us = ModelMicroseconds(
              text, CardNamed(name, RateOf(card, precision) > 0 ? precision : kFp32));
          for (const auto& [other, worse] : KnownCards()) {
            if (!is_better(card, worse, precision)) continue;
            EXPECT_LT(us,
                      kMuchSlower * ModelMicroseconds(text, CardNamed(other, precision)) + kNoiseUs)
                << name << " against " << other << " in " << NameOf(precision) << ": " << text;
          }
        }
      }
    }
  }
}

TEST(Sense, NeitherIsANarrowerTypeNorLessWork) {
  for (const auto& [name, card] : KnownCards()) {
    for (size_t kind = 0; kind < WorkAt(1).size(); ++kind) {
      const auto us = [&](int batch, Precision precision) {
        return ModelMicroseconds(WorkAt(batch)[kind], CardNamed(name, precision));
      };
      for (const int batch : {1, 4, 16, 64}) {
        EXPECT_LT(us(batch, kFp32), 1.1 * us(4 * batch, kFp32)) << name << " at " << batch;
        for (const auto& [narrow, wide] : {std::pair(kTf32, kFp32),
                                           {kFp16, kFp32},
                                           {kBf16, kTf32},
                                           {kInt8, kFp16},
                                           {kFp8, kBf16}}) {
          if (RateOf(card, wide) == 0 || RateOf(card, narrow) < RateOf(card, wide)) continue;
          EXPECT_LT(us(batch, narrow), kMuchSlower * us(batch, wide) + kNoiseUs)
              << name << " in " << NameOf(narrow) << " at " << batch;
        }
      }
    }
  }
}

TEST(Sense, ASmallConvolutionDoesNotPayItsBenchmarksOverhead) {
  for (const char* card : {"a100", "t4", "v100-pcie", "p100"})
    EXPECT_LT(
        PriceAlone("conv{padding=same}(f32[1,14,14,64], f32[3,3,64,64])", CardNamed(card)).time_us,
        60)
        << card;
}

TEST(Sense, AnOpThatWasNeverMeasuredIsNotCalibrated) {
  const Device card = CardNamed("a100");
  EXPECT_EQ(PriceAlone("relu(f32[32768,2048])", card).basis, Basis::kCalibrated);
  for (const char* text : {"transpose(f32[32768,2048], <1,0>)", "reduce_sum(f32[32768,2048], <1>)"})
    EXPECT_EQ(PriceAlone(text, card).basis, Basis::kExtrapolated) << text;
  // It has the same chip, but only the other card was timed.
  EXPECT_EQ(PriceAlone("relu(f32[32768,2048])", CardNamed("a100-sxm")).basis, Basis::kExtrapolated);
}

TEST(Sense, WinogradIsCreditedOnlyWhereCudnnHasIt) {
  const std::string text = "conv{padding=same}(f32[64,28,28,256], f32[3,3,256,256])";
  EXPECT_TRUE(PriceAlone(text, CardNamed("a100")).winograd);
  const Cost cost = PriceAlone(text, CardNamed("h100"));
  EXPECT_FALSE(cost.winograd);
  EXPECT_LT(static_cast<double>(cost.work.flops) / cost.time_us / 1e3,
            KnownCards().at("h100").fp32_gflops);
}

TEST(Cards, ACopiedSheetIsPricedByItsNumbers) {
  const std::string sheet(BuiltInCards().at("a30")),
      text = "matmul(f32[4096,4096], f32[4096,4096])";
  const auto price = [&](std::string_view name, const std::string& contents) {
    const std::string path = absl::StrCat(::testing::TempDir(), "/", name);
    std::ofstream(path) << contents;
    return PriceAlone(text, CardNamed(path, kFp16)).time_us;
  };
  const double built_in = PriceAlone(text, CardNamed("A30", kFp16)).time_us;
  EXPECT_EQ(price("same.json", sheet), built_in);
  EXPECT_GT(
      price("capped.json", absl::StrReplaceAll(sheet, {{R"("watts": 165)", R"("watts": 40)"}})),
      1.5 * built_in);
}

}  // namespace
}  // namespace grapnel::testing
