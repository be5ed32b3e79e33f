#include "runtime/dynamic/stretch.h"

#include "plan/memory/schedule.h"
#include "runtime/verification/compare.h"
#include "tests/support/harness.h"
#include "tests/support/text_graph.h"

namespace grapnel::testing {
namespace {

std::vector<size_t> GroupSizes(const Graph& graph) {
  std::vector<const Node*> order;
  const std::vector<Node*> scheduled = Schedule(graph).value();
  for (const Node* node : scheduled) {
    if (!node->Is<op::Input, op::Constant, op::Output>()) order.push_back(node);
  }
  std::vector<size_t> sizes;
  for (const auto& group : GroupIntoStretches(order)) sizes.push_back(group.size());
  return sizes;
}

// Only the sum over the open length must be interpreted.
std::string AroundAnOpenSum(int rows) {
  return absl::StrCat(
      "x = f32[", rows,
      ",8]; a = tanh(matmul(x, #f32[8,8])); b = relu(add(a, x));"
      "open = reduce_sum(f32[?,8], <0>); c = mul(add(b, open), a); y = neg(sigmoid(c)); y; b");
}

TEST(Stretches, TakeSmallNodesWhoseSizesAreKnown) {
  EXPECT_THAT(GroupSizes(Parse(AroundAnOpenSum(3))), ElementsAre(4, 1, 4));
  EXPECT_THAT(GroupSizes(Parse(AroundAnOpenSum(40000))), ::testing::Each(1));
}

TEST(Stretches, GiveTheReferencesResultsAndListEachNodeAsAStep) {
  const Graph graph = Parse(AroundAnOpenSum(3));
  EXPECT_TRUE(SameResults(graph, graph));
  const auto session = Session::Over(graph, {}).value();
  ASSERT_FALSE(session->is_static());
  ASSERT_TRUE(session->Run(RandomFeeds(graph)).ok());
  EXPECT_EQ(session->steps().size(), 9);
  for (const Session::Step& step : session->steps()) {
    EXPECT_EQ(graph.Find(step.node->name()), step.node);
    EXPECT_GT(step.last_run_us, 0) << step.node->name();
  }
}

// All three have operands of the same types. The second has another scale, and the third reads its
// values by other axes.
TEST(LateKernels, OfAttentionShareABindingOnlyWhereItIsTheSame) {
  Graph graph = Parse("q = f32[2,2,1,8]; k = f32[2,2,8,?]; v = f32[2,2,?,8]; q; k; v");
  const auto list = [&](const Ints& axes) {
    return graph.AddConstant("axes", Tensor::Indices(axes));
  };
  const Ints same = {0, 1, 2, 3};
  for (const auto& [scale, value_axes] :
       {std::pair(1.0, same), {0.25, same}, {1.0, Ints{1, 0, 2, 3}}}) {
    Node* attention =
        graph
            .Add("attention", AttentionBody().ToOp(),
                 {graph.Find("q")->output(), graph.Find("k")->output(), graph.Find("v")->output(),
                  list(same), list(same), list(value_axes), list(same),
                  graph.AddConstant("scale", Tensor::Scalar(DType::kF32, scale))})
            .value();
    ASSERT_TRUE(AddOutput(graph, attention->name(), attention->output()).ok());
  }
  const auto session = Session::Over(graph, {}).value();
  const TensorMap feeds = RandomFeeds(graph), results = session->Run(feeds).value();
  const TensorMap reference = TryRun(graph, feeds, {BackendKind::kReference}).value();
  for (const auto& [name, expected] : reference)
    EXPECT_LT(Compare(results.at(name), expected).error, 1e-5) << name;
  EXPECT_EQ(session->steps().back().kernel, "attention");
}

}  // namespace
}  // namespace grapnel::testing
