#ifndef GRAPNEL_REPORTS_PRICES_COST_H_
#define GRAPNEL_REPORTS_PRICES_COST_H_

#include <string>
#include <vector>

#include "reports/format.h"
#include "workflows/planning/whole_run.h"
#include "workflows/price.h"

// What `cost` prints for a model and for a table of ops alike.

namespace grapnel {

struct NodeLabel {
  std::string name, op, steps;
  std::string form;  // Nodes that have the same one share a row of the table.
};

// As in "fused runtime, fp16, on cuda, NVIDIA L4".
std::string PricedOn(const Device& device);

// Both take a label for each of the cost's nodes.
Json RunPartsJson(const RunParts& parts);
Json CostJson(const GraphCost& cost, const std::vector<NodeLabel>& labels, const Device& device);
// The slowest `limit` rows, or each node for 0, and what backs their times.
std::string CostText(const GraphCost& cost, const std::vector<NodeLabel>& labels,
                     const Device& device, size_t limit);

// Only the form that is asked for is whole. A `table` takes the place of that of the nodes.
Report CostReport(const PricedModel& priced, const RunTerms& run, bool as_json, size_t limit,
                  const std::string& table = "");

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_PRICES_COST_H_
