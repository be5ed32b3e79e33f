#include "workflows/planning/capacity.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "base/enum_names.h"
#include "base/file.h"
#include "base/status.h"
#include "base/text.h"
#include "costs/devices/cards.h"
#include "workflows/devices.h"
#include "workflows/hourly_prices.h"

namespace grapnel {
namespace {

absl::StatusOr<std::vector<serving::Lengths>> LengthsOf(const CapacityRequest& request) {
  const auto [input_tokens, output_tokens] = request.lengths;
  if (request.lengths_path.empty()) {
    if (input_tokens != 0 && output_tokens != 0) return std::vector{request.lengths};
    return Invalid(
        "give the lengths of a request, as in --input-tokens 1000 --output-tokens 200, "
        "or a CSV file of them with --lengths");
  }
  if (input_tokens != 0 || output_tokens != 0)
    return Invalid("give the lengths as numbers or as a file, and not both");
  ASSIGN_OR_RETURN(const SharedBytes bytes, MapFile(request.lengths_path));
  return Within(serving::ParseLengths(bytes.view), Printable(request.lengths_path));
}

// The same card and profile, without reading them again.
absl::StatusOr<Device> InPrecision(const Device& device, Precision precision) {
  if (RateOf(*device.card, precision) == 0)
    return Invalid("the ", device.card->model, " has no tensor cores for ", NameOf(precision));
  Device narrowed = DeviceOf(*device.card, precision);
  narrowed.profile = device.profile;
  return narrowed;
}

bool HasPrefillWorkers(const CapacityRequest& request) {
  return !request.prefill_parallel.empty() || request.prefill_replicas;
}

absl::StatusOr<serving::Candidate> AssessAsGiven(const serving::ServedModel& model,
                                                 const CapacityRequest& request) {
  const serving::SearchRequest& search = request.search;
  serving::Deployment deployment{.device = search.cards[0].device,
                                 .parallel = search.parallel.value_or(Parallelism()),
                                 .replicas = request.replicas.value_or(1),
                                 .server = search.server,
                                 .fp8_cache = search.fp8_cache};
  if (HasPrefillWorkers(request)) {
    deployment.prefill = {deployment.parallel, request.prefill_replicas.value_or(1)};
    if (!request.prefill_parallel.empty()) {
      ASSIGN_OR_RETURN(deployment.prefill->parallel, Parallelism::Parse(request.prefill_parallel));
    }
  }
  ASSIGN_OR_RETURN(serving::Candidate candidate,
                   serving::Assess(model, search.cards[0], deployment, search));
  if (request.with_curve && !deployment.prefill) {
    ASSIGN_OR_RETURN(candidate.curve, serving::LoadCurve(model, deployment, search));
  }
  return candidate;
}

}  // namespace

absl::StatusOr<serving::ServedModel> CapacityPlanner::Served(const Model& model) const {
  const std::scoped_lock lock(mutex_);
  if (!served_) {
    ASSIGN_OR_RETURN(served_, serving::ServedModel::Create(model.graph));
  }
  return *served_;
}

absl::StatusOr<Device> CapacityPlanner::OpenCard(const std::string& name, Notes& notes) const {
  const std::string key = absl::AsciiStrToLower(name);
  const std::scoped_lock lock(mutex_);
  if (const auto kept = built_in_cards_.find(key); kept != built_in_cards_.end())
    return kept->second;
  ASSIGN_OR_RETURN(Device device, OpenDevice({.name = name}, {}, notes));
  if (!device.card)
    return Invalid(Quoted(name), " is no card; serving is priced on one such as h100");
  if (KnownCards().contains(key)) built_in_cards_[key] = device;
  return device;
}

absl::StatusOr<std::vector<serving::OfferedCard>> CapacityPlanner::Offer(
    const CapacityRequest& request, Notes& notes) const {
  ASSIGN_OR_RETURN(const HourlyPrices prices, ReadPrices(request.prices_path));
  const std::vector<std::string> names = NamesOrDefaults(request.devices, prices);
  std::vector<serving::OfferedCard> cards;
  for (const std::string& name : names) {
    absl::StatusOr<Device> device = OpenCard(name, notes);
    // A provider's list of prices may have many cards that are not built in.
    if (!device.ok() && !request.devices.empty()) return device.status();
    if (device.ok() && request.precision) device = InPrecision(*device, *request.precision);
    if (!device.ok() && names.size() == 1) return device.status();
    if (!device.ok()) {
      notes.push_back(absl::StrCat(Quoted(name), " is left out: ", device.status().message()));
      continue;
    }
    cards.push_back({name, *std::move(device), PriceOf(prices, name)});
    if (!request.prices_path.empty() && !cards.back().cost_per_hour)
      notes.push_back(NoPrice(request.prices_path, name));
  }
  if (cards.empty()) return Invalid("none of the cards can serve it");
  return cards;
}

absl::StatusOr<Capacity> CapacityPlanner::Plan(const Model& model, CapacityRequest request,
                                               Notes& notes) const {
  ASSIGN_OR_RETURN(const serving::ServedModel served, Served(model));
  if (request.precision && request.precision < Precision::kFp16)
    return Invalid("servers compute in 16 bits or fewer, and not in ", NameOf(*request.precision));
  serving::SearchRequest& search = request.search;
  serving::Workload& workload = search.workload;
  ASSIGN_OR_RETURN(workload.lengths, LengthsOf(request));
  ASSIGN_OR_RETURN(search.cards, Offer(request, notes));
  const bool is_auto = request.parallel == "auto";
  if (!request.parallel.empty() && !is_auto) {
    ASSIGN_OR_RETURN(search.parallel, Parallelism::Parse(request.parallel));
  }

  const bool has_counts = request.replicas || HasPrefillWorkers(request);
  const bool has_choices = is_auto || search.cards.size() > 1;
  const bool has_limits =
      !std::isinf(search.max_first_token_us) || !std::isinf(search.max_per_token_us);
  if (has_counts && has_choices)
    return Invalid(
        "a search chooses the replicas and the prefill workers; to set them, name one "
        "card and its layout");
  Capacity capacity{.precision = request.precision,
                    .is_search = has_choices || (has_limits && !has_counts)};
  if (capacity.is_search) {
    ASSIGN_OR_RETURN(serving::SearchResult found, serving::Search(served, search));
    capacity.candidates = std::move(found.candidates);
    std::ranges::move(found.notes, std::back_inserter(notes));
  } else {
    if (workload.batch == 0 && workload.concurrency == 0 && workload.rate == 0) {
      workload.concurrency = 1;
      notes.emplace_back("taking one client; choose a load with --concurrency, --rate or --batch");
    }
    ASSIGN_OR_RETURN(capacity.candidates.emplace_back(), AssessAsGiven(served, request));
  }
  if (!capacity.candidates.empty())
    std::ranges::copy(capacity.candidates[0].answer.notes, std::back_inserter(notes));
  if (!capacity.is_search && !capacity.candidates[0].answer.fits)
    notes.emplace_back("--parallel auto finds the fewest cards that hold it");
  capacity.request = std::move(search);
  return capacity;
}

}  // namespace grapnel
