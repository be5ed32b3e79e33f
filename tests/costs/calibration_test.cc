#include <set>

#include "absl/strings/str_replace.h"
#include "base/enum_names.h"
#include "calibration/stopwatch.h"
#include "calibration/synthetic/graphs.h"
#include "costs/cpu/coefficients.h"
#include "costs/estimator.h"
#include "costs/fitting/fitting.h"
#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

// Fixed, so that neither its kernels nor its prices depend on the host.
Cpu Server(int lanes = 16) {
  return {.model = "server",
          .threads = 2,
          .gigahertz = 3,
          .lanes = lanes,
          .pipes = 2,
          .has_bf16 = true,
          .second_cache_bytes = 1 << 20,
          .last_cache_bytes = 32 << 20,
          .memory_bytes = int64_t{1} << 34,
          .multiplies_bytes = true,
          .rates = CoreRates{200, 200, 100, 30, 40}};
}

Device WithBuiltInFits(const Cpu& cpu) {
  Device device = DeviceOf(cpu);
  device.cpu = cpu;
  return device;
}

Cost PriceOfOnlyNode(std::string_view text, const Device& device) {
  const Graph graph = Parse(text);
  return Estimator(device, Estimator::kLeaveUnpriced).Price(graph).value().nodes.at(0).cost;
}

Demand DemandOfOnlyNode(std::string_view text, const Device& device) {
  std::vector<Demand> demands;
  EXPECT_TRUE(Estimator(device, Estimator::kLeaveUnpriced).Price(Parse(text), &demands).ok());
  return demands.at(0);
}

TEST(Synthetic, GraphsSampleEveryKernelAndEachHasABuiltInFit) {
  const SyntheticGraphs graphs = SyntheticGraphs::Create(1e8).value();
  std::set<KernelId> sampled;
  for (uint32_t seed = 0; seed < 4 * SyntheticGraphs::TurnCount(); ++seed) {
    Device device = WithBuiltInFits(Server());
    device.multiplies_bytes = seed / SyntheticGraphs::TurnCount() % 2 == 0;
    const SyntheticGraph drawn = graphs.Draw(seed, device).value();
    std::vector<Demand> demands;
    const GraphCost cost =
        Estimator(drawn.device, Estimator::kLeaveUnpriced).Price(drawn.graph, &demands).value();
    for (size_t i = 0; i < demands.size(); ++i) {
      if (demands[i].terms.empty()) continue;
      sampled.insert(cost.nodes[i].cost.kernel.id);
      EXPECT_LE(demands[i].features.size(), Demand::kMaxFeatures);
      for (const int lanes : {8, 16})
        EXPECT_TRUE(BuiltInCpuFits(lanes).contains({demands[i].kind, Arithmetic::kFp32}))
            << NameOf(demands[i].kind);
    }
  }
  using enum KernelId;
  // The last two share the terms and the fit of other loops.
  const std::set<KernelId> exempt = {kUnknown, kNone, kControlFlow, kPatchCopy, kStepByStep};
  for (int id = 0; id < static_cast<int>(kGpuLoop); ++id) {
    const KernelChoice kernel{static_cast<KernelId>(id)};
    EXPECT_TRUE(sampled.contains(kernel.id) || exempt.contains(kernel.id)) << kernel.Name();
  }
}

TEST(BuiltInFits, FollowTheMeasuredRatesAndNotTheReportedClock) {
  for (const int lanes : {8, 16}) {
    const auto time_us = [&](int64_t rows, int64_t width, auto change) {
      Cpu cpu = Server(lanes);
      change(cpu);
      std::vector<Facts> in = {{{DType::kF32, Ints{rows, width}}},
                               {{DType::kF32, Ints{width, width}}}};
      in[1].constant.emplace();
      return Estimator(WithBuiltInFits(cpu), Estimator::kLeaveUnpriced)
          .Price({op::MatMul{}, in, {in[0].type}})
          .time_us;
    };
    // 268 MFLOP at 400 GFLOP/s, and 268 MB at 40 GB/s.
    const double product_us = time_us(512, 512, [](Cpu&) {}),
                 stream_us = time_us(1, 8192, [](Cpu&) {});
    EXPECT_NEAR(product_us / 671, 1.1, 0.2);
    EXPECT_NEAR(stream_us / 6711, 1.05, 0.3);
    EXPECT_NEAR(time_us(512, 512, [](Cpu& cpu) { cpu.rates->gflops /= 2; }) / product_us, 2, 0.25);
    EXPECT_NEAR(time_us(512, 512, [](Cpu& cpu) { cpu.gigahertz /= 2; }) / product_us, 1, 0.01);
    EXPECT_NEAR(time_us(1, 8192, [](Cpu& cpu) { cpu.rates->shared_memory /= 2; }) / stream_us, 2,
                0.3);
  }
}

TEST(BuiltInFits, TakeNoPartInChoosingFusions) {
  const char* block =
      "conv(relu(conv{padding=same filter=depthwise}(f32[1,28,28,96], #f32[3,3,96,1])), "
      "#f32[1,1,96,24])";
  const auto prices = [&](const Device& device) {
    Graph graph = Parse(block);
    std::vector<double> times;
    const std::vector<Decision> decisions = RunPipeline(graph, {Target::kCpu, device}).value();
    times.reserve(decisions.size());
    for (const Decision& decision : decisions) times.push_back(decision.after_us.value_or(0));
    return times;
  };
  EXPECT_THAT(prices(DeviceOf(Server())), ::testing::Contains(::testing::Gt(0)));
  EXPECT_EQ(prices(WithBuiltInFits(Server())), prices(DeviceOf(Server())));
}

