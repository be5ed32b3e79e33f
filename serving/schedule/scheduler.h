#ifndef GRAPNEL_SERVING_SCHEDULE_SCHEDULER_H_
#define GRAPNEL_SERVING_SCHEDULE_SCHEDULER_H_

#include <cstdint>
#include <vector>

#include "serving/schedule/engine.h"

// Continuous batching: one queue of requests, one cache, and the steps that serve them.

namespace grapnel::serving {

struct Request {
  Lengths lengths;
  double sent_us = 0;
  double first_token_us = 0, last_token_us = 0;  // On the same clock.
};

struct Traffic {
  std::vector<Request> requests;  // In the order that they are sent.
  // If it is not 0, only so many are sent at their own time. Each of the others is sent `pause_us`
  // after an earlier one has ended.
  int64_t clients = 0;
  double pause_us = 0;
  bool is_prefilled = false;  // Another worker has read each prompt, and given its first token.
};

struct Schedule {
  std::vector<Request> requests;
  double end_us = 0;
  TimeByPart busy_us;
  double sequence_us = 0;  // The sum of each step's time, times its sequences.
  int64_t peak_cache_tokens = 0;
  int64_t preemptions = 0;
};

// The cache must hold the pages of the longest request.
Schedule RunSchedule(const StepPrices& prices, const ServerSettings& settings,
                     const Overheads& overheads, int64_t cache_tokens, Traffic traffic);

}  // namespace grapnel::serving

#endif  // GRAPNEL_SERVING_SCHEDULE_SCHEDULER_H_
