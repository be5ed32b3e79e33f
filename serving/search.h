#ifndef GRAPNEL_SERVING_SEARCH_H_
#define GRAPNEL_SERVING_SEARCH_H_

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "serving/capacity.h"

// The cheapest cards, layout and number of replicas that serve a workload quickly enough.

namespace grapnel::serving {

struct OfferedCard {
  std::string name;
  Device device;
  std::optional<double> cost_per_hour;  // Of one card.
};

struct SearchRequest {
  std::vector<OfferedCard> cards;
  // With no batch, concurrency or rate, each layout gets one replica and the most clients that it
  // can serve within the limits, and the cheapest token wins.
  Workload workload;
  ServerOptions server;
  std::optional<bool> fp8_cache;
  double max_first_token_us = INFINITY, max_per_token_us = INFINITY;
  Statistic statistic = Statistic::kMean;  // That the limits apply to.
  std::optional<Parallelism> parallel;     // If set, only the replicas are searched.
  int64_t max_cards = 4096;
  int threads = 1;  // The cards are shared out among them.
};

// One replica at one concurrency.
struct LoadPoint {
  int64_t concurrency = 0;
  double first_token_us = 0, per_token_us = 0;  // At the request's statistic.
  double tokens_per_second_per_card = 0;
  bool meets_limits = false;
};

struct Candidate {
  std::string card;  // The name that it was offered under.
  Deployment deployment;
  Workload workload;  // The request's, or with the concurrency that was found or tried.
  Answer answer;
  bool meets_limits = false;
  std::string reason;  // If it does not. The answer is then the nearest that it came.
  std::optional<double> cost_per_hour, cost_per_million_tokens;  // Of all cards; of output tokens.
  std::vector<LoadPoint> curve;  // Throughput against latency. Empty with prefill workers.
};

struct SearchResult {
  // One for each card and layout that holds the model. Those that meet the limits come first, the
  // cheapest at their head. Without prices, the cheapest is the one with the fewest cards.
  std::vector<Candidate> candidates;
  std::vector<std::string> notes;

  const Candidate* best() const {
    return !candidates.empty() && candidates[0].meets_limits ? candidates.data() : nullptr;
  }
};

absl::StatusOr<SearchResult> Search(const ServedModel& model, SearchRequest request);

// One deployment on that card, under the request's load and limits. It has no curve.
absl::StatusOr<Candidate> Assess(const ServedModel& model, const OfferedCard& card,
                                 const Deployment& deployment, const SearchRequest& request);

// The curve of one replica of a deployment, from one client to as many as its cache holds. It is
// empty if the model does not fit.
absl::StatusOr<std::vector<LoadPoint>> LoadCurve(const ServedModel& model, Deployment deployment,
                                                 const SearchRequest& request);

}  // namespace grapnel::serving

#endif  // GRAPNEL_SERVING_SEARCH_H_
