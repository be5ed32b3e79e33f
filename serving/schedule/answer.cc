#include "serving/schedule/answer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>
#include <random>
#include <span>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/arithmetic.h"
#include "serving/schedule/scheduler.h"

// A deployment is a number of lanes that are alike, so one is simulated with its share of the load.
// A lane is a replica, a data-parallel rank, or one of the batches that a pipeline keeps in flight,
// one for each stage. Such a batch passes through all the stages in each step, and has its share of
// the cache.

namespace grapnel::serving {
namespace {

// Load generators mostly send ten requests for each client. The clients all start at once, and that
// first burst is part of what they report.
constexpr int64_t kRounds = 10;
constexpr int64_t kMostRequests = 16384;

// Steps through the lengths by a stride that meets each once, and spreads any few over the whole
// list. That order is more even than real traffic, so requests that come one by one are shuffled.
std::vector<Request> DrawRequests(const Workload& workload, int64_t count) {
  const auto size = std::ssize(workload.lengths);
  int64_t stride = std::llround(0.618 * static_cast<double>(size));
  while (std::gcd(stride, size) != 1) ++stride;
  std::vector<Request> requests(count);
  for (int64_t i = 0; i < count; ++i)
    requests[i].lengths = workload.lengths[(size / 2 + i * stride) % size];
  if (size == 1 || workload.batch > 0) return requests;
  // std::shuffle differs from one standard library to the next.
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  for (size_t i = requests.size(); i > 1; --i) std::swap(requests[i - 1], requests[random() % i]);
  return requests;
}

// Exponential gaps, scaled so that their mean is exact. The seed is fixed, and so is the answer.
void SendAtRandom(double rate, std::vector<Request>& requests) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  double time = 0;
  for (Request& request : requests) {
    request.sent_us = time;
    time -= std::log((static_cast<double>(random()) + 0.5) / 0x1p32);
  }
  const double scale = 1e6 * static_cast<double>(requests.size()) / rate / time;
  for (Request& request : requests) request.sent_us *= scale;
}

double MeanRequestTime(std::span<const Request> requests) {
  double sum = 0;
  for (const Request& request : requests) sum += request.last_token_us - request.sent_us;
  return sum / static_cast<double>(requests.size());
}

class Lane {
 public:
  // With `is_prefilled`, another pool has read the prompts.
  Lane(const Engine& engine, const Workload& workload, const Overheads& overheads,
       bool is_prefilled)
      : settings(engine.SettingsFor(workload)),
        overheads_(overheads),
        engine_(engine),
        workload_(workload),
        is_prefilled_(is_prefilled),
        lanes_(engine.copies * engine.stages),
        longest_(
            RoundUp(workload.longest_tokens() + settings.page_tokens / 2, settings.page_tokens)) {
    memory = engine.MemoryFor(settings, overheads_, workload);
  }

  bool fits() const { return memory.cache_tokens >= longest_; }
  int64_t clients() const { return CeilDiv(all_clients(), lanes_); }

  int64_t most_sequences() const {
    const double tokens = workload_.mean_input_tokens() + workload_.mean_output_tokens();
    return std::clamp<int64_t>(static_cast<int64_t>(static_cast<double>(cache_tokens()) / tokens),
                               1, settings.max_sequences);
  }

  // The lanes that its requests stand for. Where clients do not go evenly, it is a fuller one.
  double share() const {
    return workload_.rate > 0 ? static_cast<double>(lanes_)
                              : static_cast<double>(all_clients()) / static_cast<double>(clients());
  }

  // The clients start one after another over `ramp_us`, and pause between their requests.
  Schedule Run(double ramp_us = 0, double pause_us = 0) {
    Schedule schedule = workload_.rate > 0 ? RunRate() : RunClients(ramp_us, pause_us);
    memory.peak_cache_tokens =
        std::min(schedule.peak_cache_tokens * engine_.stages, memory.cache_tokens);
    return schedule;
  }

  // Of all lanes, with a queue that is never empty. Requests of one length end in waves, so the
  // time is taken over whole waves, after the first.
  double MostRequestsPerSecond() const {
    const int64_t wave = most_sequences(), clients = wave + wave / 4 + 2;
    const int64_t counted = RoundUp(std::max({2 * wave, LeastRequests(), int64_t{64}}), wave);
    const int64_t first = clients + wave;
    const std::vector<Request> requests =
        Serve({.requests = DrawRequests(workload_, first + counted + 1), .clients = clients})
            .requests;
    return static_cast<double>(counted * lanes_) * 1e6 /
           std::max(requests.back().sent_us - requests[first].sent_us, 1.0);
  }

  const ServerSettings settings;
  Memory memory;

 private:
  int64_t all_clients() const { return workload_.batch + workload_.concurrency; }
  int64_t cache_tokens() const { return std::max(memory.cache_tokens / engine_.stages, longest_); }
  int64_t LeastRequests() const {
    return workload_.lengths.size() > 1
               ? RoundUp(Workload::kMostSampled, std::ssize(workload_.lengths))
               : 0;
  }

