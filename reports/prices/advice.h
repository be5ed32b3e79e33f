#ifndef GRAPNEL_REPORTS_PRICES_ADVICE_H_
#define GRAPNEL_REPORTS_PRICES_ADVICE_H_

#include <vector>

#include "reports/format.h"
#include "workflows/advice/advice.h"

namespace grapnel {

// Ends the report of a price that takes `time_us`. Without any advice, its text stays as it is.
void AddAdvice(const std::vector<Advice>& advice, double time_us, Report& report);
// For a page: each one's saving, message and flags, as the text has them.
Json AdvicePageJson(const std::vector<Advice>& advice, double time_us);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_PRICES_ADVICE_H_
