#include "reports/prices/cost.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/enum_names.h"
#include "base/text.h"
#include "costs/profiles/profile.h"
#include "costs/scheduling/simulation.h"
#include "graph/op_traits.h"
#include "reports/names.h"
#include "reports/prices/steps.h"
#include "reports/prices/training.h"

namespace grapnel {
namespace {

// Our own backends are graph runtimes.
std::string_view RuntimeOf(const Device& device) {
  return NameOf(device.runtime.value_or(Runtime::kFused));
}

void AddRunParts(const RunParts& parts, Report& report) {
  report.json["run"] = RunPartsJson(parts);
  absl::StrAppend(&report.text, "the card takes ", Microseconds(parts.card_us), " for ",
                  parts.launches, " kernels");
  if (parts.host_us > 0)
    absl::StrAppend(&report.text, ", and the host ", Microseconds(parts.host_us),
                    " to launch them");
  report.text += "\n";
}

std::string Provenance(const GraphCost& total, const Device& device) {
  if (!device.profile) {
    return absl::StrFormat(
        "%s %.0f GFLOP/s and %.0f GB/s, not calibrated; see `grapnel calibrate`\n",
        device.cpu ? "built-in fits at" : "a roofline of", PeakGflops(device),
        PeakGigabytesPerSecond(device));
  }
  const std::string credit = absl::StrReplaceAll(Printable(device.profile->credit), {{"\\'", "'"}});
  return absl::StrCat(Percent(total.ShareOf(Basis::kCalibrated)),
                      " of the time is calibrated, and times marked ~ are not\n",
                      credit.empty() ? "" : absl::StrCat("measurements by ", credit, "\n"));
}

std::string Backing(const GraphCost& total, const Device& device) {
  return absl::StrCat("\n", PricedOn(device), ": ", Provenance(total, device));
}

// Steps that are alike, summed.
struct FoldedRow {
  size_t first = 0;
  int64_t count = 0;
  double time_us = 0;
  Work work;
  bool is_calibrated = true;