  Schedule Serve(Traffic traffic) const {
    traffic.is_prefilled = is_prefilled_;
    return RunSchedule(*engine_.prices, settings, overheads_, cache_tokens(), std::move(traffic));
  }

  Schedule RunClients(double ramp_us, double pause_us) const {
    const int64_t count = workload_.batch > 0
                              ? clients()
                              : std::max({std::min(kRounds * clients(), kMostRequests),
                                          2 * clients(), LeastRequests()});
    std::vector<Request> requests = DrawRequests(workload_, count);
    for (int64_t i = 0; i < clients(); ++i)
      requests[i].sent_us = ramp_us * static_cast<double>(i + 1) / static_cast<double>(clients());
    return Serve({.requests = std::move(requests), .clients = clients(), .pause_us = pause_us});
  }

  // A rate must go on until the batch has filled and has turned over several times. By Little's
  // law, a first run shows how many requests are in it.
  Schedule RunRate() const {
    const double rate = workload_.rate / share();
    const auto run = [&](int64_t count) {
      std::vector<Request> requests = DrawRequests(workload_, count);
      SendAtRandom(rate, requests);
      return Serve({.requests = std::move(requests)});
    };
    Schedule schedule = run(std::max(LeastRequests(), Workload::kMostSampled));
    const double in_flight = std::min(rate * MeanRequestTime(schedule.requests) / 1e6,
                                      static_cast<double>(most_sequences()));
    const int64_t wanted = std::min<int64_t>(std::llround(kRounds * in_flight), kMostRequests);
    return wanted > std::ssize(schedule.requests) ? run(wanted) : schedule;
  }

  const Overheads& overheads_;
  const Engine& engine_;
  const Workload& workload_;
  bool is_prefilled_;
  int64_t lanes_, longest_;
};

// Percentiles lie between the two nearest times, as NumPy's do.
Latency Summarize(std::vector<double> times, ErrorRange range) {
  if (times.empty()) return {};
  Latency latency{.mean = std::accumulate(times.begin(), times.end(), 0.0) /
                          static_cast<double>(times.size())};
  auto unsorted = times.begin();
  for (const auto& [field, share] : {std::pair{&Latency::p50, 0.5},
                                     {&Latency::p90, 0.9},
                                     {&Latency::p95, 0.95},
                                     {&Latency::p99, 0.99}}) {
    const double place = share * static_cast<double>(times.size() - 1);
    const auto below = times.begin() + static_cast<ptrdiff_t>(place);
    std::nth_element(std::exchange(unsorted, below), below, times.end());
    const double above =
        below + 1 == times.end() ? *below : *std::min_element(below + 1, times.end());
    latency.*field = std::lerp(*below, above, place - std::floor(place));
  }
  latency.low = latency.mean * range.low;
  latency.high = latency.mean * range.high;
  return latency;
}

void SetLatencies(std::span<const Request> requests, const Overheads& fit, Answer& answer) {
  std::vector<double> first, each, whole;
  for (const auto& [lengths, sent_us, first_us, last_us] : requests) {
    first.push_back(first_us - sent_us);
    whole.push_back(last_us - sent_us);
    if (lengths.output_tokens > 1)
      each.push_back((last_us - first_us) / static_cast<double>(lengths.output_tokens - 1));
  }
  answer.first_token_us = Summarize(std::move(first), fit.first_token);
  answer.per_token_us = Summarize(std::move(each), fit.per_token);
  answer.request_us = Summarize(std::move(whole), fit.request);
}

// Each pool is simulated alone. To a pool, a client's time in the other is a pause between its
// requests, so two rounds settle both. The prompts' times are then put before the answers'.
Schedule RunApart(Lane& reading, Lane& decoding, const Workload& workload, double handover_us) {
  Schedule answers = decoding.Run();
  Schedule prompts = reading.Run(0, MeanRequestTime(answers.requests));
  if (workload.rate == 0) {
    answers = decoding.Run(prompts.requests[reading.clients() - 1].last_token_us,
                           MeanRequestTime(prompts.requests));
    prompts = reading.Run(0, MeanRequestTime(answers.requests));
  }
  const double pace =
      static_cast<double>(prompts.requests.size()) * reading.share() / prompts.end_us;
  answers.end_us = std::max(answers.end_us,
                            static_cast<double>(answers.requests.size()) * decoding.share() / pace);
  for (size_t i = 0; i < answers.requests.size(); ++i) {
    // The two runs differ in length, so this is the prompt that is as far along in its own.
    const Request& prompt =
        prompts.requests[(2 * i + 1) * prompts.requests.size() / (2 * answers.requests.size())];
    Request& answer = answers.requests[i];
    answer.sent_us -= prompt.last_token_us - prompt.sent_us +
                      handover_us * static_cast<double>(answer.lengths.input_tokens);
  }
  return answers;
}

std::string WhyNotFit(const Memory& memory, const Workload& workload) {
  const auto gibibytes = [](int64_t bytes) { return static_cast<double>(bytes) / (1 << 30); };
  std::string why = absl::StrFormat(
      "it does not fit: the weights take %.1f of a card's %.1f GiB, which leaves a cache of %d "
      "tokens, and one request needs %d",
      gibibytes(memory.weight_bytes), gibibytes(memory.card_bytes), memory.cache_tokens,
      workload.longest_tokens());
  if (memory.cache_bytes + memory.spare_bytes >
      SaturatingMul(memory.cache_bytes_per_token, workload.longest_tokens()))
    absl::StrAppendFormat(&why, "; a higher memory fraction would free up to %.1f GiB",
                          gibibytes(memory.spare_bytes));
  return why;
}

std::vector<std::string> NotesOn(const Answer& answer, const Engine& engine, double rate) {
  std::vector<std::string> notes;
  if (!answer.keeps_up)
    notes.push_back(absl::StrFormat(
        "it serves only %.3g of the %.3g requests a second, so its queue grows without end",
        answer.requests_per_second, rate));
  if (answer.preemptions_per_request > 0)
    notes.emplace_back("the cache runs out, so some requests are stopped and read again");
  if (!engine.prices->is_calibrated)
    notes.emplace_back(
        "these kernels were not measured on this card: their prices come from its data sheet and "
        "from other cards");
  if (engine.stages > 1)
    notes.emplace_back("the pipeline is taken to stay full, which no measured run has checked");
  if (answer.prefill_memory)
    notes.emplace_back("no measured run has checked the times of separate prefill workers");
  return notes;
}

}  // namespace

