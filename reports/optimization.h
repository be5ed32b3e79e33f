#ifndef GRAPNEL_REPORTS_OPTIMIZATION_H_
#define GRAPNEL_REPORTS_OPTIMIZATION_H_

#include <string>
#include <vector>

#include "reports/format.h"
#include "workflows/rewriting/optimize.h"

namespace grapnel {

Json DecisionsJson(const std::vector<Decision>& decisions);
std::string Explain(const OptimizedModel& result);

Json OptimizationJson(const OptimizedModel& result, const WrittenModel& written);
std::string OptimizationText(const OptimizedModel& result, const WrittenModel& written,
                             const std::string& path);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_OPTIMIZATION_H_
