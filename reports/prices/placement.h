#ifndef GRAPNEL_REPORTS_PRICES_PLACEMENT_H_
#define GRAPNEL_REPORTS_PRICES_PLACEMENT_H_

#include <string>
#include <vector>

#include "reports/format.h"
#include "workflows/price.h"

namespace grapnel {

// Both take a name for each device.
Json PlacementJson(const PlacedModel& placed, const std::vector<std::string>& names);
std::string PlacementText(const PlacedModel& placed, const std::vector<std::string>& names);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_PRICES_PLACEMENT_H_
