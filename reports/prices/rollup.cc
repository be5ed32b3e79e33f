#include "reports/prices/rollup.h"

#include <algorithm>
#include <map>

#include "base/enum_names.h"
#include "graph/op_traits.h"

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

}  // namespace

std::vector<CostGroup> RollUp(const GraphCost& cost, const Origins& origins, Grouping by,
                              int depth) {
  if (by == Grouping::kOp)
    return GroupedBy(cost, [&](size_t i) { return OpSummary(cost.nodes[i].node->op()); });
  std::vector<std::vector<std::string>> scopes;
  size_t deepest = 1;
  for (const NodeCost& entry : cost.nodes)
    deepest = std::max(deepest, scopes.emplace_back(origins.ScopesOf(*entry.node)).size());
  for (size_t level = std::max(depth, 1);; ++level) {
    std::vector<CostGroup> groups = GroupedBy(cost, [&](size_t i) {
      return scopes[i].empty() ? "(no scope)" : scopes[i][std::min(level, scopes[i].size()) - 1];
    });
    if (depth > 0 || level >= deepest || groups.empty() || groups[0].time_us < cost.time_us / 2)
      return groups;
  }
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
                    absl::StrCat(group.nodes), limit > 0 ? Shortened(group.name) : group.name});
  };
  CostGroup rest{absl::StrCat(groups.size() - limit, " more (--rows 0 lists all)")};
  CostGroup all{absl::StrCat("total (", Interval(total.low_us, total.high_us), ")"), 0,
                total.time_us, total.work};
  for (size_t i = 0; i < groups.size(); ++i) {
    const CostGroup& group = groups[i];
    all.nodes += group.nodes;
    limit == 0 || i < limit ? add_row(group) : AddTo(rest, group.nodes, group.time_us, group.work);
  }
  if (rest.nodes > 0) add_row(rest);
  add_row(all);
  return Table("rrrrrrl", rows);
}

}  // namespace grapnel
