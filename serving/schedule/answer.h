#ifndef GRAPNEL_SERVING_SCHEDULE_ANSWER_H_
#define GRAPNEL_SERVING_SCHEDULE_ANSWER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "serving/schedule/engine.h"
#include "serving/schedule/workload.h"

namespace grapnel::serving {

enum class Statistic { kMean, kP50, kP90, kP95, kP99 };
constexpr std::string_view EnumNames(Statistic) { return "mean p50 p90 p95 p99"; }

// A time, over the requests of a run.
struct Latency {
  double mean = 0, p50 = 0, p90 = 0, p95 = 0, p99 = 0;
  double low = 0, high = 0;  // Nine measured means in ten lie between them.

  double At(Statistic statistic) const;
};

struct Answer {
  // Whether the weights fit, with the cache of the longest request. If not, no time is filled in.
  bool fits = false;
  // False if requests arrive at a higher rate than they are served. The queue then grows without
  // end, and the times are those of the simulated run alone.
  bool keeps_up = true;

  Latency first_token_us;  // From sending a request to its first token, with any wait in the queue.
  Latency
      per_token_us;    // From a request's first token to its last, over the tokens after the first.
  Latency request_us;  // From sending a request to its last token.
  double duration_us = 0;  // Of the simulated run. For a batch, until its last request has ended.
  // Output tokens, of all replicas together.
  double tokens_per_second = 0, tokens_per_second_low = 0, tokens_per_second_high = 0;
  double requests_per_second = 0;
  double most_requests_per_second = 0;  // For a rate: the highest that it would keep up with.

  int64_t cards = 0;
  Memory memory;                         // Of the fullest card.
  std::optional<Memory> prefill_memory;  // Of a prefill worker's.
  ServerSettings settings;               // To launch the server with.
  double mean_batch = 0;                 // The sequences in a step of one rank, averaged over time.
  int64_t most_sequences = 0;            // That one rank can run at once, at the mean length.
  double preemptions_per_request = 0;
  TimeByPart time_shares;  // Of the time that the engine is busy. They add up to 1.
  std::vector<std::string> notes;
};

// `prefill` is null unless separate workers read the prompts.
Answer Simulate(const Engine& engine, const Engine* prefill, const Workload& workload,
                const ServerFit& fit = ServerFit::BuiltIn());

}  // namespace grapnel::serving

#endif  // GRAPNEL_SERVING_SCHEDULE_ANSWER_H_
