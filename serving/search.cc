#include "serving/search.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <iterator>
#include <thread>
#include <tuple>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/arithmetic.h"
#include "base/status.h"

// For each card, the layouts that hold the model are listed. One replica of each is tried at rising
// concurrencies, which gives its curve. The curve suggests a number of replicas, and simulations of
// the real load then find the fewest that meet the limits. On the most promising cards, the prompts
// are also moved to workers of their own.

namespace grapnel::serving {
namespace {

// The least count from 1 to `most` that passes, where any greater one would too. It walks from the
// guess in steps that double, and then bisects, so a good guess takes two trials.
absl::StatusOr<std::optional<int64_t>> LeastPassing(
    int64_t guess, int64_t most, const std::function<absl::StatusOr<bool>(int64_t)>& passes) {
  int64_t failing = 0, passing = most + 1;
  int64_t count = std::min(std::max<int64_t>(guess, 1), most);
  for (int64_t step = 1 + count / 16; failing + 1 < passing; step *= 2) {
    ASSIGN_OR_RETURN(const bool passed, passes(count));
    (passed ? passing : failing) = count;
    count = passing > most ? std::min(count + step, most)
            : failing == 0 ? std::max<int64_t>(count - step, 1)
                           : (failing + passing) / 2;
  }
  return passing <= most ? std::optional(passing) : std::nullopt;
}

// Empty if the answer meets the limits.
std::string WhatItMisses(const Answer& answer, const SearchRequest& request) {
  if (!answer.fits) return "it does not fit";
  if (!answer.keeps_up) return "it does not keep up with the rate";
  for (const auto& [latency, limit_us, name] :
       {std::tuple{answer.first_token_us, request.max_first_token_us, "the first token"},
        {answer.per_token_us, request.max_per_token_us, "each token"}}) {
    if (const double us = latency.At(request.statistic); us > limit_us)
      return absl::StrFormat("%s takes %.1f ms, and the limit is %.1f", name, us / 1e3,
                             limit_us / 1e3);
  }
  return "";
}

bool HasLoad(const Workload& workload) {
  return workload.batch != 0 || workload.concurrency != 0 || workload.rate != 0;
}

Workload AtConcurrency(const Workload& workload, int64_t clients) {
  return {.lengths = workload.lengths, .concurrency = clients};
}

// The ways to lay one replica on so many cards. Tensor parallelism stays within a node.
std::vector<Parallelism> LayoutsOn(int64_t cards, const Links& links, bool has_experts) {
  constexpr int64_t kWidestTensor = 16;
  const int64_t widest = std::min({cards, links.cards_in_node, kWidestTensor});
  std::vector<Parallelism> layouts;
  // Half as wide may divide the heads where the widest does not, and it talks less on slow links.
  for (int64_t tp = widest; tp >= (links.switched ? std::max<int64_t>(widest / 2, 1) : 1);
       tp /= 2) {
    if (cards % tp != 0) continue;
    layouts.push_back({.tp = tp, .pp = cards / tp});
    if (has_experts && tp > 1 && tp == widest)
      layouts.push_back({.tp = tp, .pp = cards / tp, .ep = tp});
  }
  if (has_experts && cards > 1) layouts.push_back({.dp = cards, .ep = cards});
  return layouts;
}

class CardSearch {
 public:
  CardSearch(const ServedModel& model, const SearchRequest& request, const OfferedCard& card)
      : model_(model), request_(request), card_(card) {}

  // Where each replica both reads prompts and decodes.
  absl::Status TryLayouts() {
    if (request_.parallel) return TryLayout(*request_.parallel);
    // More cards in a replica buy speed and cache, but past a node or two they rarely pay.
    constexpr int64_t kLargestReplica = 128, kWholeNode = 8;
    int64_t most = std::min(request_.max_cards, kLargestReplica);
    ASSIGN_OR_RETURN(const Engine alone, model_.EngineOf(DeploymentOf({}), {}, 1));
    for (int64_t cards = 1; cards <= most; cards *= 2) {
      if (static_cast<double>(cards * alone.card_bytes) < alone.prices->weight_bytes) continue;
      for (const Parallelism& layout :
           LayoutsOn(cards, card_.device.card->links, model_.has_experts())) {
        const absl::Status tried = TryLayout(layout);
        // A layout need not divide the model.
        if (!tried.ok() && (cards == 1 || !absl::IsInvalidArgument(tried))) return tried;
      }
      if (!found.empty()) most = std::min(most, std::max(4 * cards, kWholeNode));
    }
    return absl::OkStatus();
  }

