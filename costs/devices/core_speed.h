#ifndef GRAPNEL_COSTS_DEVICES_CORE_SPEED_H_
#define GRAPNEL_COSTS_DEVICES_CORE_SPEED_H_

#include <string>
#include <vector>

#include "plan/processor.h"

// The processors that do half the arithmetic that their clock and vector width suggest.

namespace grapnel {

// How many multiply-adds of `lanes` floats a core starts in a cycle.
int VectorPipes(const Processor& cpu, int lanes);

// How many of these logical processors can run at full speed at once: one on each core that is not
// an efficiency core. Tests give a `root` folder that stands for "/".
int FullSpeedThreads(const std::vector<int>& processors, const std::string& root = "");

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_DEVICES_CORE_SPEED_H_
