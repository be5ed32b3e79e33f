#include <thread>

#include "runtime/card_session.h"
#include "runtime/random_feeds.h"
#include "tests/cuda/on_gpu.h"
#include "workflows/devices.h"
#include "workflows/sessions/shaped_sessions.h"

// One session's plans for many sizes, on a card of the caller's choice.

namespace grapnel::testing {
namespace {

// Its weights take 1 MiB, beside which all else is small. Two nodes read one matrix.
constexpr std::string_view kManySizes = R"(
    x = f32[?,2,2,64]; m = #f32[512,256]; rows = reshape(conv(x, #f32[2,2,64,512]), <-1,512>);
    y = mul(matmul(rows, m), matmul(relu(rows), m)); y)";
constexpr int64_t kWeightBytes = 1 << 20;

class SharedCard : public OnGpu {
 protected:
  void Open(Precision precision) {
    sessions_ = ShapedSessions::Create(
                    {graph_.Clone()},
                    {{.backend = BackendKind::kCuda, .precision = precision, .gpu = gpu_}})
                    .value();
  }
  void RunBatch(int64_t batch, double tolerance) {
    const ShapeMap shapes = {{"x", Ints{batch, 2, 2, 64}}};
    TensorMap feeds;
    ASSERT_EQ(FillRandomFeeds(graph_, shapes, feeds), absl::OkStatus());
    const Tensor expected = TryRun(graph_, feeds, {BackendKind::kReference}).value().at("y");
    const auto check = [&](Session& session) {
      EXPECT_LT(Compare(session.Run(feeds).value().at("y"), expected).error, tolerance) << batch;
      EXPECT_EQ(dynamic_cast<CardSession&>(session).RunOnCard(feeds, {}), absl::OkStatus());
      return session.TimeOnDevice(/*by_step=*/false).status();
    };
    EXPECT_EQ(sessions_->With(shapes, feeds, check), absl::OkStatus());
  }

  const Graph graph_ = Parse(kManySizes);
  std::unique_ptr<ShapedSessions> sessions_;
};
INSTANTIATE_TEST_SUITE_P(Gpu, SharedCard, Cards(), [](const auto& info) { return info.param; });

TEST_P(SharedCard, AllPlansHoldOneCopyOfTheWeights) {
  for (const auto& [precision, bytes, tolerance] :
       {std::tuple(Precision::kFp32, kWeightBytes, 2e-5),
        {Precision::kFp16, kWeightBytes / 2, 1e-2}}) {
    Open(precision);
    RunBatch(1, tolerance);
    if (emulated_) emulated_->uploaded_bytes = 0;
    // The first plan is dropped on the way, and made again.
    for (const int batch : {2, 3, 4, 5, 6, 1}) RunBatch(batch, tolerance);
    if (!emulated_) continue;
    constexpr int64_t kArenaBytes = 150 << 10;  // Of four plans, and less than any matrix takes.
    EXPECT_NEAR(emulated_->live_bytes, bytes, kArenaBytes);
    EXPECT_LT(emulated_->uploaded_bytes, kWeightBytes / 8);
    sessions_.reset();
    EXPECT_EQ(emulated_->live_bytes, 0);
  }
}

TEST_P(SharedCard, AnyThreadReachesTheChosenCardAndKeepsItsOwn) {
  if (emulated_) emulated_->ordinal = 1;
  const auto on_new_thread = [](const auto& work) {
    std::thread([&] {
      work();
      EXPECT_EQ(EmulatedGpu::CurrentCard(), 0);
    }).join();
  };
  on_new_thread([&] { Open(Precision::kFp32); });
  for (const int batch : {1, 2, 1}) on_new_thread([&] { RunBatch(batch, 2e-5); });
  on_new_thread([&] { sessions_.reset(); });
  if (!emulated_) return;
  EXPECT_EQ(emulated_->calls_on_other_cards, 0);
}

TEST(ChooseBackend, TakesACardsNumber) {
  SessionOptions session;
  ASSERT_EQ(ChooseBackend("CUDA:3", session), absl::OkStatus());
  EXPECT_EQ(std::pair(session.backend, session.card), std::pair(BackendKind::kCuda, 3));
  ASSERT_EQ(ChooseBackend("cuda", session), absl::OkStatus());
  EXPECT_EQ(session.card, 0);
  for (const char* name : {"cuda:", "cuda:-1", "cuda:one", "cpu:1", "cuda:1:2", "cuda:99999999999"})
    EXPECT_THAT(ChooseBackend(name, session).message(), HasSubstr("cuda:N")) << name;
}

}  // namespace
}  // namespace grapnel::testing
