#include "absl/strings/str_cat.h"
#include "formats/files.h"
#include "graph/step.h"
#include "optimizers/memory/fit.h"
#include "optimizers/pipeline.h"
#include "optimizers/training/derive.h"
#include "tests/support/harness.h"
#include "tests/support/text_graph.h"

namespace grapnel::testing {
namespace {

// Residual blocks of random widths, with dropout, views and a batch norm.
Graph RandomStep(unsigned seed, int blocks) {
  Draw draw(seed);
  std::string text = "x = f32[64,16]; h0 = tanh(x);";
  for (int i = 0; i < blocks; ++i) {
    const int64_t width = draw.Pick({8, 16, 32});
    std::string inner = absl::StrCat(draw.Pick({"relu", "gelu", "sigmoid"}), "(matmul(h", i,
                                     ", #f32[16,", width, "]))");
    if (draw.Chance(30))
      inner = absl::StrCat("reshape(batch_norm{training}(reshape(", inner,
                           ", <4,4,-1,8>), +f32[8], #f32[8], #f32[8], +f32[8]), <64,-1>)");
    if (draw.Chance(20))
      inner = absl::StrCat("mul(", inner, ", random{seed=", i, "}(<64,", width, ">))");
    absl::StrAppend(&text, "h", i + 1, " = add(h", i, ", matmul(", inner, ", #f32[", width,
                    ",16]));");
  }
  const TrainingOptions options{
      .optimizer = draw.Pick({std::optional<UpdateRule>(), std::optional(UpdateRule::kAdam)})};
  const Graph step = DeriveStep(Parse(absl::StrCat(text, "h", blocks)), {}, options).value();
  Graph graph = Specialize(step, {}, {}).value();
  RunPipeline(graph, {Target::kCpu, VectorDevice()}).value();
  return graph;
}

TensorMap ResultsOnCpu(const Graph& graph, const Graph& fed_like) {
  TensorMap feeds = RandomFeeds(fed_like);
  std::erase_if(
      feeds, [&](const auto& feed) { return !FindInput(fed_like, feed.first)->inputs().empty(); });
  return TryRun(graph, feeds, {.threads = 2}).value();
}

TEST(FitInMemory, KeepsToTheBudgetAndChangesNoBit) {
  const Estimator estimator(VectorDevice(), Estimator::kLeaveUnpriced);
  for (unsigned seed = 0; seed < 6; ++seed) {
    const Graph graph = RandomStep(seed, 12);
    const GraphCost whole = estimator.Price(graph).value();
    const std::vector<MemoryPoint> curve = TimeAgainstMemory(graph, estimator).value();
    EXPECT_LT(curve.back().peak_bytes,
              whole.peak_bytes() - (whole.plan.arena_bytes - whole.plan.updated_bytes) / 3);
    const TensorMap wanted = ResultsOnCpu(graph, graph);
    for (const int64_t budget :
         {(curve.back().peak_bytes + whole.peak_bytes()) / 2, curve.back().peak_bytes}) {
      const FittedGraph fitted = FitInMemory(graph, estimator.device(), budget).value();
      EXPECT_GT(fitted.repeated_nodes, 0);
      // It keeps its schedule through a file and the optimizer.
      const absl::Cord file = SerializeModel(fitted.graph, ModelFormat::kNative).value();
      Graph stored = ParseModel(SharedBytes::FromCord(file), "step", {}).value().graph;
      RunPipeline(stored, {Target::kCpu, VectorDevice()}).value();
      EXPECT_LE(estimator.Price(stored)->peak_bytes(), budget) << seed;
      for (const auto& [name, got] : ResultsOnCpu(stored, graph))
        EXPECT_TRUE(got.bytes().view == wanted.at(name).bytes().view)
            << name << " with seed " << seed;
    }
  }
}

TEST(FitInMemory, SaysTheLeastThatFits) {
  const Estimator estimator(VectorDevice(), Estimator::kLeaveUnpriced);
  const Graph graph = RandomStep(1, 4);
  const int64_t least = TimeAgainstMemory(graph, estimator)->back().peak_bytes;
  EXPECT_THAT(FitInMemory(graph, estimator.device(), 1000).status().message(),
              HasSubstr(absl::StrCat("the least that it fits in is ", least)));
  EXPECT_FALSE(HasFixedOrder(FitInMemory(graph, estimator.device(), kSaturated)->graph));
}

TEST(FitInMemory, RepeatsWhatIsCheapestInInferenceToo) {
  // Both `cheap` and `dear` wait for the end, and there is room for one of them.
  const Graph graph = Parse(
      "x = f32[256,256]; w = #f32[256,256]; cheap = abs(x); dear = matmul(x, w); a = matmul(cheap, "
      "dear);"
      "b = matmul(a, a); c = matmul(a, b); matmul(matmul(c, cheap), dear)");
  const Estimator estimator(TestDevice(), Estimator::kLeaveUnpriced);
  const FittedGraph fitted =
      FitInMemory(graph, estimator.device(), estimator.Price(graph)->peak_bytes() - 1).value();
  EXPECT_EQ(fitted.repeated_nodes, 1);
  EXPECT_NE(fitted.graph.Find("cheap/again"), nullptr);
}

}  // namespace
}  // namespace grapnel::testing
