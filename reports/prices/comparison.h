#ifndef GRAPNEL_REPORTS_PRICES_COMPARISON_H_
#define GRAPNEL_REPORTS_PRICES_COMPARISON_H_

#include <string>

#include "reports/format.h"
#include "workflows/planning/compare.h"

namespace grapnel {

Json ComparisonJson(const Comparison& comparison);
std::string ComparisonText(const Comparison& comparison);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_PRICES_COMPARISON_H_
