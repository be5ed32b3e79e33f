#include "workflows/sessions/shaped_sessions.h"

#include <future>

#include "costs/devices/hardware.h"
#include "graph/op_traits.h"
#include "kernels/packed_weights.h"
#include "runtime/random_feeds.h"
#include "runtime/verification/compare.h"
#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

TEST(PackedWeights, AreSharedWhileAKernelHoldsThem) {
  PackedWeights weights;
  const Tensor a = Tensor::Scalar(DType::kF32, 1), b = Tensor::Scalar(DType::kF32, 1);
  int packings = 0;
  const auto get = [&](const Tensor& source, const std::string& form) {
    return weights.Get({source}, form, 64, [&](std::byte*) { ++packings; }).value();
  };
  std::shared_ptr<std::byte> held = get(a, "rows");
  EXPECT_EQ(get(a, "rows"), held);
  EXPECT_EQ(packings, 1);
  EXPECT_NE(get(a, "columns"), held);
  EXPECT_NE(get(b, "rows"), held);
  held.reset();
  get(a, "rows");
  EXPECT_EQ(packings, 4);
}

std::unique_ptr<ShapedSessions> SessionsOf(std::string_view text, int threads = 2) {
  return ShapedSessions::Create({Parse(text)}, {{.threads = threads}}).value();
}

TEST(ShapedSessions, AreRightAtEverySizeWhileTheyShareWeights) {
  // One filter serves with two biases, and one matrix both ways round.
  const std::string text = R"(
      x = f32[?,?,?,32]; w = #f32[3,3,32,32]; m = #f32[32,32];
      a = relu(bias_add(conv{padding=same}(x, w), #f32[32]));
      b = mul(bias_add(conv{padding=same}(a, w), #f32[32]), +f32[32]);
      c = conv(relu(conv(b, #f32[1,1,32,72])), #f32[1,1,72,32]);
      y = matmul{transpose_b}(matmul(reshape(c, <-1,32>), m), m); y)";
  const Graph graph = Parse(text);
  const auto sessions = ShapedSessions::Create({graph.Clone()}, {{.threads = 2}}).value();
  Draw draw(0);
  for (int request = 0; request < 12; ++request) {
    const ShapeMap shapes = {
        {"x", Ints{draw.Between(1, 2), draw.Pick({1, 3, 14}), draw.Pick({2, 15}), 32}}};
    TensorMap feeds;
    ASSERT_EQ(FillRandomFeeds(graph, shapes, feeds), absl::OkStatus());
    const Tensor expected = TryRun(graph, feeds, {BackendKind::kReference}).value().at("y");
    const auto check = [&](Session& session) {
      EXPECT_LT(Compare(session.Run(feeds).value().at("y"), expected).error, 1e-4) << request;
      return absl::OkStatus();
    };
    EXPECT_EQ(sessions->With(shapes, feeds, check), absl::OkStatus());
  }
}

TEST(ShapedSessions, FoldWeightsOnce) {
  const auto sessions = SessionsOf("x = f32[?,8]; matmul(x, transpose(#f32[4,8], <1,0>))");
  std::set<const void*> addresses;
  for (const int64_t rows : {1, 2, 3}) {
    const auto note = [&](Session& session) {
      addresses.insert(session.steps().back().node->input(1)->facts.constant->data());
      return absl::OkStatus();
    };
    EXPECT_EQ(sessions->With({{"x", Ints{rows, 8}}}, {}, note), absl::OkStatus());
  }
  EXPECT_EQ(addresses.size(), 1);
}

std::vector<std::string> FusedOps(const Graph& graph) {
  std::vector<std::string> fused;
  for (const Node* node : graph.nodes()) {
    if (IsFused(node->op())) fused.push_back(OpSummary(node->op()));
  }
  return fused;
}

TEST(ShapedSessions, FuseAtOnceWhatNoSizeCouldExtend) {
  using ::testing::UnorderedElementsAre;
  // The second product takes z as its side input only where their rows turn out to be as many.
  const std::string text = R"(
      x = f32[?,32]; z = f32[?,32]; h = relu(add(matmul(x, #f32[32,32]), #f32[32]));
      y = add(add(matmul(h, #f32[32,32]), #f32[32]), z); y)";
  const auto sessions = SessionsOf(text);
  EXPECT_THAT(FusedOps(sessions->graph()), UnorderedElementsAre("matmul+bias+relu"));
  const Graph graph = Parse(text);
  for (const int64_t rows : {5, 1}) {
    const ShapeMap shapes = {{"x", Ints{rows, 32}}, {"z", Ints{5, 32}}};
    TensorMap feeds;
    ASSERT_EQ(FillRandomFeeds(graph, shapes, feeds), absl::OkStatus());
    const Tensor expected = TryRun(graph, feeds, {BackendKind::kReference}).value().at("y");
    const auto check = [&](Session& session) {
      EXPECT_THAT(
          FusedOps(session.graph()),
          UnorderedElementsAre("matmul+bias+relu", rows == 5 ? "matmul+bias+side" : "matmul+bias"));
      EXPECT_LT(Compare(session.Run(feeds).value().at("y"), expected).error, 1e-5);
      return absl::OkStatus();
    };
    EXPECT_EQ(sessions->With(shapes, feeds, check), absl::OkStatus());
  }
}

TEST(ShapedSessions, RunSideBySideWhereThereAreCores) {
  if (AvailableThreads() < 2) GTEST_SKIP() << "there is one core";
  const auto sessions = SessionsOf("x = f32[?]; neg(x)", /*threads=*/1);
  const ShapeMap shapes = {{"x", Ints{3}}};
  std::future<absl::Status> second;
  const auto start_another = [&](Session& first) {
    second = std::async(std::launch::async, [&sessions, &shapes, taken = &first] {
      return sessions->With(shapes, {}, [&](Session& other) {
        return &other != taken ? absl::OkStatus() : absl::InternalError("it waited its turn");
      });
    });
    second.wait_for(std::chrono::seconds(20));
    return absl::OkStatus();
  };
  EXPECT_EQ(sessions->With(shapes, {}, start_another), absl::OkStatus());
  EXPECT_EQ(second.get(), absl::OkStatus());
}

TEST(ShapedSessions, ReportAMissingKernelAtOnceUnlessFeedsMayAvoidIt) {
  const auto made = [](const std::string& text) {
    return ShapedSessions::Create({Parse("x = f32[?]; " + text)}, {}).status();
  };
  EXPECT_THAT(made("neg(opaque{name=Lstm gives=f32[2]}(x))").message(),
              HasSubstr("no kernel for Lstm"));
  EXPECT_EQ(made("s = opaque{name=Switch role=switch gives=f32[2]}(x, bool[]); opaque{name=Merge "
                 "role=merge gives=f32[2]}(neg(s), opaque{name=Lstm gives=f32[2]}(s:1))"),
            absl::OkStatus());
}

}  // namespace
}  // namespace grapnel::testing
