#ifndef GRAPNEL_REPORTS_PRICES_TRACE_H_
#define GRAPNEL_REPORTS_PRICES_TRACE_H_

#include <string>
#include <vector>

#include "costs/estimator.h"
#include "costs/scheduling/placement.h"

// Predicted schedules in the Trace Event format, which Perfetto and chrome://tracing show.

namespace grapnel {

std::string Trace(const GraphCost& cost, const std::string& device);
std::string Trace(const Placement& placement, std::vector<std::string> devices);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_PRICES_TRACE_H_
