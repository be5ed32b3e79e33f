#ifndef GRAPNEL_DISTRIBUTED_PRICES_PIPELINE_H_
#define GRAPNEL_DISTRIBUTED_PRICES_PIPELINE_H_

#include <vector>

#include "distributed/prices/stages.h"

// The order in which a pipeline's cards take their passes, and the time that this comes to. Without
// a pipeline it is the same schedule on one rank.

namespace grapnel {

struct ScheduledPass {
  bool is_backward = false;
  int64_t micro_batch = 0, chunk = 0;  // The chunk is which of the card's stages.
};

// 1F1B (arXiv 2104.04473): a rank runs some forward passes ahead, then one forward and one backward
// pass in turn, and then the backward passes that are left. Interleaved, it goes through its chunks
// with `pp` micro-batches at a time, so their number must be a multiple of that.
std::vector<ScheduledPass> PassesOfRank(const TrainingLayout& layout, int64_t rank);

struct ScheduledStep {
  StepTime time;  // Of the rank that computes longest.
  int64_t busiest = 0;
  double exchanges_us = 0;  // Data parallelism's on that rank, hidden or not.
  std::vector<std::vector<TimelineSpan>> timelines;  // By rank, if they were asked for.
};
ScheduledStep ScheduleStep(const PlacedStep& step, bool with_timelines);

}  // namespace grapnel

#endif  // GRAPNEL_DISTRIBUTED_PRICES_PIPELINE_H_