// One sample in five takes 1.8 times as long, for no reason that the features show.
TEST(Fitting, ACpusFitMakesSumsRightAndCoversOnlyWhatIsNearASample) {
  Device device = WithBuiltInFits(Server());
  const auto product = [](int rows, int width) {
    return absl::StrCat("matmul(f32[", rows, ",", width, "], #f32[", width, ",", width, "])");
  };
  std::vector<Sample> samples;
  for (const Demand& demand :
       {DemandOfOnlyNode(product(4, 512), device), DemandOfOnlyNode(product(4096, 32), device)}) {
    for (uint64_t i = 0; i < 100; ++i) samples.push_back({demand, i % 5 == 0 ? 90.0 : 50.0, i});
  }
  device.profile = std::make_shared<Profile>(Server(), "", 0, 0, FitSamples(samples, {}));
  EXPECT_NEAR(PriceOfOnlyNode(product(4, 512), device).time_us, 58, 1.5);
  EXPECT_EQ(PriceOfOnlyNode(product(6, 400), device).basis, Basis::kCalibrated);
  // Each of its sizes was measured, but never beside the others.
  EXPECT_EQ(PriceOfOnlyNode(product(4096, 512), device).basis, Basis::kExtrapolated);
  // A class that the profile lacks takes the built-in fit.
  const Cost other = PriceOfOnlyNode("tanh(f32[99999])", device);
  EXPECT_EQ(other.basis, Basis::kExtrapolated);
  EXPECT_EQ(other.time_us, PriceOfOnlyNode("tanh(f32[99999])", WithBuiltInFits(Server())).time_us);
}

TEST(Measurements, CarryOverToOtherBatchesAndNotToOtherLayers) {
  const Device plain = WithBuiltInFits(Server());
  const auto layer = [](int batch, int channels) {
    return absl::StrCat("conv(f32[", batch, ",14,14,", channels, "], #f32[1,1,", channels, ",64])");
  };
  const Demand measured = DemandOfOnlyNode(layer(1, 64), plain);
  Profile profile{Server()};
  for (const float factor : {5.0F, 2.0F})
    AddMeasurement({measured.likeness, factor},
                   profile.measurements[{measured.kind, measured.arithmetic}]);
  Device learned = plain;
  learned.profile = std::make_shared<Profile>(ParseProfile(PrintProfile(profile).value()).value());
  const auto factor = [&](const std::string& text) {
    return PriceOfOnlyNode(text, learned).time_us / PriceOfOnlyNode(text, plain).time_us;
  };
  EXPECT_NEAR(factor(layer(1, 64)), 2, 0.01);
  EXPECT_NEAR(factor(layer(4, 64)), 1.93, 0.05);
  EXPECT_EQ(factor(layer(1, 256)), 1);
  EXPECT_EQ(PriceOfOnlyNode(layer(4, 64), learned).basis, Basis::kCalibrated);
  EXPECT_EQ(PriceOfOnlyNode(layer(1, 256), learned).basis, Basis::kExtrapolated);
}

TEST(Profile, KeepsACpusCoefficientsByName) {
  ASSERT_EQ(AllNames<CpuCoefficient>().size(), kCpuCoefficientCount);
  Profile profile{Server()};
  Fit& fit = profile.fits[{KernelClass::kDirect, Arithmetic::kFp32}];
  fit.samples = 1, fit.coefficients[kProducts] = 2, fit.coefficients[kSteps] = 3,
  fit.coefficients[kSide] = 4;
  fit.cells = {{1, 2, 3, 4}};
  const std::string text = PrintProfile(profile).value();
  const auto reread =
      [&](const std::vector<std::pair<std::string_view, std::string_view>>& changes) {
        return ParseProfile(absl::StrReplaceAll(text, changes));
      };
  const Fit swapped =
      reread({{R"("products","steps")", R"("steps","products")"}, {R"("side")", R"("gone")"}})
          ->fits.begin()
          ->second;
  EXPECT_EQ(swapped.coefficients[kProducts], 3);
  EXPECT_EQ(swapped.coefficients[kSteps], 2);
  EXPECT_LT(swapped.coefficients[kSide], 1e-9);
  EXPECT_EQ(swapped.cells, fit.cells);
  EXPECT_THAT(reread({{R"("gflops":200)", R"("gflops":0)"}}).status().message(),
              HasSubstr("cpu.rates.gflops"));
  EXPECT_THAT(reread({{"AQIDBA==", "AQID"}}).status().message(), HasSubstr("fits[0]: field cells"));
}

TEST(Stopwatch, TakesOutASlowerPaceAndPassesOverADisturbedVisit) {
  const auto visit = [](double pace_us, float first, float second) {
    return Visit{pace_us, {"a", "b"}, {{first, second}, {3 * first, second}}};
  };
  const std::vector<Visit> visits = {visit(11, 110, 55), visit(30, 400, 300), visit(10.5, 105, 90)};
  const QuietTimes times = QuietTimes::Of(visits, /*quiet_pace_us=*/10);
  EXPECT_NEAR(times.step_us.at("a"), 100, 1e-3);
  EXPECT_NEAR(times.step_us.at("b"), 50, 1e-3);
  EXPECT_NEAR(times.run_us, 150, 1e-3);
}

}  // namespace
}  // namespace grapnel::testing
