#include "costs/profiles/profile.h"
#include "tests/support/harness.h"
#include "tests/support/random_graphs.h"
#include "tests/support/random_ops.h"

namespace grapnel::testing {
namespace {

Cost PriceOfY(std::string_view text, const Device& device = VectorDevice()) {
  return Estimator(device, Estimator::kLeaveUnpriced).Price(*Parse(text).Find("y"));
}

TEST(Plan, ASessionRunsTheKernelsThatWerePriced) {
  std::set<std::string> seen;
  for (int seed = 0; seed < 60; ++seed) {
    Draw draw(seed);
    const SessionOptions options{.threads = 1 + seed % 3, .own_convolutions = seed % 4 > 0};
    for (const std::string& text :
         {RandomBatchedMatMul(draw), RandomElementwise(draw), RandomReductions(draw),
          RandomMovement(draw), RandomConv(draw).WithBackprops(draw), RandomPlanarConv(draw),
          RandomSmallWindows(draw), RandomSmallBatchNorm(draw)}) {
      Graph graph = Parse(text);
      if (seed % 2 == 0) RunPipeline(graph, {Target::kCpu, options.device()}).value();
      const auto session = Session::Create(std::move(graph), options).value();
      EXPECT_TRUE(RunsWhatIsPriced(*session, options.device())) << text;
      for (const Session::Step& step : session->steps()) seen.insert(step.kernel);
    }
  }
  EXPECT_THAT(seen, ::testing::IsSupersetOf({"reference", "strided copy", "vector loop",
                                             "vector window", "onednn", "direct", "depthwise"}));
}

TEST(Plan, AProductInDoublesIsPricedOnTheReferenceLoops) {
  const Cost floats = PriceOfY("y = matmul(f32[256,256], f32[256,256]); y"),
             doubles = PriceOfY("y = matmul(f64[256,256], f64[256,256]); y");
  EXPECT_THAT(floats.kernel.Name(), ::testing::AnyOf("onednn", "direct"));
  EXPECT_EQ(doubles.kernel.Name(), "reference");
  EXPECT_GT(doubles.time_us, 50 * floats.time_us);
}

TEST(Plan, CopiesToAnotherLayoutArePriced) {
  const Cost last = PriceOfY("y = pool{size=2,2}(f32[1,64,64,64]); y"),
             first = PriceOfY("y = pool{size=2,2 layout=channels_first}(f32[1,64,64,64]); y");
  EXPECT_EQ(first.kernel.Name(), "vector window, converted");
  EXPECT_EQ(first.work.bytes, last.work.bytes);
  EXPECT_NEAR(first.time_us, 3 * last.time_us, 0.05 * first.time_us);
  EXPECT_EQ(first.memory.scratch_bytes, last.work.bytes);
}

// A profile that has measured everything, and found one class of kernels a hundred times slower.
Device DeviceThatIsSlowAt(std::initializer_list<KernelClass> slow) {
  Profile profile{HostCpu(2)};
  for (const KernelClass kind :
       {KernelClass::kConv, KernelClass::kDirect, KernelClass::kWinograd}) {
    Fit& fit = profile.fits[{kind, Arithmetic::kFp32}];
    fit.samples = 1;
    fit.coefficients.fill(std::ranges::count(slow, kind) > 0 ? 100 : 1);
  }
  Device device = HostDevice(2);
  device.profile = std::make_shared<Profile>(profile);
  return device;
}

TEST(Plan, ACalibrationChoosesBetweenTheConvolutions) {
  using enum KernelClass;
  const std::string layer = "y = conv(f32[1,30,30,64], #f32[3,3,64,64]); y";
  const auto kernel_run = [&](const Device& device) {
    return KernelsOf(Parse(layer), {.threads = 2, .priced_as = device}).back();
  };
  EXPECT_EQ(kernel_run(DeviceThatIsSlowAt({kDirect, kWinograd})), "onednn");
  EXPECT_EQ(kernel_run(DeviceThatIsSlowAt({kConv, kWinograd})), "direct");
  EXPECT_THAT(kernel_run(DeviceThatIsSlowAt({kConv, kDirect})), HasSubstr("winograd"));

  Device of_another_cpu = DeviceThatIsSlowAt({kDirect, kWinograd});
  of_another_cpu.profile_fits = false;
  EXPECT_EQ(kernel_run(of_another_cpu), kernel_run(HostDevice(2)));
}

}  // namespace
}  // namespace grapnel::testing
