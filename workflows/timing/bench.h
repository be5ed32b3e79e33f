#ifndef GRAPNEL_WORKFLOWS_TIMING_BENCH_H_
#define GRAPNEL_WORKFLOWS_TIMING_BENCH_H_

#include "workflows/devices.h"
#include "workflows/execute.h"

namespace grapnel {

struct BenchRequest {
  double seconds = 2;
  int least_runs = 5;
  bool times_each_node = false;
};

struct TimedModel {
  RunnableModel runnable;
  Timing timing;
  Device device;
  int threads = 1;
  std::optional<GraphCost> cost;  // If each node was timed.
};

absl::StatusOr<TimedModel> BenchModel(Model model, const BenchRequest& request,
                                      const DeviceRequest& host, ExecutionOptions execution,
                                      Notes& notes);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_TIMING_BENCH_H_
