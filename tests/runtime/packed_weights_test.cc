#include "costs/estimator.h"
#include "plan/convolution/panels.h"
#include "runtime/random_feeds.h"
#include "runtime/verification/compare.h"
#include "tests/support/harness.h"
#include "workflows/sessions/shaped_sessions.h"

namespace grapnel::testing {
namespace {

TEST(PackedOnly, WeightsReadBackAsTheyWere) {
  const Graph graph = Parse("w = #f32[37,53]; w");
  const Tensor& plain = *graph.Find("w")->output()->facts.constant;
  for (const PanelLayout& layout :
       {PanelLayout{37, 53, 8, false, {0, 16, 32, 48}}, PanelLayout{53, 37, 16, true, {0, 16}}}) {
    const Tensor packed = layout.Packed(plain).value();
    EXPECT_EQ(packed.HashOfFirstBytes(), plain.HashOfFirstBytes());
    EXPECT_EQ(packed.bytes().view, plain.bytes().view) << layout.form();
  }
}

TEST(Panels, GiveEachThreadAsManyColumnsAndLeaveNoSingleVector) {
  const auto starts = [](int64_t columns, int64_t lanes, int64_t shares) {
    PanelLayout layout{.columns = columns, .lanes = lanes};
    layout.Cut(shares);
    return layout.starts;
  };
  EXPECT_THAT(starts(32, 8, 1), ElementsAre(0, 16));
  EXPECT_THAT(starts(125, 8, 2), ElementsAre(0, 24, 48, 64, 88, 112));
  EXPECT_THAT(starts(288, 16, 2), ElementsAre(0, 64, 112, 144, 208, 256));
  EXPECT_THAT(starts(5, 16, 3), ElementsAre(0));
}

TEST(PackedOnly, ASessionHoldsALargeMatrixOnceAndIsPricedSo) {
  constexpr double kMatrixBytes = 100 * 1030 * 4;
  for (const auto& [text, copies] :
       {std::pair("matmul(f32[3,100], #f32[100,1030])", 1),
        {"matmul{transpose_b}(f32[3,100], #f32[1030,100])", 1},
        {"w = #f32[1030,100]; matmul{transpose_b}(gather(w, <1,2>, i32[]{0}), w)", 2}}) {
    const SessionOptions options{.threads = 2};
    const Graph graph = Parse(text);
    const auto held =
        static_cast<double>(Session::Create(graph.Clone(), options).value()->held_bytes());
    const GraphCost cost =
        Estimator(options.device(), Estimator::kLeaveUnpriced).Price(graph).value();
    EXPECT_NEAR(held / kMatrixBytes, copies, 0.1) << text;
    EXPECT_NEAR(static_cast<double>(cost.peak_bytes()) / held, 1, 0.02) << text;
    EXPECT_TRUE(SameResults(graph, graph)) << text;
  }
}

TEST(PackedOnly, NoSizeUnpacksASessionsWeights) {
  const Graph graph = Parse(R"(
      x = f32[?,128]; h = mul(swish(matmul(x, #f32[128,512])), matmul(x, #f32[128,512]));
      y = add(matmul{transpose_b}(h, #f32[128,512]), x); y)");
  // The sessions get weights that count each time that they are unpacked.
  Graph watched = graph.Clone();
  KeepOnlyPackedWeights(watched, {.threads = 2});
  int packed = 0, unpacked = 0;
  for (Node* node : watched.NodesOf<op::Constant>()) {
    const Tensor weights = node->As<op::Constant>()->value;
    if (weights.packing() == nullptr) continue;
    Packing counted = *weights.packing();
    counted.unpack = [&, unpack = counted.unpack](const std::byte* from, char* to) {
      ++unpacked;
      unpack(from, to);
    };
    watched.SetOp(node, op::Constant{weights.Packed(counted)});
    ++packed;
  }
  ASSERT_EQ(packed, 3);
  const auto sessions = ShapedSessions::Create({std::move(watched)}, {{.threads = 2}}).value();
  for (const Dim rows : {Dim(1), Dim(7), Dim(300), Dim::Named("open", 0)}) {
    TensorMap feeds;
    ASSERT_EQ(FillRandomFeeds(graph, {{"x", Ints{rows.value(), 128}}}, feeds), absl::OkStatus());
    const Tensor expected = TryRun(graph, feeds, {BackendKind::kReference}).value().at("y");
    const auto check = [&](Session& session) {
      EXPECT_LT(Compare(session.Run(feeds).value().at("y"), expected).error, 1e-5);
      return absl::OkStatus();
    };
    EXPECT_EQ(sessions->With({{"x", Dims{rows, 128}}}, feeds, check), absl::OkStatus());
  }
  EXPECT_EQ(unpacked, 0);
}

TEST(PackedOnly, SessionsLetGoOfThePlainWeightsAtTheirFirstUse) {
  Graph graph = Parse("x = f32[?,100]; w = #f32[100,1030]; matmul(x, w)");
  const std::weak_ptr<const void> plain = graph.Find("w")->output()->facts.constant->bytes().owner;
  const auto sessions = ShapedSessions::Create({std::move(graph)}, {{.threads = 2}}).value();
  EXPECT_FALSE(plain.expired());
  EXPECT_EQ(sessions->With({{"x", Ints{2, 100}}}, {}, [](Session&) { return absl::OkStatus(); }),
            absl::OkStatus());
  EXPECT_TRUE(plain.expired());
}

}  // namespace
}  // namespace grapnel::testing
