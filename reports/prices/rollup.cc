#include "reports/prices/rollup.h"

#include <algorithm>
#include <map>

#include "base/enum_names.h"
#include "reports/names.h"
#include "reports/prices/steps.h"

namespace grapnel {
namespace {

void AddTo(CostGroup& group, int nodes, double time_us, const Work& work) {
  group.nodes += nodes;
  group.time_us += time_us;
  group.work += work;
}

// `name_of` takes an index into the cost's nodes.
std::vector<CostGroup> GroupedBy(const GraphCost& total, const auto& name_of) {
  std::map<std::string, CostGroup> by_name;
  for (size_t i = 0; i < total.nodes.size(); ++i) {
    const Cost& cost = total.nodes[i].cost;
    if (cost.bound != Bound::kNone) AddTo(by_name[name_of(i)], 1, cost.time_us, cost.work);
  }
  std::vector<CostGroup> groups;
  groups.reserve(by_name.size());
  for (auto& [name, group] : by_name) groups.emplace_back(std::move(group)).name = name;
  std::ranges::stable_sort(groups, std::greater(), &CostGroup::time_us);
  return groups;
}

using StepScopes = std::vector<std::vector<std::string>>;

StepScopes ScopesOfSteps(const GraphCost& cost, const Origins& origins) {
  StepScopes scopes;
  scopes.reserve(cost.nodes.size());
  for (const NodeCost& entry : cost.nodes) scopes.push_back(origins.ScopesOf(*entry.node));
  return scopes;
}

std::vector<CostGroup> GroupedByScope(const GraphCost& cost, const StepScopes& scopes, int depth) {
  return GroupedBy(cost, [&](size_t i) { return ScopeAtDepth(scopes[i], depth); });
}

int UsualDepthOf(const GraphCost& cost, const StepScopes& scopes) {
  size_t deepest = 1;
  for (const std::vector<std::string>& around : scopes) deepest = std::max(deepest, around.size());
  int depth = 1;
  for (; depth < deepest; ++depth) {
    const std::vector<CostGroup> groups = GroupedByScope(cost, scopes, depth);
    if (groups.empty() || groups[0].time_us < cost.time_us / 2) break;
  }
  return depth;
}

}  // namespace

int UsualScopeDepth(const GraphCost& cost, const Origins& origins) {
  return UsualDepthOf(cost, ScopesOfSteps(cost, origins));
}

std::string ScopeAtDepth(const std::vector<std::string>& scopes, int depth) {
  return scopes.empty() ? "(no scope)" : scopes[std::min<size_t>(depth, scopes.size()) - 1];
}

std::vector<CostGroup> RollUp(const GraphCost& cost, const Origins& origins, Grouping by,
                              int depth) {
  if (by == Grouping::kOp)
    return GroupedBy(cost, [&](size_t i) { return StepLabel(cost.nodes[i].node->op()); });
  const StepScopes scopes = ScopesOfSteps(cost, origins);
  return GroupedByScope(cost, scopes, depth > 0 ? depth : UsualDepthOf(cost, scopes));
}

Json GroupsJson(const std::vector<CostGroup>& groups) {
  Json list = Json::array();
  for (const CostGroup& group : groups) {
    list.push_back({{"name", group.name},
                    {"nodes", group.nodes},
                    {"time_us", group.time_us},
                    {"macs", group.work.macs},
                    {"flops", group.work.flops},
                    {"bytes", group.work.bytes}});
  }
  return list;
}

std::string GroupsTable(const std::vector<CostGroup>& groups, const GraphCost& total, Grouping by,
                        size_t limit) {
  std::vector<std::vector<std::string>> rows = {
      {"time", "share", "MACs", "flops", "traffic", "kernels", std::string(NameOf(by))}};
  const auto add_row = [&](const CostGroup& group) {
    rows.push_back({Microseconds(group.time_us),
                    Percent(total.time_us > 0 ? group.time_us / total.time_us : 0),
                    Count(group.work.macs), Count(group.work.flops), Bytes(group.work.bytes),
                    absl::StrCat(group.nodes), group.name});
  };
  CostGroup rest{absl::StrCat(groups.size() - limit, " more (--rows 0 lists all)")};
  CostGroup all{absl::StrCat("total (", Interval(total.low_us, total.high_us), ")"), 0,
                total.time_us, total.work};
  for (size_t i = 0; i < groups.size(); ++i) {
    const CostGroup& group = groups[i];
    all.nodes += group.nodes;
    limit == 0 || i < limit ? add_row(group) : AddTo(rest, group.nodes, group.time_us, group.work);
  }
  if (limit > 0) ShortenColumn(rows, rows[0].size() - 1);
  if (rest.nodes > 0) add_row(rest);
  add_row(all);
  return Table("rrrrrrl", rows);
}

}  // namespace grapnel
