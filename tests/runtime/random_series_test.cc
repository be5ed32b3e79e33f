#include <set>

#include "graph/editing/counted_loop.h"
#include "tests/support/harness.h"
#include "workflows/sessions/shaped_sessions.h"

namespace grapnel::testing {
namespace {

// The first number of each run of a new session, whose x has each of these lengths in turn.
std::vector<double> FirstDraws(const Graph& graph, BackendKind backend, const Ints& lengths) {
  const auto sessions = ShapedSessions::Create({graph.Clone()}, {{backend}}).value();
  std::vector<double> draws;
  for (const int64_t length : lengths) {
    const TensorMap feeds = {
        {"x", Tensor::FromReals(DType::kF32, {length}, std::vector(length, 1.0))}};
    const auto run = [&](Session& session) {
      draws.push_back(session.Run(feeds).value().at("y").FirstReal());
      return absl::OkStatus();
    };
    EXPECT_EQ(sessions->With(ShapesOf(feeds), feeds, run), absl::OkStatus());
  }
  return draws;
}

TEST(RandomSeries, GoesOnThroughNewSizesAndDroppedPlans) {
  const Ints lengths = {1, 2, 3, 4, 5, 6, 7, 1, 2, 2};
  for (const char* text : {"x = f32[?]; y = random{seed=3}(shape(x)); y",
                           "x = f32[?]; y = random{normal}(shape(x)); y",
                           "x = f32[?]; y = random(shape(non_zero(x))); y"}) {
    for (const BackendKind backend : {BackendKind::kCpu, BackendKind::kReference}) {
      const std::vector<double> draws = FirstDraws(Parse(text), backend, lengths);
      EXPECT_EQ(std::set(draws.begin(), draws.end()).size(), lengths.size()) << text;
      EXPECT_EQ(draws, FirstDraws(Parse(text), backend, Ints(lengths.size(), 3))) << text;
    }
  }
}

TEST(RandomSeries, GoesOnInALoopWhoseTensorGrows) {
  Graph graph;
  ArrayBuilder build(graph, "growing");
  CountedLoop loop(build, "loop", build.Index(6));
  const Expr drawn = (loop.counter() + 1).ExpandDims(0).Then(op::Random{});
  Value* firsts =
      loop.Collect(drawn.Then(op::Gather{}, {loop.body().Index(0), loop.body().Index(0)}));
  loop.Finish();
  ASSERT_EQ(AddOutput(graph, "y", loop.Stacked(firsts)), absl::OkStatus());
  const std::vector<double> draws = TryRun(graph, {}, {}).value().at("y").ToReals();
  EXPECT_EQ(std::set(draws.begin(), draws.end()).size(), 6);
}

}  // namespace
}  // namespace grapnel::testing
