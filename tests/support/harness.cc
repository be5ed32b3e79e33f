#include "tests/support/harness.h"

#include "costs/estimator.h"
#include "hwy/targets.h"
#include "optimizers/specialization/specialize.h"
#include "runtime/random_feeds.h"
#include "runtime/verification/compare.h"

namespace grapnel::testing {

std::vector<int64_t> PerInstructionSet::All() {
  return {HWY_AVX3_ZEN4, HWY_AVX3, HWY_AVX2, HWY_STATIC_TARGET};
}

void PerInstructionSet::SetUp() {
  // Better targets have lower bits.
  const int64_t allowed = hwy::SupportedTargets() & -GetParam();
  if ((allowed & GetParam()) == 0)
    GTEST_SKIP() << "this processor lacks " << hwy::TargetName(GetParam());
  hwy::SetSupportedTargetsForTest(allowed);
}

void PerInstructionSet::TearDown() { hwy::SetSupportedTargetsForTest(0); }

TensorMap RandomFeeds(const Graph& graph) {
  ShapeMap shapes;
  for (const Node* input : graph.NodesOf<op::Input>()) {
    Shape& shape = shapes[input->As<op::Input>()->tensor] = input->output()->shape();
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (!shape[axis].known()) shape.at(axis) = axis == 0 ? 2 : 9;
    }
  }
  TensorMap feeds;
  EXPECT_EQ(FillRandomFeeds(graph, shapes, feeds), absl::OkStatus());
  return feeds;
}

absl::StatusOr<TensorMap> TryRun(const Graph& graph, const TensorMap& feeds,
                                 const SessionOptions& options) {
  ASSIGN_OR_RETURN(Graph pinned, Specialize(graph, ShapesOf(feeds), feeds));
  ASSIGN_OR_RETURN(const auto session, Session::Create(std::move(pinned), options));
  return session->Run(feeds);
}

::testing::AssertionResult SameResults(const Graph& actual, const Graph& expected, double tolerance,
                                       int threads) {
  const TensorMap feeds = RandomFeeds(expected);
  const TensorMap got = TryRun(actual, feeds, {BackendKind::kCpu, threads}).value();
  const TensorMap wanted = TryRun(expected, feeds, {BackendKind::kReference}).value();
  for (const auto& [name, tensor] : wanted) {
    const double error = Compare(got.at(name), tensor).error;
    if (error > tolerance) return ::testing::AssertionFailure() << name << " is off by " << error;
  }
  return ::testing::AssertionSuccess();
}

std::vector<double> ValuesOf(std::string_view text, BackendKind backend) {
  const Graph graph = Parse(text);
  const TensorMap results = TryRun(graph, {}, {backend, 2}).value();
  std::vector<double> values;
  for (const Node* output : graph.NodesOf<op::Output>()) {
    std::ranges::copy(results.at(output->As<op::Output>()->tensor).ToReals(),
                      std::back_inserter(values));
  }
  return values;
}

std::vector<std::string> KernelsOf(const Graph& graph, const SessionOptions& options) {
  const auto session = Session::Create(graph.Clone(), options).value();
  std::vector<std::string> kernels;
  for (const Session::Step& step : session->steps()) kernels.push_back(step.kernel);
  return kernels;
}

::testing::AssertionResult RunsWhatIsPriced(const Session& session, const Device& device) {
  const GraphCost cost =
      Estimator(device, Estimator::kLeaveUnpriced).Price(session.graph()).value();
  std::vector<std::string> priced, run;
  for (const auto& [node, price] : cost.nodes) {
    if (price.kernel.id != KernelId::kNone)
      priced.push_back(node->name() + ": " + price.kernel.Name());
  }
  for (const Session::Step& step : session.steps())
    run.push_back(step.node->name() + ": " + step.kernel);
  if (priced == run) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << ::testing::PrintToString(priced) << " was priced, and "
                                       << ::testing::PrintToString(run) << " runs";
}

Optimized Optimize(std::string_view text, Target target, const Device& device) {
  const Graph original = Parse(text);
  Optimized result{original.Clone()};
  PipelineOptions options{target, device};
  if (device.lanes == 0) {
    for (const std::string_view name : kCompositePasses) options.disabled.emplace(name);
  }
  const std::vector<Decision> decisions = RunPipeline(result.graph, options).value();
  for (const Decision& decision : decisions) {
    if (!decision.applied) result.refusals += decision.reason + "\n";
  }
  result.expression = Expression(result.graph);
  if (original.VerbatimNodes().empty()) {
    EXPECT_TRUE(SameResults(result.graph, original)) << text;
  }
  return result;
}

}  // namespace grapnel::testing