double Latency::At(Statistic statistic) const {
  return std::array{mean, p50, p90, p95, p99}[static_cast<size_t>(statistic)];
}

Answer Simulate(const Engine& engine, const Engine* prefill, const Workload& workload,
                const ServerFit& fit) {
  const Overheads& overheads = fit.For(engine.options.server, workload);
  Lane lane(engine, workload, overheads, /*is_prefilled=*/prefill != nullptr);
  Answer answer{.fits = lane.fits(),
                .cards = engine.cards + (prefill != nullptr ? prefill->cards : 0),
                .memory = lane.memory,
                .settings = lane.settings};
  if (!answer.fits) answer.notes.push_back(WhyNotFit(lane.memory, workload));

  Workload prompts;
  std::optional<Lane> reading;
  if (prefill != nullptr) {
    prompts = workload;
    for (Lengths& lengths : prompts.lengths) lengths.output_tokens = 1;
    reading.emplace(*prefill, prompts, overheads, /*is_prefilled=*/false);
    if (!reading->fits())
      answer.notes.push_back("for prefill " + WhyNotFit(reading->memory, prompts));
    answer.fits &= reading->fits();
    answer.prefill_memory = reading->memory;
  }
  if (!answer.fits) return answer;

  const Schedule schedule =
      reading ? RunApart(*reading, lane, workload, prefill->handover_us_per_token) : lane.Run();
  if (reading) answer.prefill_memory = reading->memory;
  if (workload.rate > 0) {
    answer.most_requests_per_second = std::min(
        lane.MostRequestsPerSecond(), reading ? reading->MostRequestsPerSecond() : INFINITY);
    answer.keeps_up = workload.rate < answer.most_requests_per_second;
  }

  const std::span<const Request> all = schedule.requests;
  // A rate stands for traffic that goes on, so the run's empty start and end are left out.
  const size_t edge = workload.rate > 0 ? all.size() / 10 : 0;
  SetLatencies(all.subspan(edge, all.size() - 2 * edge), overheads, answer);

  const auto count = static_cast<double>(all.size());
  const bool follows_rate = workload.rate > 0 && answer.keeps_up;
  answer.duration_us = schedule.end_us;
  if (workload.rate > 0) {
    answer.requests_per_second = std::min(workload.rate, answer.most_requests_per_second);
    answer.tokens_per_second = answer.requests_per_second * workload.mean_output_tokens();
  } else {
    answer.requests_per_second = count * lane.share() / schedule.end_us * 1e6;
    for (const Request& request : all)
      answer.tokens_per_second +=
          answer.requests_per_second * static_cast<double>(request.lengths.output_tokens) / count;
  }
  answer.tokens_per_second_low =
      answer.tokens_per_second / (follows_rate ? 1 : overheads.request.high);
  answer.tokens_per_second_high =
      answer.tokens_per_second / (follows_rate ? 1 : overheads.request.low);
  answer.memory = lane.memory;
  answer.most_sequences = lane.most_sequences() * engine.stages;
  answer.preemptions_per_request = static_cast<double>(schedule.preemptions) / count;
  if (const double busy_us = schedule.busy_us.total(); busy_us > 0) {
    answer.mean_batch = schedule.sequence_us / busy_us;
    answer.time_shares.Add(schedule.busy_us, 1 / busy_us);
  }
  answer.notes = NotesOn(answer, engine, workload.rate);
  return answer;
}

}  // namespace grapnel::serving
