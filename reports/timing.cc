#include "reports/timing.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "graph/op_traits.h"
#include "reports/names.h"
#include "reports/prices/steps.h"

namespace grapnel {
namespace {

void AddTimedNodes(const TimedModel& timed, size_t limit, Report& report) {
  const Timing& timing = timed.timing;
  const GraphCost& cost = timed.cost.value();
  absl::flat_hash_map<const Node*, double> predicted_us;
  for (const auto& [node, price] : cost.nodes) predicted_us[node] = price.time_us;
  report.json["predicted_us"] = cost.time_us;
  absl::StrAppend(&report.text, "predicted ", Microseconds(cost.time_us), ", ",
                  Interval(cost.low_us, cost.high_us),
                  timed.device.profile ? "\n" : ", not calibrated\n");

  std::vector<size_t> order(timing.step_median_us.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return timing.step_median_us[i]; });
  Json& nodes = report.json["nodes"] = Json::array();
  std::vector<std::vector<std::string>> rows = {
      {"measured", "predicted", "kernel", "op", "output", "node"}};
  for (const size_t i : order) {
    const Session::Step& step = timed.runnable.session->steps()[i];
    const std::string& name = step.node->name();
    nodes.push_back({{"name", name},
                     {"op", OpName(step.node->op())},
                     {"kernel", step.kernel},
                     {"engine", step.engine},
                     {"p10_us", timing.step_p10_us[i]},
                     {"median_us", timing.step_median_us[i]},
                     {"predicted_us", predicted_us[step.node]}});
    if (limit > 0 && rows.size() > limit) continue;
    rows.push_back({Microseconds(timing.step_median_us[i]), Microseconds(predicted_us[step.node]),
                    step.kernel, StepLabel(step.node->op()),
                    step.node->output()->shape().ToString(), name});
  }
  if (limit > 0) ShortenColumn(rows, rows[0].size() - 1);
  report.text = absl::StrCat(Table("rrllll", rows), "\n", report.text);
}

}  // namespace

Report TimingReport(const TimedModel& timed, bool lists_nodes, size_t limit) {
  const Timing& timing = timed.timing;
  const Session& session = *timed.runnable.session;
  Report report{{{"p10_us", timing.p10_us},
                 {"median_us", timing.median_us},
                 {"runs", timing.runs},
                 {"threads", timed.threads}},
                absl::StrFormat("median %s, lower decile %s, over %d runs on %d threads\n",
                                Microseconds(timing.median_us), Microseconds(timing.p10_us),
                                timing.runs, timed.threads)};
  if (timing.device_median_us) {
    report.json["card"] = session.card();
    report.json["device_median_us"] = *timing.device_median_us;
    absl::StrAppend(&report.text, Microseconds(*timing.device_median_us),
                    " without copying feeds and results, on ", session.card(), "\n");
  } else {
    report.json["held_bytes"] = session.held_bytes();
  }
  if (lists_nodes) AddTimedNodes(timed, limit, report);
  return report;
}

Page TimingPage(const LoadedOutline& before, const TimedModel& timed, const Notes& notes) {
  const Session& session = *timed.runnable.session;
  Page page{
      "bench", before, session.graph(), timed.cost.value(), timed.device, timed.runnable.decisions,
      notes};
  page.figures = {{absl::StrCat("measured, the median of ", timed.timing.runs),
                   Microseconds(timed.timing.median_us)}};
  for (size_t i = 0; i < session.steps().size(); ++i)
    page.measured_us[session.steps()[i].node] = timed.timing.step_median_us[i];
  return page;
}

}  // namespace grapnel
