#include "costs/planner.h"
#include "plan/tables/gpu_storage.h"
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

std::vector<std::string> NamesOf(const absl::flat_hash_set<const Value*>& values) {
  std::vector<std::string> names;
  for (const Value* value : values) names.push_back(value->node()->name());
  std::ranges::sort(names);
  return names;
}

TEST(GpuPlan, NarrowsWhatProductsMakeOrAloneRead) {
  const Graph graph = Parse(R"(
      w = #f32[8,8]; made = matmul(f32[1,4,8], w); kept = relu(made); squared = square(kept);
      mixed = add(squared, made); read = exp(mixed); matrix = matmul(reshape(neg(mixed), <4,8>), w);
      neg(matrix); fetched = matmul(read, w); fetched)");
  EXPECT_THAT(
      NamesOf(MakePlan(graph, DataSheetGpu(Precision::kFp16))->narrowed),
      ::testing::AllOf(
          ::testing::IsSupersetOf({"made", "kept", "read"}),
          Not(::testing::Contains(::testing::AnyOf("squared", "mixed", "matrix", "fetched")))));
}

TEST(GpuPlan, NarrowsANormOnlyIfAProductReadsIt) {
  for (const auto& [reader, narrows] :
       {std::pair("add(matmul(n, #f32[64,64]), n)", true), {"exp(n)", false}}) {
    const Graph graph =
        Optimize(
            absl::StrCat("x = f32[2,9,64];"
                         "n = div(x, sqrt(add(reduce_mean{keep_dims}(square(x), <-1>), 0.1)));",
                         reader),
            Target::kCpu, VectorDevice())
            .graph;
    const Value* norm = graph.NodesOf<op::Composite>().at(0)->output();
    EXPECT_EQ(MakePlan(graph, DataSheetGpu(Precision::kFp16))->narrowed.contains(norm), narrows);
  }
}

TEST(GpuPlan, OnlyLongStretchesOfDenseConvolutionsAreChannelsFirst) {
  const auto chosen = [](const std::string& rest) {
    const Graph graph = Parse(
        "w = #f32[1,1,4,4]; a = conv(f32[1,5,5,4], w); b = conv(a, w); c = conv(b, w);" + rest);
    return NamesOf(ValuesToStoreChannelsFirst(
        graph, MakePlan(graph, DataSheetGpu(Precision::kFp32))->kernels));
  };
  EXPECT_THAT(chosen("d = conv{side}(c, w, a); conv(d, w)"), ElementsAre("a", "b", "c", "d"));
  EXPECT_THAT(chosen("d = conv(c, w); conv(d, w); neg(b)"), ElementsAre());
  EXPECT_THAT(chosen("d = conv(c, #f32[1,1,1,4]); conv(d, w)"), ElementsAre());
}

TEST(GpuPlan, ANodeThatLeavesTheCardPaysForItsCopies) {
  const Graph graph = Parse("y = lrn{bias=0}(f32[1,10,100,1000]); y");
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
