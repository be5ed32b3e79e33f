#ifndef GRAPNEL_WORKFLOWS_ADVICE_IDEAS_H_
#define GRAPNEL_WORKFLOWS_ADVICE_IDEAS_H_

#include <functional>
#include <vector>

#include "workflows/advice/advice.h"
#include "workflows/advice/trials.h"

namespace grapnel::advice {

// A change that the first price suggests. Finding one takes only a look at the steps, and trying it
// takes another price.
struct Idea {
  // A guess at the saving. It only decides which ideas are tried, and is never shown.
  double hope_us = 0;
  std::function<absl::StatusOr<Advice>()> attempt;
};

// The ideas refer to `trials`. These three are in flags.cc.
std::vector<Idea> LowerPrecision(Trials& trials);
std::vector<Idea> CompileEagerRuntime(Trials& trials);
std::vector<Idea> LargerBatch(Trials& trials);

// slow_kernels.cc
std::vector<Idea> NarrowDoubles(Trials& trials);
std::vector<Idea> AvoidReferenceKernels(Trials& trials);

// inner_outputs.cc, integers.cc and widths.cc
std::vector<Idea> DropInnerOutputs(Trials& trials);
std::vector<Idea> Quantize(Trials& trials);
std::vector<Idea> RoundWidths(Trials& trials);

}  // namespace grapnel::advice

#endif  // GRAPNEL_WORKFLOWS_ADVICE_IDEAS_H_