  // Each pool is sized against plenty of the other: first the decoders, and then the readers.
  absl::Status TryPrefillWorkers() {
    const std::vector<Candidate> together = found;
    const auto first_token_us = [](const Candidate& one) { return one.curve[0].first_token_us; };
    const Parallelism quickest = std::ranges::min(together, {}, first_token_us).deployment.parallel;
    const PrefillWorkers plenty{quickest,
                                std::max<int64_t>(request_.max_cards / quickest.cards(), 1)};
    std::optional<Deployment> best;
    for (const Candidate& candidate : together) {
      if (candidate.curve[0].per_token_us > request_.max_per_token_us) continue;
      Deployment apart = candidate.deployment;
      apart.prefill = plenty;
      const int64_t cards = best ? best->replicas * best->parallel.cards() - 1 : request_.max_cards;
      ASSIGN_OR_RETURN(const bool meets,
                       MakeFewest(apart, apart.replicas, cards / apart.parallel.cards()));
      if (meets) best = apart;
    }
    if (!best) return absl::OkStatus();
    bool is_found = false;
    for (const Candidate& candidate : together) {
      if (candidate.curve[0].first_token_us > request_.max_first_token_us) continue;
      Deployment apart = *best;
      apart.prefill = {candidate.deployment.parallel, candidate.deployment.replicas / 2};
      const int64_t cards = (is_found ? best->cards() - 1 : request_.max_cards) -
                            apart.replicas * apart.parallel.cards();
      ASSIGN_OR_RETURN(const bool meets, MakeFewest(apart, apart.prefill->replicas,
                                                    cards / apart.prefill->parallel.cards()));
      if (meets) best = apart, is_found = true;
    }
    return is_found ? Add(*best, request_.workload, {}) : absl::OkStatus();
  }

  std::vector<Candidate> found;

 private:
  Deployment DeploymentOf(const Parallelism& layout) const {
    return {.device = card_.device,
            .parallel = layout,
            .server = request_.server,
            .fp8_cache = request_.fp8_cache};
  }

  absl::StatusOr<bool> Meets(const Deployment& deployment, const Workload& workload) const {
    ASSIGN_OR_RETURN(const Answer answer, model_.Serve(deployment, workload));
    return WhatItMisses(answer, request_).empty();
  }

  // `replicas` is a field of the deployment, and holds a guess. False if even `most` miss the
  // limits.
  absl::StatusOr<bool> MakeFewest(Deployment& deployment, int64_t& replicas, int64_t most) const {
    const auto passes = [&](int64_t count) {
      replicas = count;
      return Meets(deployment, request_.workload);
    };
    ASSIGN_OR_RETURN(const std::optional<int64_t> fewest, LeastPassing(replicas, most, passes));
    replicas = fewest.value_or(std::max<int64_t>(most, 1));
    return fewest.has_value();
  }

  absl::Status TryLayout(const Parallelism& layout) {
    Deployment deployment = DeploymentOf(layout);
    Workload workload = request_.workload;
    ASSIGN_OR_RETURN(std::vector<LoadPoint> curve, LoadCurve(model_, deployment, request_));
    if (curve.empty()) return absl::OkStatus();
    const auto missing = std::ranges::find(curve, false, &LoadPoint::meets_limits);
    const LoadPoint& busiest = missing == curve.begin() ? curve[0] : missing[-1];
    if (!HasLoad(workload)) {
      workload.concurrency = busiest.concurrency;
      if (missing != curve.begin() && missing != curve.end()) {
        ASSIGN_OR_RETURN(workload.concurrency,
                         MostClients(deployment, busiest.concurrency, missing->concurrency));
      }
    } else if (!busiest.meets_limits && workload.batch == 0) {
      // No number of replicas is quicker than one that has a single client.
      workload = AtConcurrency(workload, busiest.concurrency);
    } else {
      const double requests_per_second = busiest.tokens_per_second_per_card *
                                         static_cast<double>(layout.cards()) /
                                         workload.mean_output_tokens();
      deployment.replicas =
          workload.rate > 0 ? std::llround(std::ceil(workload.rate / requests_per_second))
                            : CeilDiv(workload.batch + workload.concurrency, busiest.concurrency);
      const int64_t most = std::max<int64_t>(request_.max_cards / layout.cards(), 1);
      RETURN_IF_ERROR(MakeFewest(deployment, deployment.replicas, most).status());
    }
    return Add(deployment, std::move(workload), std::move(curve));
  }

