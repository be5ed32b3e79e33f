// For --config=tsan. It links what libgrapnel_cost does, so the reference kernels run.

#include <thread>

#include "tests/library/support.h"

namespace grapnel::testing {
namespace {

TEST(Threads, ShareModelsEstimatorsAndSessions) {
  const Model model = Example(), small = Build({-1}, {{"y", "neg", {"x"}}});
  const Estimator card = Must(Estimator::Create({.device = "a100"})),
                  host = Must(Estimator::Create());
  const Batches batches = Must(card.BatchesOf(model));
  const Session session = Must(Session::Create(small, {.threads = 1}));
  Cancellation cancellation;
  const auto work = [&](int64_t size) {
    std::vector<double> results = {
        Must(card.Price(model)).time_us,
        Must(host.Price(model)).time_us,
        Must(batches.Price(7)).time_us,
        Must(host.Price(model, {{"image", GRAPNEL_F32, {9, 56, 56, 4}}})).time_us,
        Must(card.PriceOp("matmul", {{"", GRAPNEL_F32, {64, 64}}, {"", GRAPNEL_F32, {64, 64}}}))
            .time_us,
        Must(host.Price(Example())).time_us,
        static_cast<double>(Must(Must(model.Optimize({.verify = false})).Serialize()).size())};
    for (const Session& used : {session, Must(Session::Create(Must(small.Optimize())))})
      results.push_back(Outputs(used, "x", {size}, std::vector<float>(size, 5)).back());
    cancellation.Cancel();
    results.push_back(session.Run({}, {}, &cancellation).code());
    return results;
  };
  std::vector<std::vector<double>> results(6);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (int i = 0; i < results.size(); ++i)
      threads.emplace_back([&, i] { results[i] = work(i + 1); });
  }
  EXPECT_THAT(results, ::testing::Each(work(1)));
}

}  // namespace
}  // namespace grapnel::testing
