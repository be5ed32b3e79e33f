#ifndef GRAPNEL_DISTRIBUTED_PRICES_PASS_TIME_H_
#define GRAPNEL_DISTRIBUTED_PRICES_PASS_TIME_H_

#include "distributed/prices/stages.h"

namespace grapnel {

// One micro-batch's pass through one stage. Times are from its start.
struct PassTime {
  StepTime parts;  // These add up to when its last kernel ends.
  double gathers_end_us = 0, reduces_start_us = 0, reduces_end_us = 0;
  double gathers_us = 0, reduces_us = 0;

  static PassTime Of(const PlacedStep& step, const StageBlocks& stage, bool is_backward,
                     bool gathers, bool reduces);
};

// The fitted time of some kernels and exchanges, with the kernels' in `forward_us`.
StepTime TimeOfWork(const PlacedStep& step, const PassWork& work);

void AddTimes(const StepTime& more, StepTime& sum);

}  // namespace grapnel

#endif  // GRAPNEL_DISTRIBUTED_PRICES_PASS_TIME_H_
