#ifndef GRAPNEL_REPORTS_PRICES_ROLLUP_H_
#define GRAPNEL_REPORTS_PRICES_ROLLUP_H_

#include <string_view>

#include "reports/origins.h"
#include "reports/prices/cost.h"

// A model's price, summed over its layers or over its kinds of op.

namespace grapnel {

enum class Grouping { kNode, kOp, kScope };
constexpr std::string_view EnumNames(Grouping) { return "node op scope"; }

struct CostGroup {
  std::string name;
  int nodes = 0;
  double time_us = 0;
  Work work;
};

// Just so deep that no scope has half of the time.
int UsualScopeDepth(const GraphCost& cost, const Origins& origins);
// Of the scopes around a step, the one that it counts for.
std::string ScopeAtDepth(const std::vector<std::string>& scopes, int depth);

// The slowest first. A depth of 0 stands for the usual one.
std::vector<CostGroup> RollUp(const GraphCost& cost, const Origins& origins, Grouping by,
                              int depth);

Json GroupsJson(const std::vector<CostGroup>& groups);
// The first `limit` groups, or all for 0.
std::string GroupsTable(const std::vector<CostGroup>& groups, const GraphCost& total, Grouping by,
                        size_t limit);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_PRICES_ROLLUP_H_
