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

// An op whose sizes depend on data leaves the steps to the interpreter.
constexpr std::string_view kSearch = "; found = non_zero(q); found";

void ExpectCacheGrowsInPlace(const std::string& text, bool is_interpreted) {
  const Graph graph = Parse(text);
  CarriedState state =
      CarriedState::Create(ShapedSessions::Create({graph.Clone()}, {{.threads = 2}}).value(),
                           {{"past", "present"}})
          .value();
  Tensor expected_cache = Tensor::Zeros(DType::kF32, {1, 2, 0, 16}).value();
  std::set<const Session*> stepping;
  int steps_naming_caches = 0;
  // The long prompts outgrow the buffer.
  for (int step = 0; step < 40; ++step) {
    const int64_t tokens = step == 0                 ? 9
                           : step >= 30 && step < 37 ? 400
                                                     : 1,
                  total = expected_cache.dims()[2] + tokens;
    ShapeMap shapes = {{"fresh", Ints{1, 2, tokens, 16}},
                       {"q", Ints{1, 6, 1, 16}},
                       {"mask", Ints{1, 1, 1, total}}};
    TensorMap whole = {{"past", expected_cache}};
    ASSERT_EQ(FillRandomFeeds(graph, shapes, whole, {step}), absl::OkStatus());
    const TensorMap expected = TryRun(graph, whole, {BackendKind::kReference}).value();
    expected_cache = expected.at("present");

    TensorMap given = whole;
    // Now and then the caller feeds the cache itself.
    step == 20 ? void(shapes["past"] = whole.at("past").dims()) : void(given.erase("past"));
    const auto run = [&](Session& session, const TensorMap& feeds) {
      // A run that fails leaves the state as it was.
      const auto cancel_later = [asked = 0]() mutable { return ++asked > 3; };
      EXPECT_FALSE(state.Run(session, feeds, {.is_cancelled = cancel_later}).ok());
      const TensorMap results = state.Run(session, feeds, {}).value();
      EXPECT_LT(Compare(results.at("y"), expected.at("y")).error, 2e-5) << step;
      if (step < 2 || step >= 30) return absl::OkStatus();
      stepping.insert(&session), steps_naming_caches += feeds.contains("past");
      EXPECT_EQ(session.is_static(), !is_interpreted);
      EXPECT_THAT(Expression(session.graph()),
                  ::testing::AllOf(HasSubstr("attention("), Not(HasSubstr("broadcast_to"))));
      return absl::OkStatus();
    };
    ASSERT_EQ(state.With(shapes, given, run), absl::OkStatus());
    EXPECT_EQ(state.ValueOf(state.carries()[0]).value().value().ToReals(), expected_cache.ToReals())
        << step;
  }
  EXPECT_EQ(stepping.size(), 1);
  EXPECT_EQ(steps_naming_caches, is_interpreted ? 28 : 2);
}

TEST(CarriedState, GrowsACacheInPlaceWithOneSessionForAllSteps) {
  ExpectCacheGrowsInPlace(std::string(kDecoder), /*is_interpreted=*/false);
  ExpectCacheGrowsInPlace(absl::StrCat(kDecoder, kSearch), /*is_interpreted=*/true);
}

TEST(CarriedState, KeepsACacheInF16OnRequest) {
  const Graph graph = Parse(R"(
      past = f32[1,2,?,16]; past_v = f32[1,2,?,16]; fresh = f32[1,2,?,16]; q = f32[1,2,?,16];
      present = concat(past, fresh, i32[]{2}); present_v = concat(past_v, fresh, i32[]{2});
      y = matmul(softmax(matmul{transpose_b}(q, present)), present_v); y; present; present_v)");
  const ExecutionOptions options{.session = {.threads = 2}, .fp16_cache = true};
  CarriedState state =
      CarriedState::Create(ShapedSessions::Create({graph.Clone()}, options).value(), {}).value();
  Tensor cache = Tensor::Zeros(DType::kF32, {1, 2, 0, 16}).value();
  for (const int64_t tokens : {9, 1, 1, 1, 5, 1}) {
    const ShapeMap shapes = {{"fresh", Ints{1, 2, tokens, 16}}, {"q", Ints{1, 2, tokens, 16}}};
    TensorMap feeds = {{"past", cache}, {"past_v", cache}};
    ASSERT_EQ(FillRandomFeeds(graph, shapes, feeds), absl::OkStatus());
    const TensorMap expected = TryRun(graph, feeds, {BackendKind::kReference}).value();
    cache = expected.at("present");
    feeds.erase("past"), feeds.erase("past_v");
    const auto run = [&](Session& session, const TensorMap& given) {
      EXPECT_LT(Compare(state.Run(session, given, {})->at("y"), expected.at("y")).error, 5e-3);
      // Only the new positions are converted and transposed.
      EXPECT_LE(session.graph().NodesOf<op::Transpose>().size(), 1);
      EXPECT_EQ(session.graph().NodesOf<op::Cast>().size(), 1) << Expression(session.graph());
      return absl::OkStatus();
    };
    ASSERT_EQ(state.With(shapes, feeds, run), absl::OkStatus());
    EXPECT_EQ(state.ValueOf(state.carries()[0]).value().value().ToReals(),
              Tensor::FromReals(DType::kF16, cache.dims(), cache.ToReals()).ToReals());
  }
}

}  // namespace
}  // namespace grapnel::testing
