#include "reports/page/html.h"

#include <array>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/enum_names.h"
#include "costs/scheduling/simulation.h"
#include "graph/attributes.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"
#include "plan/schedule.h"
#include "reports/optimization.h"
#include "reports/prices/capacity.h"
#include "reports/prices/training.h"

namespace grapnel {
namespace {

// A page up to its data, and the rest.
using PageParts = std::array<std::string_view, 2>;
constexpr PageParts kGraphPage = {
#include "reports/graph_page.inc"
};
constexpr PageParts kCapacityPage = {
#include "reports/capacity_page.inc"
};

absl::Cord Filled(const PageParts& page, const Json& data) {
  // Without a "<", no name can end the script element that holds the data.
  return absl::Cord(
      absl::StrCat(page[0], absl::StrReplaceAll(Dump(data), {{"<", "\\u003c"}}), page[1]));
}

std::string TypeText(const Node& node) {
  return node.output_count() > 0 ? node.output()->facts.type.ToString() : "";
}

// A composite's steps and a verbatim node's payload are not for people.
std::string AttributesText(const Node& node) {
  if (node.verbatim() != nullptr) return node.verbatim()->reason;
  if (node.Is<op::Input, op::Composite>()) return "";
  Attributes attributes = ToText(node.op()).attributes;
  std::erase_if(attributes, [](const auto& attribute) { return attribute.first == "kind"; });
  return absl::StrJoin(attributes, " ", absl::PairFormatter("="));
}

// The nodes that depend on an input, producers first.
Json OutlineJson(const Graph& graph, const Origins* origins) {
  const std::vector<Node*> order = TopologicalOrder(graph).value_or(graph.nodes());
  const std::vector<bool> shown = Downstream(graph, order, [](const Node& node) {
    return node.Is<op::Input>() || node.verbatim() != nullptr;
  });
  std::vector<int> row_of(graph.id_limit(), -1);
  Json rows = Json::array();
  for (const Node* node : order) {
    if (!shown[node->id()] || node->Is<op::Output>()) continue;
    std::vector<int> inputs;
    std::vector<std::string> operands, replaced;
    for (const Value* value : node->inputs()) {
      if (const int input = row_of[value->node()->id()]; input >= 0) inputs.push_back(input);
      operands.push_back(value->facts.type.ToString() + (value->facts.constant ? " constant" : ""));
    }
    if (origins != nullptr && !node->notes.replaced.empty()) replaced = origins->Of(*node);
    row_of[node->id()] = std::ssize(rows);
    rows.push_back({{"name", node->name()},
                    {"steps", OpSummary(node->op())},
                    {"attributes", AttributesText(*node)},
                    {"type", TypeText(*node)},
                    {"inputs", inputs},
                    {"operands", operands},
                    {"replaced", replaced}});
  }
  return rows;
}

Json ScheduleJson(const Page& page) {
  const std::vector<int64_t> live = LiveBytes(page.cost);
  std::vector<bool> is_counted(page.after.id_limit());  // A shared weight goes to its first reader.
  Json rows = Json::array();
  for (size_t i = 0; i < live.size(); ++i) {
    const auto& [node, cost] = page.cost.nodes[i];
    int64_t weight_bytes = 0, result_bytes = 0;
    for (const Value* value : node->inputs()) {
      if (!value->node()->Is<op::Constant>() || is_counted[value->node()->id()]) continue;
      is_counted[value->node()->id()] = true;
      weight_bytes += KnownBytes(*value);
    }
    for (int output = 0; output < node->output_count() && cost.bound != Bound::kNone; ++output)
      result_bytes = SaturatingAdd(result_bytes, KnownBytes(*node->output(output)));
    const auto measured = page.measured_us.find(node);
    rows.push_back({{"name", node->name()},
                    {"steps", OpSummary(node->op()) + (cost.winograd ? " (Winograd)" : "")},
                    {"scopes", page.before.origins.ScopesOf(*node)},
                    {"type", TypeText(*node)},
                    {"kernel", cost.kernel.Name()},
                    {"predicted_us", cost.time_us},
                    {"measured_us", measured != page.measured_us.end() ? measured->second : 0},
                    {"flops", cost.work.flops},
                    {"bytes", cost.work.bytes},
                    {"weight_bytes", weight_bytes},
                    {"result_bytes", result_bytes},
                    {"bound", NameOf(cost.bound)},
                    {"live_bytes", live[i]}});
  }
  return rows;
}

// With the names of loaded nodes, which the page's first pane shows.
Json LoadedDecisionsJson(const Page& page) {
  std::vector<Decision> decisions = page.decisions;
  for (Decision& decision : decisions)
    decision.replaced = page.before.origins.Of(decision.replaced);
  return DecisionsJson(decisions);
}

std::vector<std::string> InputSizes(const Graph& graph) {
  std::vector<std::string> sizes;
  for (const Node* node : graph.NodesOf<op::Input>()) {
    if (node->inputs().empty())
      sizes.push_back(absl::StrCat(node->As<op::Input>()->tensor, " ", TypeText(*node)));
  }
  return sizes;
}

}  // namespace

LoadedOutline::LoadedOutline(const Model& model)
    : title(model.page_title), node_count(model.nodes) {
  if (title.empty()) return;
  origins = Origins(model.graph);
  nodes = OutlineJson(model.graph, nullptr);
}

Page PageOf(std::string command, const LoadedOutline& before, const PricedModel& priced,
            const Notes& notes) {
  Page page{std::move(command), before,           priced.graph, priced.cost,
            priced.device,      priced.decisions, notes};
  page.memory_curve = MemoryCurveJson(priced.memory_curve);
  return page;
}

Page CostPage(const LoadedOutline& before, const PricedModel& priced, const RunTerms& run,
              const Notes& notes) {
  Page page = PageOf("cost", before, priced, notes);
  if (priced.layout) {
    const Parallelism& parallel = priced.layout->parallel;
    page.figures.emplace_back(parallel.ToString() + "; the charts are of one",
                              Counted(parallel.cards(), "GPU", "GPUs"));
  }
  if (!priced.step || before.title.empty()) return page;
  if (!priced.step->stages.empty()) {
    page.step = StepPageJson(*priced.step);
    page.figures.emplace_back("utilization", Percent(priced.step->utilization));
  }
  if (const auto whole = run.RunOf(*priced.step)) {
    page.figures.emplace_back("days for the whole run", Amount(whole->days));
    if (run.price) page.figures.emplace_back("its cost", Amount(whole->cost));
  }
  return page;
}

Page OptimizationPage(const LoadedOutline& before, const OptimizedModel& result, int written_nodes,
                      const Notes& notes) {
  Page page = PageOf("optimize", before, result.priced, notes);
  page.figures = {{"before optimizing", Microseconds(result.before_us)},
                  {"verification", std::string(NameOf(result.verdict.outcome))}};
  page.written_nodes = written_nodes;
  return page;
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
  // A model that is stored in 16 bits changes a card's precision after the card is opened.
  const Device& device = page.device;
  const double gflops = device.card ? RateOf(*device.card, device.precision) : device.fma_gflops;
  const Json data = {{"command", page.command},
                     {"model", page.before.title},
                     {"device", page.device.description},
                     {"precision", NameOf(page.device.precision)},
                     {"runtime", NameOf(page.device.runtime.value_or(Runtime::kFused))},
                     {"inputs", InputSizes(page.after)},
                     {"calibrated_share", cost.ShareOf(Basis::kCalibrated)},
                     {"gflops", gflops},
                     {"gigabytes_per_second", page.device.gigabytes_per_second},
                     {"is_measured", !page.measured_us.empty()},
                     {"figures", figures},
                     {"notes", page.notes},
                     {"schedule", ScheduleJson(page)},
                     {"memory_curve", page.memory_curve},
                     {"step", page.step},
                     {"quantized_layers", page.quantized_layers},
                     {"nodes_before", page.before.node_count},
                     {"nodes_after", page.written_nodes ? Json(*page.written_nodes) : Json()},
                     {"before", page.before.nodes},
                     {"after", OutlineJson(page.after, &page.before.origins)},
                     {"decisions", LoadedDecisionsJson(page)}};
  return Filled(kGraphPage, data);
}

absl::Cord CapacityHtml(const std::string& title, const Capacity& capacity, const Notes& notes) {
  Json data = CapacityPageJson(capacity);
  data.update({{"command", "capacity"}, {"model", title}, {"notes", notes}});
  return Filled(kCapacityPage, data);
}

Json WithPage(Json report, const Page& page) {
  if (!page.before.title.empty()) report["page"] = std::string(HtmlPage(page));
  return report;
}

}  // namespace grapnel
