#include "reports/cost.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/progress.h"
#include "reports/html.h"
#include "reports/trace.h"
#include "workflows/calibrate.h"

namespace grapnel::cli {
namespace {

absl::Status AddBatches(const Arguments& arguments, const BatchPricer& pricer, const Device& device,
                        Report& report) {
  std::vector<std::vector<std::string>> rows = {
      {"batch", "time", "interval", "each", "peak memory", ""}};
  const auto describe = [&](const BatchCost& cost, const char* remark) -> Json {
    rows.push_back(
        {absl::StrCat(cost.batch), Microseconds(cost.time_us), Interval(cost.low_us, cost.high_us),
         Microseconds(cost.time_us / static_cast<double>(std::max<int64_t>(cost.batch, 1))),
         Bytes(cost.peak_bytes), device.Holds(cost.peak_bytes) ? remark : "does not fit"});
    return {{"batch", cost.batch},
            {"time_us", cost.time_us},
            {"low_us", cost.low_us},
            {"high_us", cost.high_us},
            {"lower_bound", !cost.unknown.empty()},
            {"peak_bytes", cost.peak_bytes},
            {"fits", device.Holds(cost.peak_bytes)}};
  };
  for (const int64_t batch : arguments.batches) {
    ASSIGN_OR_RETURN(const BatchCost cost, pricer.At(batch));
    report.json["batches"].push_back(describe(cost, ""));
  }
  if (arguments.budget) {
    ASSIGN_OR_RETURN(const BatchCost cost, pricer.Largest(*arguments.budget));
    report.json["largest_batch"] = describe(
        cost, cost.batch > 0 ? "the largest within the budget" : "no batch is within the budget");
  }
  absl::StrAppend(&report.text, "\n", Table("rrrrrl", rows));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> Cost(const Arguments& arguments, Model model, Notes& notes) {
  ASSIGN_OR_RETURN(const Device device,
                   OpenDevice(arguments.device, arguments.execution.session, notes));
  ProgressBar bar;
  bar.Show("pricing");
  std::optional<BatchPricer> pricer;
  // A fixed batch can only be made to fit.
  const bool only_fits = arguments.recomputes && !WithOpenBatch(model).ok();
  if (!arguments.batches.empty() || (arguments.budget && !only_fits)) {
    ASSIGN_OR_RETURN(pricer, PriceBatches(model, device, arguments.execution));
  }
  const LoadedOutline before(model);
  const Origins origins = arguments.by == Grouping::kScope ? Origins(model.graph) : Origins();
  ASSIGN_OR_RETURN(
      const PricedModel priced,
      PriceModel(std::move(model), device, arguments.execution, notes, arguments.recomputes));
  const bool rolls_up = arguments.by != Grouping::kNode;
  std::vector<CostGroup> groups;
  if (rolls_up) groups = RollUp(priced.cost, origins, arguments.by, arguments.depth);
  Report report =
      CostReport(priced, arguments.json, arguments.rows,
                 rolls_up ? GroupsTable(groups, priced.cost, arguments.by, arguments.rows) : "");
  if (rolls_up) report.json["groups"] = GroupsJson(groups);
  if (pricer) RETURN_IF_ERROR(AddBatches(arguments, *pricer, device, report));

  std::vector<FileContents> files;
  if (!arguments.trace.empty())
    files.push_back({arguments.trace, absl::Cord(Trace(priced.cost, device.description))});
  if (!arguments.cost_graph.empty())
    files.push_back({arguments.cost_graph, absl::Cord(AsCostGraphDef(priced))});
  if (!arguments.report.empty())
    files.push_back({arguments.report, HtmlPage(PageOf("cost", before, priced, notes))});
  RETURN_IF_ERROR(WriteFiles(files));
  return arguments.json ? Dump(report.json) : report.text;
}

absl::StatusOr<std::string> CostRows(const Arguments& arguments, Notes& notes) {
  ASSIGN_OR_RETURN(const Device device,
                   OpenDevice(arguments.device, arguments.execution.session, notes));
  ASSIGN_OR_RETURN(const std::vector<TimingRow> rows,
                   ReadTimings(arguments.model, /*measured=*/false));
  ASSIGN_OR_RETURN(const GraphCost cost,
                   Within(PriceRows(rows, device, notes), Printable(arguments.model)));
  std::vector<NodeLabel> labels;
  labels.reserve(rows.size());
  for (const TimingRow& row : rows)
    labels.push_back({absl::StrCat("row ", row.line), row.op_name, row.op_name});
  return arguments.json ? Dump(CostJson(cost, labels, device))
                        : CostText(cost, labels, device, arguments.rows);
}

}  // namespace grapnel::cli
