#include "reports/prices/comparison.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "base/text.h"
#include "reports/prices/cost.h"

namespace grapnel {
namespace {

Json RunJson(const ComparedRun& run) {
  const auto or_null = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
  return {{"device", run.device},
          {"precision", NameOf(run.precision)},
          {"batch", run.cost.batch},
          {"time_us", run.cost.time_us},
          {"low_us", run.cost.low_us},
          {"high_us", run.cost.high_us},
          {"lower_bound", !run.cost.unknown.empty()},
          {"samples_per_second", run.samples_per_second()},
          {"peak_bytes", run.cost.peak_bytes},
          {"memory_bytes", run.memory_bytes},
          {"fits", run.fits},
          {"within_budget", run.is_within_budget},
          {"cost_per_hour", or_null(run.cost_per_hour)},
          {"cost_per_million", or_null(run.cost_per_million())},
          {"run", run.parts ? RunPartsJson(*run.parts) : Json()}};
}

std::string VerdictOn(const ComparedRun& run) {
  if (!run.cost.unknown.empty()) return "unknown";
  if (!run.fits) return "no";
  return run.is_within_budget ? "yes" : "yes, over budget";
}

}  // namespace

Json ComparisonJson(const Comparison& comparison) {
  Json runs = Json::array();
  for (const ComparedRun& run : comparison.runs) runs.push_back(RunJson(run));
  Json cheapest = comparison.cheapest ? runs[*comparison.cheapest] : Json();
  return {{"runtime", NameOf(comparison.runtime)},
          {"runs", std::move(runs)},
          {"cheapest", std::move(cheapest)}};
}

std::string ComparisonText(const Comparison& comparison) {
  const bool has_prices = std::ranges::any_of(
      comparison.runs, [](const ComparedRun& run) { return run.cost_per_hour.has_value(); });
  std::vector<std::vector<std::string>> rows = {{"device", "precision", "batch", "latency",
                                                 "samples/s", "peak memory", "fits",
                                                 has_prices ? "cost of a million" : ""}};
  for (const ComparedRun& run : comparison.runs) {
    rows.push_back({run.device, std::string(NameOf(run.precision)), absl::StrCat(run.cost.batch),
                    Microseconds(run.cost.time_us),
                    absl::StrFormat("%.1f", run.samples_per_second()), Bytes(run.cost.peak_bytes),
                    VerdictOn(run),
                    run.cost_per_hour ? absl::StrFormat("%.3g", *run.cost_per_million()) : ""});
  }
  std::string text =
      absl::StrCat(Table("llrrrrlr", rows), "\nruntime: ", NameOf(comparison.runtime), "\n");
  if (comparison.cheapest) {
    const ComparedRun& run = comparison.runs[*comparison.cheapest];
    absl::StrAppendFormat(&text, "cheapest: %s in %s at batch %d, %.3g for a million samples\n",
                          Printable(run.device), NameOf(run.precision), run.cost.batch,
                          *run.cost_per_million());
  } else if (has_prices) {
    text += "nothing with a cost fits and is within the budget\n";
  }
  return text;
}

}  // namespace grapnel
