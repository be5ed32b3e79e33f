#ifndef GRAPNEL_REPORTS_PRICES_TRAINING_H_
#define GRAPNEL_REPORTS_PRICES_TRAINING_H_

#include <vector>

#include "reports/prices/cost.h"

namespace grapnel {

// A step's time and memory by part.
void AddStep(const StepCost& step, Report& report);
// What computing values twice saves, and costs.
void AddMemoryCurve(const std::vector<MemoryPoint>& curve, Report& report);
Json MemoryCurveJson(const std::vector<MemoryPoint>& curve);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_PRICES_TRAINING_H_
