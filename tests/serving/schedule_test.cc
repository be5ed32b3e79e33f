// The schedule alone, on prices so plain that each answer can be worked out by hand.

#include <memory>
#include <random>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "serving/schedule/answer.h"
#include "serving/schedule/scheduler.h"

namespace grapnel::serving {
namespace {

// A step takes 1,000 us, and 1 us for each token. The cache takes a byte for each.
std::shared_ptr<StepPrices> PlainPrices() {
  auto prices = std::make_shared<StepPrices>();
  prices->layers = {{0, 1}, {{{1000}}, {{1001}}}};
  prices->head = prices->prefill = {{0, 1}, {{}, {}}};
  prices->decoding = {{0, 1}, {0, 1}, {0, 0, 0, 0}};
  prices->cache.Add(1, 0);
  return prices;
}

Overheads NoOverheads() {
  Overheads none;
  none.factors.values.fill(1);
  return none;
}

constexpr ServerSettings kChunking = {
    .max_step_tokens = 100, .max_sequences = 100, .chunks_prompts = true, .mixes = true};

// Each request's first and last token.
using TokenTimes = std::vector<std::pair<double, double>>;
TokenTimes TimesOf(const std::vector<Request>& requests, const ServerSettings& settings,
                   int64_t cache_tokens = 1000) {
  TokenTimes times;
  for (const Request& request :
       RunSchedule(*PlainPrices(), settings, NoOverheads(), cache_tokens, {requests}).requests)
    times.emplace_back(request.first_token_us, request.last_token_us);
  return times;
}

Answer PlainAnswer(const Workload& workload, int64_t replicas = 1, int64_t sequences = 64,
                   int64_t prefill_replicas = 0) {
  ServerFit fit;
  fit.batch.fill(NoOverheads());
  fit.online = fit.batch;
  const Engine engine{.prices = PlainPrices(),
                      .options = {.max_sequences = sequences},
                      .card_bytes = 1 << 20,
                      .cards = replicas,
                      .copies = replicas};
  Engine prefill = engine;
  prefill.cards = prefill.copies = prefill_replicas;
  prefill.handover_us_per_token = 0.5;
  return Simulate(engine, prefill_replicas > 0 ? &prefill : nullptr, workload, fit);
}

TEST(Schedule, ChunksAPromptAndThenDecodes) {
  EXPECT_EQ(TimesOf({{{250, 3}}}, kChunking), (TokenTimes{{3250, 3250 + 2 * 1001}}));
}

TEST(Schedule, ANewPromptJoinsTheBatchOrHoldsItUp) {
  const std::vector<Request> requests = {{{50, 4}}, {{60, 1}, 1500}};
  EXPECT_EQ(TimesOf(requests, kChunking), (TokenTimes{{1050, 4113}, {3112, 3112}}));
  ServerSettings settings = kChunking;
  settings.mixes = false;
  EXPECT_EQ(TimesOf(requests, settings), (TokenTimes{{1050, 5113}, {3111, 3111}}));
  // The step after the one that is running has been chosen already.
  settings.mixes = settings.looks_ahead = true;
  EXPECT_EQ(TimesOf(requests, settings), (TokenTimes{{1050, 4113}, {4113, 4113}}));
}

TEST(Schedule, ARequestWaitsForWholePages) {
  ServerSettings settings = kChunking;
  settings.page_tokens = 16;
  const std::vector<Request> requests = {{{15, 2}}, {{15, 2}}};
  EXPECT_EQ(TimesOf(requests, settings, 64), (TokenTimes{{1030, 2032}, {1030, 2032}}));
  EXPECT_EQ(TimesOf(requests, settings, 48), (TokenTimes{{1015, 2016}, {3031, 4032}}));
}

// Both have 15 tokens after five steps. The second is read again once the first has ended.
TEST(Schedule, TheNewestGivesUpItsCache) {
  ServerSettings settings = kChunking;
  settings.preempts = true;
  const double full = 1020 + 4 * 1002, first_ends = full + 5 * 1001;
  EXPECT_EQ(TimesOf({{{10, 10}}, {{10, 10}}}, settings, 30),
            (TokenTimes{{1020, first_ends}, {1020, first_ends + 1015 + 4 * 1001}}));
}

// The engine makes a token in 1,001 us, and the front end takes 5,000 to send each.
TEST(Schedule, ASlowFrontEndSetsThePace) {
  Overheads overheads = NoOverheads();
  overheads.stream_us = 5000, overheads.prompt_us = 2;
  EXPECT_DOUBLE_EQ(RunSchedule(*PlainPrices(), kChunking, overheads, 1000, {{{{50, 100}}}}).end_us,
                   100 + 1050 + 100 * 5000);
}

TEST(Schedule, AStretchOfStepsCostsTheSumOfEach) {
  const auto prices = PlainPrices();
  prices->decoding.us = {0, 0, 0, 1};
  double wanted = 1050;
  for (int context = 51; context < 50 + 400; ++context) wanted += 1001 + context;
  EXPECT_DOUBLE_EQ(RunSchedule(*prices, kChunking, NoOverheads(), 1000, {{{{50, 400}}}}).end_us,
                   wanted);
}

TEST(Schedule, RandomTrafficEndsWithinItsCache) {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed)
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  for (int trial = 0; trial < 256; ++trial) {
    const ServerSettings settings{.max_step_tokens = 16 + up_to(100),
                                  .max_sequences = up_to(16),
                                  .page_tokens = up_to(8),
                                  .chunks_prompts = true,
                                  .mixes = (trial & 1) != 0,
                                  .preempts = (trial & 2) != 0,
                                  .looks_ahead = (trial & 4) != 0};
    Traffic traffic{.clients = (trial & 8) != 0 ? up_to(20) : 0, .is_prefilled = (trial & 16) != 0};
    for (int i = 0; i < 40; ++i) traffic.requests.push_back({{up_to(100), up_to(100)}, 3000.0 * i});
    const int64_t cache = 216 + up_to(400);
    const Schedule schedule = RunSchedule(*PlainPrices(), settings, NoOverheads(), cache, traffic);
    EXPECT_LE(schedule.peak_cache_tokens, cache) << trial;
    for (const auto& [lengths, sent_us, first_us, last_us] : schedule.requests) {
      EXPECT_GE(first_us, sent_us) << trial;
      EXPECT_GE(last_us - first_us, 1000 * (lengths.output_tokens - 1)) << trial;
    }
  }
}

TEST(Answer, FollowsTheLoadGeneratorsDefinitions) {
  const Answer answer = PlainAnswer({.lengths = {{100, 11}}, .batch = 4});
  EXPECT_DOUBLE_EQ(answer.first_token_us.mean, 1400);
  EXPECT_DOUBLE_EQ(answer.per_token_us.p99, 1004);
  EXPECT_DOUBLE_EQ(answer.request_us.p50, 11440);
  EXPECT_DOUBLE_EQ(answer.tokens_per_second, 44 / 11440e-6);
}

TEST(Answer, PercentilesLieBetweenTheNearestTimes) {
  const Latency times = PlainAnswer({.lengths = {{100, 1}}, .batch = 11}, 1, 1).request_us;
  EXPECT_DOUBLE_EQ(times.p50, 6 * 1100);
  EXPECT_DOUBLE_EQ(times.p90, 10 * 1100);
  EXPECT_DOUBLE_EQ(times.p95, 10.5 * 1100);
}

// One at a time, for a fixed time, is an M/D/1 queue: at half load the mean wait is half that time.
TEST(Answer, ARateQueuesAsTheorySays) {
  const auto at_rate = [](double rate) {
    return PlainAnswer({.lengths = {{1000, 1}}, .rate = rate}, /*replicas=*/2, /*sequences=*/1);
  };
  EXPECT_NEAR(at_rate(500).first_token_us.mean, 3000, 200);
  EXPECT_NEAR(at_rate(500).most_requests_per_second, 1000, 1);
  EXPECT_TRUE(at_rate(990).keeps_up);
  EXPECT_FALSE(at_rate(1010).keeps_up);
  EXPECT_NEAR(at_rate(5000).requests_per_second, 1000, 1);
}

TEST(Answer, ClientsObeyLittlesLaw) {
  const Answer answer = PlainAnswer({.lengths = {{100, 20}, {900, 60}}, .concurrency = 48}, 3);
  EXPECT_NEAR(answer.requests_per_second * answer.request_us.mean / 1e6, 48, 0.5);
}

// Ten replicas decode what one worker reads, so the mean prompt is halfway down its queue.
TEST(Answer, ABatchWaitsForItsPrefillWorker) {
  const Answer answer = PlainAnswer({.lengths = {{1000, 2}}, .batch = 100}, 10, 1, 1);
  EXPECT_NEAR(answer.first_token_us.mean, 50.5 * 2000 + 500, 1500);
}

TEST(Answer, PrefillWorkersKeepPromptsOutOfTheDecodingSteps) {
  const Workload load{.lengths = {{2000, 50}}, .rate = 100};
  const Answer apart = PlainAnswer(load, 1, 64, /*prefill_replicas=*/100);
  EXPECT_GT(PlainAnswer(load).per_token_us.mean, 1200);
  EXPECT_NEAR(apart.per_token_us.mean, 1006, 3);
  // The prompt, its handover, and half of the step that is running.
  EXPECT_NEAR(apart.first_token_us.mean, 3000 + 1000 + 500, 100);
  EXPECT_EQ(apart.cards, 101);
  EXPECT_FALSE(PlainAnswer({.lengths = {{2000, 2}}, .rate = 500}, 8, 64, 1).keeps_up);
}

}  // namespace
}  // namespace grapnel::serving