  void Add(int64_t steps, double us, const Work& more) {
    count += steps, time_us += us, work += more;
  }
};

// The slowest first.
std::vector<FoldedRow> FoldedRows(const GraphCost& total, const std::vector<NodeLabel>& labels,
                                  bool folds) {
  std::vector<FoldedRow> rows;
  absl::flat_hash_map<std::string_view, size_t> row_of_form;
  for (size_t i = 0; i < labels.size(); ++i) {
    const Cost& cost = total.nodes[i].cost;
    if (cost.bound == Bound::kNone) continue;
    const size_t at = folds && !labels[i].form.empty()
                          ? row_of_form.try_emplace(labels[i].form, rows.size()).first->second
                          : rows.size();
    if (at == rows.size()) rows.push_back({.first = i});
    rows[at].Add(1, cost.time_us, cost.work);
    rows[at].is_calibrated &= cost.basis == Basis::kCalibrated;
  }
  std::ranges::stable_sort(rows, std::greater(), &FoldedRow::time_us);
  return rows;
}

void AddSchedule(const GraphCost& cost, Report& report) {
  const CriticalPath path = FindCriticalPath(cost);
  const MemoryPeak peak = FindMemoryPeak(cost);
  Json names = Json::array(), tensors = Json::array();
  for (const Node* node : path.nodes) names.push_back(node->name());
  for (const auto& [value, bytes] : peak.tensors)
    tensors.push_back({{"name", value->name()}, {"bytes", bytes}});
  report.json["critical_path"] = {{"time_us", path.time_us}, {"nodes", std::move(names)}};
  report.json["live_at_peak"] = {{"node", peak.node != nullptr ? Json(peak.node->name()) : Json()},
                                 {"bytes", peak.bytes},
                                 {"tensors", std::move(tensors)}};
  absl::StrAppend(&report.text, "critical path ", Microseconds(path.time_us), ", through ",
                  path.nodes.size(), " of ", cost.nodes.size(), " steps of the plan\n");
  absl::StrAppend(&report.text, "peak memory ", Bytes(cost.peak_bytes()), ": weights ",
                  Bytes(cost.weight_bytes), ", activations ", Bytes(cost.activation_bytes),
                  ", workspace ", Bytes(cost.workspace_bytes), "\n");
  if (peak.node == nullptr) return;
  constexpr size_t kListed = 3;
  absl::StrAppend(&report.text, "most is live at ", Printable(Shortened(peak.node->name())), ": ",
                  Bytes(peak.bytes), " in ", peak.tensors.size(), " tensors\n");
  for (size_t i = 0; i < std::min(kListed, peak.tensors.size()); ++i)
    absl::StrAppend(&report.text, "  ", Bytes(peak.tensors[i].bytes), "  ",
                    Printable(Shortened(peak.tensors[i].value->name())), "\n");
}

void AddLayout(const LayoutCost& layout, Report& report) {
  Json stages = Json::array();
  std::vector<std::vector<std::string>> rows = {
      {"stage", "layers", "time", "of it collectives", "then sending", "peak memory"}};
  for (const LayoutCost::Stage& stage : layout.stages) {
    rows.push_back({absl::StrCat(stages.size()), absl::StrCat(stage.layers),
                    Microseconds(stage.time_us), Microseconds(stage.collective_us),
                    Microseconds(stage.send_us), Bytes(stage.peak_bytes)});
    stages.push_back({{"layers", stage.layers},
                      {"time_us", stage.time_us},
                      {"collective_us", stage.collective_us},
                      {"send_us", stage.send_us},
                      {"peak_bytes", stage.peak_bytes}});
  }
  const Parallelism& parallel = layout.parallel;
  report.json["parallel"] = {{"layout", parallel.ToString()},
                             {"gpus", parallel.cards()},
                             {"listed_stage", layout.fullest},
                             {"stages", std::move(stages)}};
  absl::StrAppend(&report.text, "\n", parallel.ToString(), " takes ",
                  Counted(parallel.cards(), "GPU", "GPUs"),
                  ". The ops and the memory above are one card's");
  if (layout.stages.size() > 1)
    absl::StrAppend(&report.text, " in stage ", layout.fullest,
                    ", and the total time is of all stages");
  absl::StrAppend(&report.text, ".\n", Table("rrrrrr", rows));
}

// By op, since a graph may have thousands of such nodes.
void AddUnknown(const GraphCost& cost, Report& report) {
  std::map<std::pair<std::string, std::string>, std::pair<int, double>> groups;
  for (const auto& [node, price] : cost.nodes) {
    if (price.bound != Bound::kUnknown && !IsLoop(*node)) continue;
    auto& [count, share] = groups[{IsLoop(*node)                 ? "trip_count"
                                   : node->verbatim() != nullptr ? "op"
                                                                 : "shape",
                                   OpName(node->op())}];
    ++count;
    if (cost.time_us > 0) share += price.time_us / cost.time_us;
  }
  Json& unknown = report.json["unknown"] = Json::array();
  for (const auto& [key, total] : groups) {
    unknown.push_back(
        {{"what", key.first}, {"op", key.second}, {"count", total.first}, {"share", total.second}});
  }
  constexpr size_t kMostListed = 4;
  for (const auto& [what, lead] : {std::pair("op", "unknown ops: "),
                                   {"shape", "ops with an unknown shape: "},
                                   {"trip_count", "loops with unknown trips: "}}) {
    std::vector<std::pair<int, std::string>> found;
    for (const auto& [key, total] : groups) {
      if (key.first == what) found.emplace_back(total.first, key.second);
    }
    std::ranges::sort(found, std::greater());
    for (size_t i = 0; i < std::min(found.size(), kMostListed); ++i)
      absl::StrAppend(&report.text, i == 0 ? lead : ", ", found[i].first, " ",
                      Printable(Shortened(found[i].second)));
    if (found.size() > kMostListed)
      absl::StrAppend(&report.text, ", and ", found.size() - kMostListed, " more kinds");
    if (!found.empty()) report.text += "\n";
  }
}

}  // namespace

std::string PricedOn(const Device& device) {
  return absl::StrCat(RuntimeOf(device), " runtime, ", NameOf(device.precision), ", on ",
                      device.description);
}

Json RunPartsJson(const RunParts& parts) {
  Json kernels = Json::object();
  for (size_t i = 0; i < kCardKernelCount; ++i)
    kernels[NameOf(static_cast<CardKernel>(i))] = parts.kernel_us[i];
  return {{"card_us", parts.card_us},
          {"launches", parts.launches},
          {"host_us", parts.host_us},
          {"dispatches", parts.dispatches},
          {"kernel_us", std::move(kernels)}};
}

Json CostJson(const GraphCost& total, const std::vector<NodeLabel>& labels, const Device& device) {
  Json nodes = Json::array();
  for (size_t i = 0; i < labels.size(); ++i) {
    const auto& [node, cost] = total.nodes[i];
    nodes.push_back(
        {{"name", labels[i].name},
         {"op", labels[i].op},
         {"steps", labels[i].steps},
         {"macs", cost.work.macs},
         {"flops", cost.work.flops},
         {"bytes", cost.work.bytes},
         {"time_us", cost.time_us},
         {"low_us", cost.low_us},
         {"high_us", cost.high_us},
         {"harness_us", cost.harness_us},
         {"basis", NameOf(cost.basis)},
         {"bound", NameOf(cost.bound)},
         {"kernel", cost.kernel.Name()},
         {"winograd", cost.winograd},
         {"replaced", node != nullptr ? node->notes.replaced : std::vector<std::string>()}});
  }
  return {{"device", device.description},
          {"runtime", RuntimeOf(device)},
          {"precision", NameOf(device.precision)},
          {"calibrated", device.profile != nullptr && device.profile_fits},
          {"calibrated_share", total.ShareOf(Basis::kCalibrated)},
          {"credit", device.profile ? device.profile->credit : ""},
          {"time_us", total.time_us},
          {"low_us", total.low_us},
          {"high_us", total.high_us},
          {"lower_bound", total.FirstUnknown() != nullptr},
          {"macs", total.work.macs},
          {"flops", total.work.flops},
          {"bytes", total.work.bytes},
          {"peak_bytes", total.peak_bytes()},
          {"memory_bytes", device.memory_bytes},
          {"fits", device.Holds(total.peak_bytes())},
          {"weight_bytes", total.weight_bytes},
          {"activation_bytes", total.activation_bytes},
          {"workspace_bytes", total.workspace_bytes},
          {"nodes", std::move(nodes)}};
}

std::string CostText(const GraphCost& total, const std::vector<NodeLabel>& labels,
                     const Device& device, size_t limit) {
  std::vector<std::vector<std::string>> rows = {
      {"time", "share", "MACs", "flops", "traffic", "bound", "op", "node"}};
  const auto add_row = [&](double time_us, const Work& work, std::string_view bound, std::string op,
                           std::string name) {
    rows.push_back({Microseconds(time_us), Percent(total.time_us > 0 ? time_us / total.time_us : 0),
                    Count(work.macs), Count(work.flops), Bytes(work.bytes), std::string(bound),
                    std::move(op), std::move(name)});
  };
  FoldedRow rest;
  for (const FoldedRow& row : FoldedRows(total, labels, /*folds=*/limit > 0)) {
    if (limit > 0 && rows.size() > limit) {
      rest.Add(row.count, row.time_us, row.work);
      continue;
    }
    const Cost& cost = total.nodes[row.first].cost;
    add_row(row.time_us, row.work, NameOf(cost.bound),
            absl::StrCat(row.count > 1 ? absl::StrCat(row.count, " x ") : "",
                         labels[row.first].steps, cost.winograd ? " (Winograd)" : ""),
            labels[row.first].name);
    if (device.profile && !row.is_calibrated) rows.back()[0].insert(0, "~");
  }
  if (limit > 0) ShortenColumn(rows, rows[0].size() - 1);
  if (rest.count > 0)
    add_row(rest.time_us, rest.work, "", absl::StrCat(rest.count, " more"), "(--rows 0 lists all)");
  add_row(total.time_us, total.work, "", "total",
          absl::StrCat("(", Interval(total.low_us, total.high_us), ")"));
  return Table("rrrrrlll", rows) + Backing(total, device);
}

Report CostReport(const PricedModel& priced, const RunTerms& run, bool as_json, size_t limit,
                  const std::string& table) {
  std::vector<NodeLabel> labels;
  labels.reserve(priced.cost.nodes.size());
  for (const auto& [node, cost] : priced.cost.nodes) {
    labels.push_back({node->name(), OpName(node->op()),
                      as_json ? OpSummary(node->op()) : StepLabel(node->op()),
                      as_json ? "" : FormOf(*node, cost.work) + cost.kernel.Name()});
  }
  Report report;
  if (as_json) report.json = CostJson(priced.cost, labels, priced.device);
  if (!as_json)
    report.text = table.empty() ? CostText(priced.cost, labels, priced.device, limit)
                                : table + Backing(priced.cost, priced.device);
  const size_t table_end = report.text.size();
  if (priced.cost.parts) AddRunParts(*priced.cost.parts, report);
  AddSchedule(priced.cost, report);
  // Those lines are about one graph's run, and a sharded step has its own account.
  if (priced.step && !priced.step->stages.empty()) report.text.resize(table_end);
  if (priced.layout) AddLayout(*priced.layout, report);
  if (priced.step) AddStep(*priced.step, run, limit, report);
  if (!priced.memory_curve.empty()) AddMemoryCurve(priced.memory_curve, report);
  AddUnknown(priced.cost, report);
  return report;
}

}  // namespace grapnel
