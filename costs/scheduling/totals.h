#ifndef GRAPNEL_COSTS_SCHEDULING_TOTALS_H_
#define GRAPNEL_COSTS_SCHEDULING_TOTALS_H_

#include <string>

#include "costs/estimator.h"

namespace grapnel {

// What a scheduler asks of a price.
struct CostTotals {
  static CostTotals Of(const GraphCost& cost) {
    const NodeCost* unknown = cost.FirstUnknown();
    return {cost.time_us,      cost.low_us, cost.high_us,
            cost.peak_bytes(), cost.work,   unknown != nullptr ? unknown->node->Label() : ""};
  }

  double time_us = 0, low_us = 0, high_us = 0;
  int64_t peak_bytes = 0;
  Work work;
  std::string unknown;  // The label of a node whose work is unknown, if there is one.
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_SCHEDULING_TOTALS_H_
