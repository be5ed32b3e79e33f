#ifndef GRAPNEL_WORKFLOWS_EXECUTE_H_
#define GRAPNEL_WORKFLOWS_EXECUTE_H_

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "optimizers/pipeline.h"
#include "runtime/session.h"
#include "workflows/model.h"

// Running and timing a model.

namespace grapnel {

struct ExecutionOptions {
  SessionOptions session;
  bool optimize = true;
  std::set<std::string, std::less<>> disabled_passes;
  bool fp16_cache = false;  // For the caches that a session with a state keeps.
  Stage stage = Stage::kWhole;
  std::optional<int64_t> max_bytes;  // The model's.
  ChoiceLog* choices = nullptr;      // As in PipelineOptions.
};

absl::StatusOr<std::vector<Decision>> OptimizeToRun(Graph& graph, const Device& device,
                                                    const ExecutionOptions& options,
                                                    const HostRules& host,
                                                    const ShapeMap& expected_shapes = {});

// A GPU needs every size before the run, whatever finding it takes.
inline int64_t FlopsToFindSizes(const SessionOptions& options) {
  return options.backend == BackendKind::kCuda ? kSaturated - 1 : kCheapFlops;
}

// For a graph that is specialized to its feeds.
absl::StatusOr<std::unique_ptr<Session>> Compile(Graph graph, const Extensions& extensions,
                                                 const ExecutionOptions& options,
                                                 std::vector<Decision>& decisions,
                                                 const ShapeMap& expected_shapes = {});

struct RunnableModel {
  std::unique_ptr<Session> session;
  TensorMap feeds;  // Random where the model gave no values.
  std::vector<Decision> decisions;
};
absl::StatusOr<RunnableModel> PrepareModel(Model model, const ExecutionOptions& options,
                                           Notes& notes);

struct Timing {
  int runs = 0;
  double p10_us = 0;
  double median_us = 0;
  std::optional<double> device_median_us;           // On a GPU, without copying feeds and results.
  std::vector<double> step_p10_us, step_median_us;  // By the session's steps.
};
// Warms up, then runs for about `seconds`, and at least `least_runs` times.
absl::StatusOr<Timing> TimeModel(RunnableModel& model, double seconds, int least_runs,
                                 bool by_step);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_EXECUTE_H_
