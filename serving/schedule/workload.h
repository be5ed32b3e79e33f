#ifndef GRAPNEL_SERVING_SCHEDULE_WORKLOAD_H_
#define GRAPNEL_SERVING_SCHEDULE_WORKLOAD_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace grapnel::serving {

struct Lengths {
  int64_t input_tokens = 0, output_tokens = 0;
};

// The requests that a server is sent. Exactly one of `batch`, `concurrency` and `rate` is set.
struct Workload {
  static constexpr int64_t kMaxTokens = 1 << 24, kMaxRequests = 1 << 20, kMostSampled = 2048;

  // One entry if all requests are alike. Otherwise they are drawn evenly from these.
  std::vector<Lengths> lengths;
  int64_t batch = 0;        // So many are handed to the engine at once, with no web server between.
  int64_t concurrency = 0;  // So many clients each send a request as soon as their last has ended.
  double rate = 0;          // Requests a second, at random times (a Poisson process).

  absl::Status Validate() const;
  // The same load with at most kMostSampled lengths, from the shortest to the longest. They stand
  // at even ranks among all of them.
  Workload Sampled() const;

  double mean_input_tokens() const;
  double mean_output_tokens() const;
  int64_t longest_input_tokens() const;
  int64_t longest_tokens() const;  // Of a prompt and its answer together.
};

// Of a CSV file with a row for each request. Its two columns of lengths are found by their headers,
// such as input_tokens, prompt_len, isl or ContextTokens. Rows that gave no output are left out.
absl::StatusOr<std::vector<Lengths>> ParseLengths(std::string_view text);

}  // namespace grapnel::serving

#endif  // GRAPNEL_SERVING_SCHEDULE_WORKLOAD_H_
