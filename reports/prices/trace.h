#ifndef GRAPNEL_REPORTS_PRICES_TRACE_H_
#define GRAPNEL_REPORTS_PRICES_TRACE_H_

#include <string>
#include <vector>

#include "costs/scheduling/placement.h"
#include "workflows/price.h"

// Predicted schedules in the Trace Event format, which Perfetto and chrome://tracing show.

namespace grapnel {

// One card's ops, and for a step on several cards the timeline of each pipeline stage's ranks.
std::string Trace(const PricedModel& priced);
std::string Trace(const Placement& placement, std::vector<std::string> devices);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_PRICES_TRACE_H_
