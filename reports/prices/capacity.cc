#include "reports/prices/capacity.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/enum_names.h"
#include "base/text.h"
#include "reports/prices/parts.h"

namespace grapnel {
namespace {

using serving::Answer;
using serving::Candidate;

struct NamedLatency {
  const char *key, *label;
  serving::Latency Answer::* field;
};
constexpr NamedLatency kLatencies[] = {{"first_token", "first token", &Answer::first_token_us},
                                       {"per_token", "each later token", &Answer::per_token_us},
                                       {"request", "whole request", &Answer::request_us}};

std::vector<NamedPart<int64_t>> ServerMemoryParts(const serving::Memory& memory) {
  return {{"weight_bytes", "weights", memory.weight_bytes},
          {"cache_bytes", "cache of keys and values", memory.cache_bytes},
          {"activation_bytes", "activations", memory.activation_bytes},
          {"runtime_bytes", "CUDA, its graphs and NCCL", memory.runtime_bytes},
          {"spare_bytes", "left free", memory.spare_bytes}};
}

std::vector<NamedPart<double>> BusyTimeParts(const Answer& answer) {
  std::vector<NamedPart<double>> parts;
  for (const std::string_view name : AllNames<serving::StepPart>()) {
    parts.push_back({std::string(name), absl::StrReplaceAll(name, {{"_", " "}}),
                     answer.time_shares[*EnumNamed<serving::StepPart>(name)]});
  }
  return parts;
}

double TokensPerSecondPerGpu(const Answer& answer) {
  return answer.tokens_per_second / static_cast<double>(answer.cards);
}

Json ServerMemoryJson(const serving::Memory& memory) {
  Json json = PartsJson(ServerMemoryParts(memory));
  json.update({{"card_bytes", memory.card_bytes},
               {"cache_bytes_per_token", memory.cache_bytes_per_token},
               {"cache_tokens", memory.cache_tokens},
               {"peak_cache_tokens", memory.peak_cache_tokens}});
  return json;
}

// They are all null for a model that does not fit, so that no program takes a zero for a fast time.
Json SpeedsJson(const Answer& answer) {
  Json json;
  for (const auto& [key, label, field] : kLatencies) {
    const serving::Latency& latency = answer.*field;
    for (const auto& [suffix, us] : {std::pair("", latency.mean),
                                     {"_p50", latency.p50},
                                     {"_p90", latency.p90},
                                     {"_p95", latency.p95},
                                     {"_p99", latency.p99},
                                     {"_low", latency.low},
                                     {"_high", latency.high}})
      json[absl::StrCat(key, suffix, "_us")] = us;
  }
  json.update(
      {{"duration_us", answer.duration_us},
       {"tokens_per_second", answer.tokens_per_second},
       {"tokens_per_second_low", answer.tokens_per_second_low},
       {"tokens_per_second_high", answer.tokens_per_second_high},
       {"tokens_per_second_per_gpu", TokensPerSecondPerGpu(answer)},
       {"requests_per_second", answer.requests_per_second},
       {"most_requests_per_second",
        answer.most_requests_per_second > 0 ? Json(answer.most_requests_per_second) : Json()},
       {"mean_batch", answer.mean_batch},
       {"most_sequences", answer.most_sequences},
       {"preemptions_per_request", answer.preemptions_per_request},
       {"time_shares", PartsJson(BusyTimeParts(answer))}});
  for (Json& value : json) {
    if (!answer.fits) value = nullptr;
  }
  return json;
}

Json CandidateJson(const Candidate& candidate) {
  const serving::Deployment& deployment = candidate.deployment;
  const Answer& answer = candidate.answer;
  const auto if_set = [](auto load) { return load > 0 ? Json(load) : Json(); };
  Json json = {{"device", candidate.card},
               {"gpus", answer.cards},
               {"parallel", deployment.parallel.ToString()},
               {"replicas", deployment.replicas},
               {"gpus_per_replica", deployment.parallel.cards()},
               {"prefill", nullptr},
               {"batch", if_set(candidate.workload.batch)},
               {"concurrency", if_set(candidate.workload.concurrency)},
               {"rate", if_set(candidate.workload.rate)},
               {"fits", answer.fits},
               {"keeps_up", answer.fits && answer.keeps_up},
               {"meets_limits", candidate.meets_limits},
               {"reason", candidate.reason}};
  if (deployment.prefill) {
    json["prefill"] = {
        {"parallel", deployment.prefill->parallel.ToString()},
        {"replicas", deployment.prefill->replicas},
        {"gpus_per_replica", deployment.prefill->parallel.cards()},
        {"memory", ServerMemoryJson(answer.prefill_memory.value_or(serving::Memory()))}};
  }
  json.update(SpeedsJson(answer));
  json.update({{"cost_per_hour", OrNull(candidate.cost_per_hour)},
               {"cost_per_million_tokens", OrNull(candidate.cost_per_million_tokens)},
               {"memory", ServerMemoryJson(answer.memory)},
               {"settings",
                {{"max_step_tokens", answer.settings.max_step_tokens},
                 {"max_sequences", answer.settings.max_sequences},
                 {"memory_fraction", answer.settings.memory_fraction},
                 {"mixed_steps", answer.settings.mixes}}},
               {"curve", Json::array()}});
  for (const serving::LoadPoint& point : candidate.curve) {
    json["curve"].push_back({{"concurrency", point.concurrency},
                             {"first_token_us", point.first_token_us},
                             {"per_token_us", point.per_token_us},
                             {"tokens_per_second_per_gpu", point.tokens_per_second_per_card},
                             {"meets_limits", point.meets_limits}});
  }
  return json;
}

Json QuestionJson(const Capacity& capacity) {
  const serving::SearchRequest& request = capacity.request;
  const auto limit = [](double us) { return std::isinf(us) ? Json() : Json(us); };
  return {{"server", NameOf(request.server.server)},
          {"precision", capacity.precision ? Json(NameOf(*capacity.precision)) : Json()},
          {"input_tokens", request.workload.mean_input_tokens()},
          {"output_tokens", request.workload.mean_output_tokens()},
          {"statistic", NameOf(request.statistic)},
          {"max_first_token_us", limit(request.max_first_token_us)},
          {"max_per_token_us", limit(request.max_per_token_us)}};
}

// As in "2 x tp=4", or with prefill workers "2 x tp=4 + 3 x tp=2 for prefill".
std::string ReplicasText(const serving::Deployment& deployment) {
  std::string text = absl::StrCat(deployment.replicas, " x ", deployment.parallel.ToString());
  if (const auto& workers = deployment.prefill)
    absl::StrAppend(&text, " + ", workers->replicas, " x ", workers->parallel.ToString(),
                    " for prefill");
  return text;
}

std::string LoadText(const serving::Workload& workload) {
  if (workload.batch > 0) return absl::StrCat("a batch of ", workload.batch);
  if (workload.rate > 0) return absl::StrFormat("%g requests a second", workload.rate);
  return Counted(workload.concurrency, "client", "clients");
}

std::string Headline(const Capacity& capacity) {
  if (capacity.candidates.empty()) return "no layout of these cards holds the model";
  const Candidate& best = capacity.candidates[0];
  const serving::Workload& workload = best.workload;
  std::string text;
  if (capacity.is_search)
    text = best.meets_limits ? "cheapest: " : "nothing meets the limits; nearest: ";
  absl::StrAppend(&text, best.answer.cards, " ", Printable(best.card));
  if (best.answer.cards > 1) absl::StrAppend(&text, " as ", ReplicasText(best.deployment), ",");
  absl::StrAppend(&text, " under ", NameOf(capacity.request.server.server));
  if (capacity.precision) absl::StrAppend(&text, " in ", NameOf(*capacity.precision));
  absl::StrAppendFormat(&text, ": %s, with %.0f tokens in and %.0f out%s", LoadText(workload),
                        workload.mean_input_tokens(), workload.mean_output_tokens(),
                        workload.lengths.size() > 1 ? " on average" : "");
  return text;
}

std::string CandidatesTable(const Capacity& capacity, size_t limit) {
  const bool has_prices = std::ranges::any_of(
      capacity.candidates, [](const Candidate& one) { return one.cost_per_hour.has_value(); });
  const serving::Statistic statistic = capacity.request.statistic;
  std::vector<std::vector<std::string>> rows = {
      {"device", "GPUs", "replicas", "first token", "each token", "tokens/s"}};
  if (has_prices) rows[0].insert(rows[0].end(), {"an hour", "1M tokens"});
  for (const Candidate& candidate : capacity.candidates) {
    if (limit > 0 && rows.size() > limit) break;
    const Answer& answer = candidate.answer;
    std::vector<std::string> row = {candidate.card,
                                    absl::StrCat(answer.cards),
                                    ReplicasText(candidate.deployment),
                                    Microseconds(answer.first_token_us.At(statistic)),
                                    Microseconds(answer.per_token_us.At(statistic)),
                                    Amount(answer.tokens_per_second)};
    for (const auto& cost : {candidate.cost_per_hour, candidate.cost_per_million_tokens}) {
      if (has_prices) row.push_back(cost ? Amount(*cost) : "");
    }
    row.push_back(candidate.reason);
    rows.push_back(std::move(row));
  }
  const size_t rest = capacity.candidates.size() + 1 - rows.size();
  return absl::StrCat(Table(has_prices ? "lrlrrrrrl" : "lrlrrrl", rows),
                      rest > 0 ? absl::StrCat("and ", rest, " more (--rows 0 lists all)\n") : "");
}

std::string SpeedsText(const Candidate& candidate) {
  const Answer& answer = candidate.answer;
  std::vector<std::vector<std::string>> rows = {
      {"", "mean", "p50", "p90", "p99", "the mean is likely"}};
  for (const auto& [key, label, field] : kLatencies) {
    const serving::Latency& latency = answer.*field;
    if (latency.mean == 0) continue;  // An answer of one token has no later ones.
    rows.push_back({label, Microseconds(latency.mean), Microseconds(latency.p50),
                    Microseconds(latency.p90), Microseconds(latency.p99),
                    Interval(latency.low, latency.high)});
  }
  std::string text =
      absl::StrCat(Table("lrrrrl", rows), "\n", Amount(answer.tokens_per_second),
                   " output tokens a second, or ", Amount(TokensPerSecondPerGpu(answer)),
                   " a GPU, in ", Amount(answer.requests_per_second), " requests");
  if (answer.keeps_up && answer.most_requests_per_second > 0)
    absl::StrAppend(&text, "; it could take ", Amount(answer.most_requests_per_second));
  if (candidate.workload.batch > 0)
    absl::StrAppend(&text, "; the batch takes ", Microseconds(answer.duration_us));
  text += "\n";
  if (candidate.cost_per_hour) {
    absl::StrAppend(&text, "an hour costs ", Amount(*candidate.cost_per_hour),
                    ", and a million output tokens ", Amount(*candidate.cost_per_million_tokens),
                    "\n");
  }
  return text;
}

std::string CurveTable(const Candidate& candidate) {
  std::vector<std::vector<std::string>> rows = {
      {"clients a replica", "first token", "each token", "tokens/s a GPU", ""}};
  for (const serving::LoadPoint& point : candidate.curve) {
    rows.push_back({absl::StrCat(point.concurrency), Microseconds(point.first_token_us),
                    Microseconds(point.per_token_us), Amount(point.tokens_per_second_per_card),
                    point.meets_limits ? "" : "too slow"});
  }
  return Table("rrrrl", rows);
}

}  // namespace

Json CapacityJson(const Capacity& capacity) {
  const std::vector<Candidate>& candidates = capacity.candidates;
  Json json = CandidateJson(candidates.empty() ? Candidate() : candidates[0]);
  if (candidates.empty()) {
    for (Json& value : json) value = value.is_boolean() ? Json(false) : Json();
    json["reason"] = Headline(capacity);
  }
  json.update(QuestionJson(capacity));
  if (!capacity.is_search) return json;
  json["candidates"] = Json::array();
  for (const Candidate& candidate : candidates)
    json["candidates"].push_back(CandidateJson(candidate));
  return json;
}

std::string CapacityText(const Capacity& capacity, size_t limit, bool with_curve) {
  if (capacity.candidates.empty()) return Headline(capacity) + "\n";
  const Candidate& best = capacity.candidates[0];
  const Answer& answer = best.answer;
  std::string text = capacity.is_search ? CandidatesTable(capacity, limit) + "\n" : "";
  absl::StrAppend(&text, Headline(capacity), "\n");
  if (!best.meets_limits) absl::StrAppend(&text, best.reason, "\n");
  if (answer.fits) absl::StrAppend(&text, "\n", SpeedsText(best));
  absl::StrAppend(&text, "\n",
                  PartsTable(ServerMemoryParts(answer.memory), Bytes, "memory",
                             answer.fits ? "the fullest card"
                                         : "on a card of " + Bytes(answer.memory.card_bytes)));
  if (answer.fits) {
    absl::StrAppendFormat(
        &text,
        "\nthe cache holds %s tokens, and this load fills %s of it, at a mean batch of %.1f\n",
        Count(answer.memory.cache_tokens),
        Percent(static_cast<double>(answer.memory.peak_cache_tokens) /
                static_cast<double>(answer.memory.cache_tokens)),
        answer.mean_batch);
  }
  if (with_curve && !best.curve.empty()) absl::StrAppend(&text, "\n", CurveTable(best));
  return text;
}

Json CapacityPageJson(const Capacity& capacity) {
  Json data = QuestionJson(capacity);
  data.update({{"headline", Headline(capacity)},
               {"figures", Json::array()},
               {"candidates", Json::array()},
               {"memory", Json::array()},
               {"time", Json::array()}});
  const serving::Statistic statistic = capacity.request.statistic;
  for (const Candidate& candidate : capacity.candidates) {
    if (!candidate.answer.fits) continue;
    Json json = CandidateJson(candidate);
    // The limits and the curves are at this statistic, so the page shows no other.
    json.update({{"layout", ReplicasText(candidate.deployment)},
                 {"first_token_us", candidate.answer.first_token_us.At(statistic)},
                 {"per_token_us", candidate.answer.per_token_us.At(statistic)}});
    data["candidates"].push_back(std::move(json));
  }
  if (capacity.candidates.empty()) return data;
  const Candidate& best = capacity.candidates[0];
  const Answer& answer = best.answer;
  data["memory"] = LabelledParts(ServerMemoryParts(answer.memory));
  data["time"] = LabelledParts(BusyTimeParts(answer));
  std::vector<std::pair<std::string, std::string>> figures = {
      {best.meets_limits ? best.card : absl::StrCat(best.card, ", but ", best.reason),
       Counted(answer.cards, "GPU", "GPUs")}};
  if (answer.fits) {
    for (const auto& [key, label, field] : kLatencies)
      figures.emplace_back(absl::StrCat(label, ", ", NameOf(statistic)),
                           Microseconds((answer.*field).At(statistic)));
    figures.emplace_back("output tokens a second", Amount(answer.tokens_per_second));
  }
  if (best.cost_per_hour) {
    figures.emplace_back("for an hour", Amount(*best.cost_per_hour));
    figures.emplace_back("for a million output tokens", Amount(*best.cost_per_million_tokens));
  }
  data["figures"] = figures;
  return data;
}

}  // namespace grapnel