  // To within 3%, between a number that meets the limits and one that does not.
  absl::StatusOr<int64_t> MostClients(const Deployment& deployment, int64_t passing,
                                      int64_t failing) const {
    while (failing - passing > 1 + passing / 32) {
      const int64_t clients = (passing + failing) / 2;
      ASSIGN_OR_RETURN(const bool meets,
                       Meets(deployment, AtConcurrency(request_.workload, clients)));
      (meets ? passing : failing) = clients;
    }
    return passing;
  }

  absl::Status Add(const Deployment& deployment, Workload workload, std::vector<LoadPoint> curve) {
    SearchRequest request = request_;
    request.workload = std::move(workload);
    ASSIGN_OR_RETURN(Candidate candidate, Assess(model_, card_, deployment, request));
    candidate.curve = std::move(curve);
    found.push_back(std::move(candidate));
    return absl::OkStatus();
  }

  const ServedModel& model_;
  const SearchRequest& request_;
  const OfferedCard& card_;
};

// Those that miss the limits are ranked by how far. A card with a price comes before one without.
auto RankOf(const Candidate& candidate, const SearchRequest& request) {
  const Answer& answer = candidate.answer;
  const double excess =
      std::max(answer.first_token_us.At(request.statistic) / request.max_first_token_us,
               answer.per_token_us.At(request.statistic) / request.max_per_token_us);
  const double cost = candidate.cost_per_hour.value_or(static_cast<double>(answer.cards));
  return std::tuple(
      !candidate.meets_limits, candidate.meets_limits ? 0 : excess, !candidate.cost_per_hour,
      HasLoad(request.workload) ? cost : cost / answer.tokens_per_second, answer.request_us.mean);
}

absl::Status ForEachCard(const std::vector<CardSearch*>& searches, int threads,
                         absl::Status (CardSearch::*step)(), std::vector<absl::Status>& statuses) {
  statuses.assign(searches.size(), absl::OkStatus());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < searches.size(); i = next++) statuses[i] = (searches[i]->*step)();
  };
  {
    std::vector<std::jthread> helpers;
    for (int i = 1; i < std::min<int64_t>(threads, std::ssize(searches)); ++i)
      helpers.emplace_back(work);
    work();
  }
  return statuses.empty() || std::ranges::any_of(statuses, &absl::Status::ok) ? absl::OkStatus()
                                                                              : statuses[0];
}

absl::Status CheckLimitsAndPrice(const SearchRequest& request, const OfferedCard& card) {
  if (!(request.max_first_token_us > 0 && request.max_per_token_us > 0))
    return Invalid("the limits on the first token and on each token must be above 0");
  if (request.max_cards < 1 || request.max_cards > Deployment::kMaxCards)
    return Invalid("the most cards must be from 1 to ", Deployment::kMaxCards);
  if (card.cost_per_hour && !(*card.cost_per_hour >= 0 && std::isfinite(*card.cost_per_hour)))
    return Invalid("the price of ", card.name, " must be a number that is not negative");
  return absl::OkStatus();
}

