#ifndef GRAPNEL_WORKFLOWS_REWRITING_OPTIMIZE_H_
#define GRAPNEL_WORKFLOWS_REWRITING_OPTIMIZE_H_

#include <vector>

#include "optimizers/pipeline.h"
#include "runtime/verification/verifier.h"
#include "workflows/devices.h"
#include "workflows/model.h"
#include "workflows/price.h"
#include "workflows/rewriting/removals.h"

namespace grapnel {

struct OptimizeOptions {
  PipelineOptions pipeline;
  int threads = 1;
  bool verify = true;
  bool require_verify = false;  // Fails unless every op was checked, at the sizes given.
  double tolerance = 1e-4;
  bool fix_shapes = false;
  std::optional<int64_t> opset;  // That an ONNX model is raised to.
  std::function<void(std::string_view stage)> progress = [](std::string_view) {};
};

struct OptimizedModel {
  Graph graph;
  int nodes_before = 0;
  double before_us = 0;
  PricedModel priced;  // The result at the shapes that were fed or assumed.
  ShapeMap priced_shapes;
  Verdict verdict;
  std::optional<int> repeated_nodes;  // If it was fitted to a memory budget.
  std::vector<Removal> removals;
};

// Sets the device that decides for `options`' target.
absl::Status ChooseDevice(const DeviceRequest& request, const ExecutionOptions& execution,
                          OptimizeOptions& options, Notes& notes);

inline ModelFormat FormatFor(Target target) {
  return target == Target::kStandard ? ModelFormat::kStandard : ModelFormat::kNative;
}

// A result that fails verification is an error, which names the pass at fault.
absl::StatusOr<OptimizedModel> OptimizeModel(Model model, OptimizeOptions options, Notes& notes);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_REWRITING_OPTIMIZE_H_
