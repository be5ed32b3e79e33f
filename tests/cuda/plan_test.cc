#include "tests/cuda/emulated_gpu.h"
#include "tests/support/harness.h"
#include "tests/support/random_graphs.h"
#include "tests/support/random_ops.h"

namespace grapnel::testing {
namespace {

TEST(GpuPlan, ASessionRunsTheKernelsThatWerePriced) {
  int detours = 0;
  for (int seed = 0; seed < 40; ++seed) {
    Draw draw(seed);
    const SessionOptions options{.backend = BackendKind::kCuda,
                                 .precision = seed % 2 ? Precision::kFp32 : Precision::kFp16,
                                 .gpu = std::make_shared<EmulatedGpu>()};
    for (const std::string& text :
         {RandomBatchedMatMul(draw), RandomElementwise(draw), RandomReductions(draw),
          RandomMovement(draw), RandomSmallWindows(draw), RandomSmallBatchNorm(draw)}) {
      const auto session = Session::Create(Parse(text), options);
      ASSERT_EQ(session.status(), absl::OkStatus()) << text;
      EXPECT_TRUE(RunsWhatIsPriced(**session, DataSheetGpu(options.precision))) << text;
      detours += std::ranges::count((*session)->steps(), "host: reference", &Session::Step::kernel);
    }
  }
  EXPECT_GT(detours, 0);
}

TEST(GpuPlan, ANodeThatLeavesTheCardPaysForItsCopies) {
  const Graph graph = Parse("y = lrn(f32[1,10,100,1000]); y");
  const auto price = [&](const Device& device) {
    return Estimator(device, Estimator::kLeaveUnpriced).Price(*graph.Find("y"));
  };
  const Cost detour = price(SessionOptions{.backend = BackendKind::kCuda}.device());
  EXPECT_EQ(detour.kernel.Name(), "host: reference");
  EXPECT_GT(detour.time_us, 8e6 / Link().gigabytes_per_second / 1e3);
  EXPECT_LT(price(DataSheetGpu(Precision::kFp32)).time_us, 10);
}

}  // namespace
}  // namespace grapnel::testing
