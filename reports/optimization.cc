#include "reports/optimization.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "base/text.h"

namespace grapnel {

Json DecisionsJson(const std::vector<Decision>& decisions) {
  const auto number = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
  Json list = Json::array();
  for (const Decision& decision : decisions) {
    list.push_back({{"pass", decision.pass},
                    {"node", decision.node},
                    {"rewrite", decision.rewrite},
                    {"applied", decision.applied},
                    {"reason", decision.reason},
                    {"replaced", decision.replaced},
                    {"before_us", number(decision.before_us)},
                    {"after_us", number(decision.after_us)}});
  }
  return list;
}

// Names inside rewrites and reasons are printable already.
std::string Explain(const OptimizedModel& result) {
  const Device& device = result.priced.device;
  std::string text = absl::StrCat("prices: ", device.description,
                                  device.profile ? ", from its profile" : ", not calibrated");
  for (const auto& [input, shape] : result.priced_shapes)
    absl::StrAppend(&text, "; ", Printable(input), " ", shape.ToString());
  text += "\n";
  for (const Decision& decision : result.priced.decisions) {
    absl::StrAppendFormat(&text, "%s  %-15s  %s: %s", decision.applied ? "applied" : "refused",
                          decision.pass, Printable(decision.node), decision.rewrite);
    if (decision.before_us)
      absl::StrAppend(&text, ", ", Microseconds(*decision.before_us), " -> ",
                      Microseconds(*decision.after_us));
    absl::StrAppend(&text, decision.applied ? "" : ": ", decision.reason, "\n");
  }
  return text + "\n";
}

Json OptimizationJson(const OptimizedModel& result, const WrittenModel& written) {
  Json removed = Json::object();
  for (const Removal& removal : result.removals) removed[removal.pass] = removal.nodes;
  return {{"nodes_before", result.nodes_before},
          {"nodes_after", written.nodes},
          {"time_before_us", result.before_us},
          {"time_after_us", result.priced.cost.time_us},
          {"verification",
           {{"outcome", NameOf(result.verdict.outcome)},
            {"message", result.verdict.message},
            {"share", result.verdict.share},
            {"sizes_checked", result.verdict.sizes_checked},
            {"sizes_left_out", result.verdict.sizes_left_out}}},
          {"removed", std::move(removed)},
          {"decisions", DecisionsJson(result.priced.decisions)},
          // ordered_json would search all earlier keys for each new one.
          {"names", Json::object_t(written.names.begin(), written.names.end())}};
}

std::string OptimizationText(const OptimizedModel& result, const WrittenModel& written,
                             const std::string& path) {
  const std::vector<Decision>& decisions = result.priced.decisions;
  const auto applied = std::ranges::count(decisions, true, &Decision::applied);
  std::vector<std::vector<std::string>> rows = {
      {"nodes", absl::StrCat(result.nodes_before, " -> ", written.nodes)}};
  int left = result.nodes_before;
  for (const Removal& removal : result.removals) {
    rows.push_back({"", absl::StrFormat("%+6d  %s", -removal.nodes, removal.pass)});
    left -= removal.nodes;
  }
  if (left != written.nodes)
    rows.push_back(
        {"", absl::StrFormat("%+6d  %s", written.nodes - left,
                             written.nodes > left ? "new in the file that was written"
                                                  : "became weights, or were merged in writing")});
  rows.push_back({"predicted time", absl::StrCat(Microseconds(result.before_us), " -> ",
                                                 Microseconds(result.priced.cost.time_us))});
  if (!decisions.empty())
    rows.push_back(
        {"fusions and folds", absl::StrCat(applied, " made, ", decisions.size() - applied,
                                           " refused; --explain lists them")});
  if (result.verdict.outcome == Verdict::kPassed)
    rows.push_back({"verified", result.verdict.message});
  rows.push_back({"wrote", path});
  return Table("ll", rows);
}

}  // namespace grapnel
