#ifndef GRAPNEL_REPORTS_PRICES_TRAINING_H_
#define GRAPNEL_REPORTS_PRICES_TRAINING_H_

#include <string>
#include <vector>

#include "reports/prices/cost.h"

namespace grapnel {

// A step's time and memory by part, and the first `limit` layouts of a ranking, or all for 0.
void AddStep(const StepCost& step, const RunTerms& run, size_t limit, Report& report);
Json LayoutJson(const TrainingLayout& layout);
Json WholeRunJson(const WholeRun& run, bool has_price);

// What the ranks of one stage compute, or what they exchange beside that.
struct TimelineLane {
  std::string name;
  std::vector<TimelineSpan> spans;
};
std::vector<TimelineLane> LanesOf(const StepCost& step);

// What a page draws: the parts, the lanes and the ranking.
Json StepPageJson(const StepCost& step);

// What computing values twice saves, and costs.
void AddMemoryCurve(const std::vector<MemoryPoint>& curve, Report& report);
Json MemoryCurveJson(const std::vector<MemoryPoint>& curve);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_PRICES_TRAINING_H_
