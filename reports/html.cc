#include "reports/html.h"

#include "absl/strings/str_replace.h"
#include "base/enum_names.h"
#include "costs/scheduling/simulation.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"
#include "reports/format.h"
#include "reports/optimization.h"

namespace grapnel {
namespace {

// The page up to its data, and the rest.
constexpr std::string_view kPageParts[] = {
#include "reports/page.inc"
};

std::string TypeText(const Node& node) {
  return node.output_count() > 0 ? node.output()->facts.type.ToString() : "";
}

Json OutlineJson(const Outline& outline) {
  Json rows = Json::array();
  for (const OutlineNode& node : outline) {
    rows.push_back({{"name", node.name},
                    {"steps", node.steps},
                    {"type", node.type},
                    {"inputs", node.inputs},
                    {"replaced", node.replaced}});
  }
  return rows;
}

Json ScheduleJson(const Page& page) {
  const std::vector<int64_t> live = LiveBytes(page.cost);
  Json rows = Json::array();
  for (size_t i = 0; i < live.size(); ++i) {
    const auto& [node, cost] = page.cost.nodes[i];
    const auto measured = page.measured_us.find(node);
    rows.push_back({{"name", node->name()},
                    {"steps", OpSummary(node->op()) + (cost.winograd ? " (Winograd)" : "")},
                    {"type", TypeText(*node)},
                    {"predicted_us", cost.time_us},
                    {"measured_us", measured != page.measured_us.end() ? measured->second : 0},
                    {"flops", cost.work.flops},
                    {"bytes", cost.work.bytes},
                    {"bound", NameOf(cost.bound)},
                    {"live_bytes", live[i]}});
  }
  return rows;
}

}  // namespace

Outline OutlineOf(const Graph& graph) {
  const std::vector<Node*> order = TopologicalOrder(graph).value_or(graph.nodes());
  const std::vector<bool> shown = Downstream(graph, order, [](const Node& node) {
    return node.Is<op::Input>() || node.verbatim() != nullptr;
  });
  std::vector<int> row_of(graph.id_limit(), -1);
  Outline outline;
  for (const Node* node : order) {
    if (!shown[node->id()] || node->Is<op::Output>()) continue;
    OutlineNode row{node->name(), OpSummary(node->op()), TypeText(*node)};
    for (const Value* value : node->inputs()) {
      if (const int input = row_of[value->node()->id()]; input >= 0) row.inputs.push_back(input);
    }
    if (IsFused(node->op())) row.replaced = node->notes.replaced;
    row_of[node->id()] = std::ssize(outline);
    outline.push_back(std::move(row));
  }
  return outline;
}

absl::Cord HtmlPage(const Page& page) {
  const GraphCost& cost = page.cost;
  std::vector<std::pair<std::string, std::string>> figures = {
      {absl::StrCat("predicted, ", Interval(cost.low_us, cost.high_us)),
       Microseconds(cost.time_us)}};
  figures.insert(figures.end(), page.figures.begin(), page.figures.end());
  figures.emplace_back("peak memory", Bytes(cost.peak_bytes()));
  figures.emplace_back("of it weights", Bytes(cost.weight_bytes));
  figures.emplace_back("multiply-accumulates", Count(cost.work.macs));
  const Json data = {{"command", page.command},
                     {"model", page.model},
                     {"device", page.device.description},
                     {"calibrated_share", cost.ShareOf(Basis::kCalibrated)},
                     {"gflops", page.device.fma_gflops},
                     {"gigabytes_per_second", page.device.gigabytes_per_second},
                     {"is_measured", !page.measured_us.empty()},
                     {"figures", figures},
                     {"notes", page.notes},
                     {"schedule", ScheduleJson(page)},
                     {"memory_curve", page.memory_curve},
                     {"quantized_layers", page.quantized_layers},
                     {"before", OutlineJson(page.before)},
                     {"after", OutlineJson(OutlineOf(page.after))},
                     {"decisions", DecisionsJson(page.decisions)}};
  // Without a "<", no name can end the script element that holds the data.
  return absl::Cord(absl::StrCat(kPageParts[0], absl::StrReplaceAll(Dump(data), {{"<", "\\u003c"}}),
                                 kPageParts[1]));
}

}  // namespace grapnel
