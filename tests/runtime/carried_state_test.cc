#include "workflows/sessions/carried_state.h"

#include "runtime/random_feeds.h"
#include "runtime/verification/compare.h"
#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

// Six heads of queries share two of keys, whose negatives serve as the values.
constexpr std::string_view kDecoder = R"(
    past = f32[1,2,?,16]; fresh = f32[1,2,?,16]; q = f32[1,6,?,16]; mask = f32[1,1,1,?];
    present = concat(past, fresh, i32[]{2});
    copies = broadcast_to{mutual}(expand_dims(present, i32[]{2}), <3,1,1>);
    keys = reshape(copies, <1,6,-1,16>);
    values = reshape(broadcast_to{mutual}(expand_dims(neg(present), i32[]{2}), <3,1,1>), <1,6,-1,16>);
    y = matmul(softmax(add(matmul{transpose_b}(q, keys), mask)), values); y; present)";

TEST(CarriedState, GrowsACacheInPlaceWithOneSessionForAllSteps) {
  const Graph graph = Parse(kDecoder);
  CarriedState state =
      CarriedState::Create(ShapedSessions::Create({graph.Clone()}, {{.threads = 2}}).value(),
                           {{"past", "present"}})
          .value();
  Tensor expected_cache = Tensor::Zeros(DType::kF32, {1, 2, 0, 16}).value();
  std::set<const Session*> stepping;
  std::set<const void*> buffers;
  for (int step = 0; step < 40; ++step) {
    const int64_t tokens = step == 0 || step == 30 ? 9 : 1,
                  total = expected_cache.dims()[2] + tokens;
    ShapeMap shapes = {{"fresh", Ints{1, 2, tokens, 16}},
                       {"q", Ints{1, 6, tokens, 16}},
                       {"mask", Ints{1, 1, 1, total}}};
    TensorMap whole = {{"past", expected_cache}};
    ASSERT_EQ(FillRandomFeeds(graph, shapes, whole, {step}), absl::OkStatus());
    const TensorMap expected = TryRun(graph, whole, {BackendKind::kReference}).value();
    expected_cache = expected.at("present");

    TensorMap feeds = whole;
    // Now and then the caller feeds the cache itself.
    step == 20 ? void(shapes["past"] = whole.at("past").dims()) : void(feeds.erase("past"));
    ASSERT_EQ(state.Feed(shapes, feeds), absl::OkStatus());
    const absl::Status ran = state.sessions().With(shapes, feeds, [&](Session& session) {
      const TensorMap results = state.Run(session, feeds, {}).value();
      EXPECT_LT(Compare(results.at("y"), expected.at("y")).error, 2e-5) << step;
      if (step < 2 || step >= 30) return absl::OkStatus();
      stepping.insert(&session), buffers.insert(state.carries()[0].value->data());
      EXPECT_THAT(Expression(session.graph()),
                  ::testing::AllOf(HasSubstr("attention("), Not(HasSubstr("broadcast_to"))));
      return absl::OkStatus();
    });
    ASSERT_EQ(ran, absl::OkStatus());
    EXPECT_EQ(CarriedState::ValueOf(state.carries()[0])->ToReals(), expected_cache.ToReals())
        << step;
  }
  EXPECT_EQ(stepping.size(), 1);
  EXPECT_LE(buffers.size(), 3);
}

}  // namespace
}  // namespace grapnel::testing