absl::Status CheckRequest(const SearchRequest& request) {
  const Workload& workload = request.workload;
  RETURN_IF_ERROR((HasLoad(workload) ? workload : AtConcurrency(workload, 1)).Validate());
  RETURN_IF_ERROR(request.server.Validate());
  if (request.cards.empty()) return Invalid("a search needs at least one card");
  for (const OfferedCard& card : request.cards) RETURN_IF_ERROR(CheckLimitsAndPrice(request, card));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Candidate> Assess(const ServedModel& model, const OfferedCard& card,
                                 const Deployment& deployment, const SearchRequest& request) {
  RETURN_IF_ERROR(CheckLimitsAndPrice(request, card));
  Candidate candidate{.card = card.name, .deployment = deployment, .workload = request.workload};
  ASSIGN_OR_RETURN(candidate.answer, model.Serve(deployment, request.workload));
  const Answer& answer = candidate.answer;
  candidate.reason = WhatItMisses(answer, request);
  if (candidate.reason.empty() && answer.cards > request.max_cards)
    candidate.reason = absl::StrCat("it needs more than ", request.max_cards, " cards");
  candidate.meets_limits = candidate.reason.empty();
  if (card.cost_per_hour && answer.fits) {
    candidate.cost_per_hour = *card.cost_per_hour * static_cast<double>(answer.cards);
    candidate.cost_per_million_tokens =
        *candidate.cost_per_hour / 3600 / answer.tokens_per_second * 1e6;
  }
  return candidate;
}

absl::StatusOr<std::vector<LoadPoint>> LoadCurve(const ServedModel& model, Deployment deployment,
                                                 const SearchRequest& request) {
  deployment.replicas = 1;
  deployment.prefill.reset();
  // Ranks that attend apart have like shares of the clients, so all of them start with one.
  const int64_t ranks = deployment.parallel.dp;
  Workload workload = AtConcurrency(request.workload, ranks);
  std::vector<LoadPoint> curve;
  for (int64_t most = ranks;; workload.concurrency = std::min(2 * workload.concurrency, most)) {
    ASSIGN_OR_RETURN(const Answer answer, model.Serve(deployment, workload));
    if (!answer.fits) return curve;
    curve.push_back({workload.concurrency, answer.first_token_us.At(request.statistic),
                     answer.per_token_us.At(request.statistic),
                     answer.tokens_per_second / static_cast<double>(answer.cards),
                     WhatItMisses(answer, request).empty()});
    most = std::min(ranks * answer.most_sequences, Workload::kMaxRequests);
    if (workload.concurrency >= most) return curve;
  }
}

absl::StatusOr<SearchResult> Search(const ServedModel& model, SearchRequest request) {
  RETURN_IF_ERROR(CheckRequest(request));
  request.workload = request.workload.Sampled();
  std::vector<CardSearch> cards;
  std::vector<CardSearch*> searches;
  cards.reserve(request.cards.size());
  searches.reserve(request.cards.size());
  for (const OfferedCard& card : request.cards)
    searches.push_back(&cards.emplace_back(model, request, card));
  std::vector<absl::Status> statuses;
  RETURN_IF_ERROR(ForEachCard(searches, request.threads, &CardSearch::TryLayouts, statuses));

  SearchResult result;
  for (size_t i = 0; i < cards.size(); ++i) {
    if (!cards[i].found.empty()) continue;
    result.notes.push_back(absl::StrCat(
        request.cards[i].name, " is left out: ",
        statuses[i].ok() ? "no layout holds the model and one request" : statuses[i].message()));
  }
  const auto rank = [&](const Candidate& candidate) { return RankOf(candidate, request); };
  const auto best_rank = [&](const CardSearch* search) {
    return rank(*std::ranges::min_element(search->found, {}, rank));
  };
  if (!request.parallel && (request.workload.concurrency > 0 || request.workload.rate > 0)) {
    constexpr size_t kPromisingCards = 4;
    std::erase_if(searches, [](const CardSearch* search) { return search->found.empty(); });
    std::ranges::stable_sort(searches, {}, best_rank);
    searches.resize(std::min(searches.size(), kPromisingCards));
    RETURN_IF_ERROR(
        ForEachCard(searches, request.threads, &CardSearch::TryPrefillWorkers, statuses));
  }
  for (CardSearch& card : cards)
    std::ranges::move(card.found, std::back_inserter(result.candidates));
  std::ranges::stable_sort(result.candidates, {}, rank);
  return result;
}

}  // namespace grapnel::serving
