#include "reports/page/html.h"

#include <array>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/enum_names.h"
#include "costs/scheduling/simulation.h"
#include "graph/attributes.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"
#include "reports/diff/forms.h"
#include "reports/names.h"
#include "reports/optimization.h"
#include "reports/prices/advice.h"
#include "reports/prices/capacity.h"
#include "reports/prices/steps.h"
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
constexpr PageParts kDiffPage = {
#include "reports/diff_page.inc"
};

absl::Cord Filled(const PageParts& page, const Json& data) {
  // Without a "<", no name can end the script element that holds the data.
  return absl::Cord(
      absl::StrCat(page[0], absl::StrReplaceAll(Dump(data), {{"<", "\\u003c"}}), page[1]));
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
                    {"steps", StepLabel(node->op())},
                    {"attributes", AttributesText(*node)},
                    {"type", ResultText(*node)},
                    {"inputs", inputs},
                    {"operands", operands},
                    {"replaced", replaced}});
  }
  return rows;
}

Json ScheduleJson(const Page& page) {
  const std::vector<int64_t> live = LiveBytes(page.cost);
  const std::vector<StepBytes> memory = MemoryOfSteps(page.cost);
  std::vector<std::string> short_names;
  short_names.reserve(live.size());
  for (const NodeCost& step : page.cost.nodes) short_names.push_back(step.node->name());
  short_names = ShortenedApart(short_names);
  absl::flat_hash_map<std::string, size_t> forms;
  Json rows = Json::array();
  for (size_t i = 0; i < live.size(); ++i) {
    const auto& [node, cost] = page.cost.nodes[i];
    const std::string form = FormOf(*node, cost.work) + cost.kernel.Name();
    const auto measured = page.measured_us.find(node);
    rows.push_back({{"name", node->name()},
                    {"short_name", short_names[i]},
                    {"form", forms.try_emplace(form, forms.size()).first->second},
                    {"steps", StepLabel(node->op()) + (cost.winograd ? " (Winograd)" : "")},
                    {"scopes", page.before.origins.ScopesOf(*node)},
                    {"type", ResultText(*node)},
                    {"kernel", cost.kernel.Name()},
                    {"predicted_us", cost.time_us},
                    {"measured_us", measured != page.measured_us.end() ? measured->second : 0},
                    {"flops", cost.work.flops},
                    {"bytes", cost.work.bytes},
                    {"weight_bytes", memory[i].weight_bytes},
                    {"result_bytes", memory[i].result_bytes},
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
      sizes.push_back(absl::StrCat(node->As<op::Input>()->tensor, " ", ResultText(*node)));
  }
  return sizes;
}

// The most GFLOP/s of each arithmetic that the steps use, the device's own first.
Json RoofsJson(const Page& page) {
  const Device& device = page.device;
  // A model that is stored in 16 bits changes a card's precision after the card is opened.
  if (device.card)
    return Json::array(
        {{{"name", NameOf(device.precision)}, {"gflops", RateOf(*device.card, device.precision)}}});
  Json roofs = Json::array({{{"name", "fp32"}, {"gflops", PeakGflops(device)}}});
  const auto add = [&](const char* name, double products_in_a_step, const auto& is_of_it) {
    if (std::ranges::any_of(page.cost.nodes,
                            [&](const NodeCost& step) { return is_of_it(step.cost.kernel); }))
      roofs.push_back({{"name", name}, {"gflops", products_in_a_step * PeakGflops(device)}});
  };
  // In the time of one product of floats, a lane sums two of bf16. It sums four of bytes with VNNI,
  // and two without. AMX sums eight times as many as VNNI does.
  add("bf16", 2, [](const KernelChoice& kernel) { return kernel.in_bf16; });
  add("int8",
      device.has_tiles          ? 32
      : device.multiplies_bytes ? 4
                                : 2,
      [](const KernelChoice& kernel) {
        return kernel.id == KernelId::kInteger || kernel.id == KernelId::kRoundedInputs;
      });
  return roofs;
}

Json RemovalsJson(const std::vector<Removal>& removals) {
  Json rows = Json::array();
  for (const Removal& removal : removals) {
    const auto pass = std::ranges::find(OptionalPasses(), removal.pass, &Pass::name);
    rows.push_back({{"pass", removal.pass},
                    {"description", pass != OptionalPasses().end() ? pass->description : ""},
                    {"nodes", removal.nodes}});
  }
  return rows;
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
              const Notes& notes, std::vector<Advice> advice) {
  Page page = PageOf("cost", before, priced, notes);
  page.advice = std::move(advice);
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
  page.removals = result.removals;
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
  const Json data = {{"command", page.command},
                     {"model", page.before.title},
                     {"device", page.device.description},
                     {"precision", NameOf(page.device.precision)},
                     {"runtime", NameOf(page.device.runtime.value_or(Runtime::kFused))},
                     {"inputs", InputSizes(page.after)},
                     {"calibrated_share", cost.ShareOf(Basis::kCalibrated)},
                     {"roofs", RoofsJson(page)},
                     {"gigabytes_per_second", PeakGigabytesPerSecond(page.device)},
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
                     {"decisions", LoadedDecisionsJson(page)},
                     {"removals", RemovalsJson(page.removals)},
                     {"advice", AdvicePageJson(page.advice, cost.time_us)}};
  return Filled(kGraphPage, data);
}

absl::Cord CapacityHtml(const std::string& title, const Capacity& capacity, const Notes& notes) {
  Json data = CapacityPageJson(capacity);
  data.update({{"command", "capacity"}, {"model", title}, {"notes", notes}});
  return Filled(kCapacityPage, data);
}

absl::Cord DifferenceHtml(const ModelDifference& difference, const Notes& notes) {
  Json data = DifferencePageJson(difference);
  data.update({{"command", "diff"}, {"notes", notes}});
  return Filled(kDiffPage, data);
}

Json WithPage(Json report, const Page& page) {
  if (!page.before.title.empty()) report["page"] = std::string(HtmlPage(page));
  return report;
}

}  // namespace grapnel
