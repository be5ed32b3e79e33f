#ifndef GRAPNEL_REPORTS_PRICES_CAPACITY_H_
#define GRAPNEL_REPORTS_PRICES_CAPACITY_H_

#include <string>

#include "reports/format.h"
#include "workflows/planning/capacity.h"

namespace grapnel {

// The best deployment's figures are at the top level, so that a search reads like any other answer.
Json CapacityJson(const Capacity& capacity);
// It lists the first `limit` candidates of a search, or all for 0.
std::string CapacityText(const Capacity& capacity, size_t limit, bool with_curve);
// What the page draws.
Json CapacityPageJson(const Capacity& capacity);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_PRICES_CAPACITY_H_
