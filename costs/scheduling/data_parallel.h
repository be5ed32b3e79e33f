#ifndef GRAPNEL_COSTS_SCHEDULING_DATA_PARALLEL_H_
#define GRAPNEL_COSTS_SCHEDULING_DATA_PARALLEL_H_

#include "costs/estimator.h"

// A training step's price by its parts, on one card or on several that each take a batch.

namespace grapnel {

struct DataParallel {
  int64_t gpus = 1;
  int64_t gpus_per_node = 8;
  double node_gigabytes_per_second = 50;  // Of each node's link to the others.
};

struct AllReduceTime {
  double us = 0;
  bool is_measured = false;  // Otherwise it is a ring over links of an assumed speed.
};
AllReduceTime PriceAllReduce(const Card& card, const DataParallel& parallel, int64_t bytes);

struct StepCost {
  double forward_us = 0, backward_us = 0, update_us = 0;
  // These five add up to the peak. Gradients take the room of activations that are done with, and
  // the activations are what the arena needs beyond them.
  int64_t weight_bytes = 0, gradient_bytes = 0, state_bytes = 0, activation_bytes = 0,
          workspace_bytes = 0;

  int64_t gpus = 1, buckets = 0;
  double all_reduce_us = 0;
  double exposed_us = 0;  // Of that, what the backward pass does not hide.
  bool is_measured = false;

  static StepCost Of(const Graph& step, const GraphCost& cost, const Device& device,
                     const DataParallel& parallel);
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_SCHEDULING_DATA_PARALLEL_H_
