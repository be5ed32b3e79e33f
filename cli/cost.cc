#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "graph/op_traits.h"

namespace grapnel::cli {
namespace {

Json ToJson(const PricedModel& priced) {
  const GraphCost& total = priced.cost;
  Json nodes = Json::array();
  for (const auto& [node, cost] : total.nodes) {
    nodes.push_back({{"name", node->name()},
                     {"op", OpName(node->op())},
                     {"steps", OpSummary(node->op())},
                     {"macs", cost.work.macs},
                     {"flops", cost.work.flops},
                     {"bytes", cost.work.bytes},
                     {"time_us", cost.time_us},
                     {"bound", NameOf(cost.bound)},
                     {"winograd", cost.winograd},
                     {"replaced", node->notes.replaced}});
  }
  return {{"device", priced.device.description},
          {"calibrated", false},
          {"time_us", total.time_us},
          {"macs", total.work.macs},
          {"flops", total.work.flops},
          {"bytes", total.work.bytes},
          {"peak_bytes", total.peak_bytes()},
          {"weight_bytes", total.weight_bytes},
          {"activation_bytes", total.activation_bytes},
          {"workspace_bytes", total.workspace_bytes},
          {"nodes", nodes}};
}

std::string ToText(const PricedModel& priced, size_t limit) {
  const GraphCost& total = priced.cost;
  std::vector<NodeCost> nodes = total.nodes;
  std::erase_if(nodes, [](const NodeCost& entry) { return entry.cost.bound == Bound::kNone; });
  std::ranges::stable_sort(nodes, std::greater(),
                           [](const NodeCost& entry) { return entry.cost.time_us; });
  std::vector<std::vector<std::string>> rows = {
      {"time", "share", "MACs", "flops", "traffic", "bound", "op", "node"}};
  const auto add_row = [&](double time_us, const Work& work, std::string_view bound, std::string op,
                           std::string name) {
    rows.push_back(
        {Microseconds(time_us),
         absl::StrFormat("%.1f%%", total.time_us > 0 ? 100 * time_us / total.time_us : 0),
         Count(work.macs), Count(work.flops), Bytes(work.bytes), std::string(bound), std::move(op),
         std::move(name)});
  };
  grapnel::Cost rest;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const auto& [node, cost] = nodes[i];
    if (limit == 0 || i < limit) {
      add_row(cost.time_us, cost.work, NameOf(cost.bound),
              OpSummary(node->op()) + (cost.winograd ? " (Winograd)" : ""), node->name());
    } else {
      rest.work += cost.work;
      rest.time_us += cost.time_us;
    }
  }
  if (limit > 0 && nodes.size() > limit)
    add_row(rest.time_us, rest.work, "", absl::StrCat(nodes.size() - limit, " more"),
            "(--rows 0 lists all)");
  add_row(total.time_us, total.work, "", "total", "");
  return absl::StrFormat(
      "%s\npeak memory %s: weights %s, activations %s, workspace %s\n%s: a roofline of %.0f "
      "GFLOP/s and %.0f GB/s, not calibrated\n",
      Table("rrrrrlll", rows), Bytes(total.peak_bytes()), Bytes(total.weight_bytes),
      Bytes(total.activation_bytes), Bytes(total.workspace_bytes), priced.device.description,
      priced.device.fma_gflops, priced.device.gigabytes_per_second);
}

}  // namespace

absl::StatusOr<std::string> Cost(const Arguments& arguments, Model model, Notes& notes) {
  ASSIGN_OR_RETURN(const PricedModel priced,
                   PriceModel(std::move(model), arguments.execution, notes));
  return arguments.json ? Dump(ToJson(priced)) : ToText(priced, arguments.rows);
}

}  // namespace grapnel::cli
