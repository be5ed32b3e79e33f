#include "graph/editing/counted_loop.h"
#include "tests/support/harness.h"

// Graphs whose sizes or trips are found as they run.

namespace grapnel::testing {
namespace {

// Doubles x `n` times, and gives every step.
Graph Doubling(std::optional<int64_t> trips) {
  Graph graph;
  ArrayBuilder build(graph, "doubling");
  Value* limit =
      trips ? build.Index(*trips) : build.Add(op::Input{"n", {DType::kI64, Shape::Scalar()}}, {});
  CountedLoop loop(build, "loop", limit);
  const Expr x = loop.Carry(build.Add(op::Input{"x", {DType::kF32, Ints{2}}}, {}));
  loop.Update(x, x * 2);
  Value* steps = loop.Collect(x);
  loop.Finish();
  EXPECT_TRUE(AddOutput(graph, "steps", loop.Stacked(steps)).ok());
  return Specialize(graph, {}, {}).value();
}

TensorMap Feeds(int64_t trips) {
  return {{"n", Tensor::FromInts(DType::kI64, {}, {trips})},
          {"x", Tensor::FromReals(DType::kF32, {2}, {1, 3})}};
}

TEST(DynamicSession, OneSessionRunsAnyNumberOfTrips) {
  const auto session = Session::Create(Doubling(std::nullopt), {}).value();
  EXPECT_THAT(session->Run(Feeds(3))->at("steps").ToReals(), ElementsAre(1, 3, 2, 6, 4, 12));
  EXPECT_THAT(session->Run(Feeds(0))->at("steps").dims(), ElementsAre(0, 2));
  EXPECT_THAT(session->Run(Feeds(1))->at("steps").ToReals(), ElementsAre(1, 3));
}

TEST(DynamicSession, CancellingStopsAnEndlessLoop) {
  const auto session = Session::Create(Doubling(std::nullopt), {}).value();
  int asked = 0;
  const RunControl control{.is_cancelled = [&] { return ++asked > 1000; }};
  EXPECT_TRUE(absl::IsCancelled(session->Run(Feeds(INT64_MAX), control).status()));
  EXPECT_THAT(session->Run(Feeds(2))->at("steps").ToReals(), ElementsAre(1, 3, 2, 6));
}

TEST(DynamicSession, KnownTripsGiveSizesAndMultiplyThePrice) {
  const Graph once = Doubling(1), often = Doubling(10);
  EXPECT_EQ(often.NodesOf<op::Output>()[0]->input(0)->shape().ToString(), "[10,2]");
  const Estimator estimator(TestDevice(), Estimator::kLeaveUnpriced);
  EXPECT_EQ(estimator.Price(often)->work.flops, 10 * estimator.Price(once)->work.flops);
  EXPECT_EQ(estimator.Price(often)->FirstUnknown(), nullptr);
  EXPECT_NE(estimator.Price(Doubling(std::nullopt))->FirstUnknown(), nullptr);
}

TEST(DynamicSession, KernelsFollowTheSizesThatASearchFinds) {
  const auto session =
      Session::Create(
          Parse("x = f32[4]; at = transpose(non_zero(x), <1,0>); neg(gather_nd(x, at))"), {})
          .value();
  const auto found = [&](const std::vector<double>& x) {
    return session->Run({{"x", Tensor::FromReals(DType::kF32, {4}, x)}})->begin()->second.ToReals();
  };
  EXPECT_THAT(found({0, 2, 0, 3}), ElementsAre(-2, -3));
  EXPECT_THAT(found({0, 0, 0, 0}), ElementsAre());
  EXPECT_THAT(found({1, 2, 0, 3}), ElementsAre(-1, -2, -3));
}

TEST(DynamicSession, EachRunDrawsAnewInASeriesThatRepeats) {
  const Graph graph = Parse("random{seed=7}(<5>)");
  const auto first = Session::Over(graph, {}).value(), second = Session::Over(graph, {}).value();
  const auto draw = [](Session& session) { return session.Run({})->begin()->second.ToReals(); };
  const std::vector<double> drawn = draw(*first);
  EXPECT_NE(draw(*first), drawn);
  EXPECT_EQ(draw(*second), drawn);
}

}  // namespace
}  // namespace grapnel::testing
