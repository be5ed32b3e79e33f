#ifndef GRAPNEL_REPORTS_TIMING_H_
#define GRAPNEL_REPORTS_TIMING_H_

#include "reports/page/html.h"
#include "workflows/timing/bench.h"

namespace grapnel {

// Listing nodes, like the page, needs each of them timed. The text has `limit`, or all for 0.
Report TimingReport(const TimedModel& timed, bool lists_nodes, size_t limit);
Page TimingPage(const LoadedOutline& before, const TimedModel& timed, const Notes& notes);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_TIMING_H_
