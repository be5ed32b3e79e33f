#include "reports/prices/comparison.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "base/text.h"
#include "reports/prices/cost.h"
#include "reports/prices/training.h"

namespace grapnel {
namespace {

Json RunJson(const ComparedRun& run) {
  return {{"device", run.device},
          {"precision", NameOf(run.precision)},
          {"batch", run.cost.batch},
          {"gpus", run.gpus},
          {"time_us", run.cost.time_us},
          {"low_us", run.cost.low_us},
          {"high_us", run.cost.high_us},
          {"lower_bound", !run.cost.unknown.empty()},
          {"extrapolated_share", run.extrapolated_share},
          {"samples_per_second", run.samples_per_second()},
          {"peak_bytes", run.cost.peak_bytes},
          {"memory_bytes", run.memory_bytes},
          {"fits", run.fits},
          {"within_budget", run.is_within_budget},
          {"cost_per_hour", OrNull(run.cost_per_hour)},
          {"cost_per_million", OrNull(run.cost_per_million())},
          {"run", run.parts ? RunPartsJson(*run.parts) : Json()},
          {"layout", run.step ? LayoutJson(run.step->layout) : Json()},
          {"whole_run",
           run.whole_run ? WholeRunJson(*run.whole_run, run.cost_per_hour.has_value()) : Json()}};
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
  if (!comparison.runs.empty() && comparison.runs[0].whole_run)
    rows[0].insert(rows[0].end(), {"days", has_prices ? "cost of the run" : ""});
  for (const ComparedRun& run : comparison.runs) {
    rows.push_back({run.device, std::string(NameOf(run.precision)), absl::StrCat(run.cost.batch),
                    Microseconds(run.cost.time_us),
                    absl::StrFormat("%.1f", run.samples_per_second()), Bytes(run.cost.peak_bytes),
                    VerdictOn(run),
                    run.cost_per_hour ? absl::StrFormat("%.3g", *run.cost_per_million()) : ""});
    if (run.whole_run)
      rows.back().insert(rows.back().end(), {Amount(run.whole_run->days),
                                             run.cost_per_hour ? Amount(run.whole_run->cost) : ""});
  }
  std::string text =
      absl::StrCat(Table("llrrrrlrrr", rows), "\nruntime: ", NameOf(comparison.runtime), "\n");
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
