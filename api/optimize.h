#ifndef GRAPNEL_API_OPTIMIZE_H_
#define GRAPNEL_API_OPTIMIZE_H_

#include <map>
#include <string>
#include <vector>

#include "api/model.h"
#include "formats/files.h"
#include "optimizers/pipeline.h"
#include "runtime/verifier.h"

namespace grapnel {

struct OptimizeOptions {
  PipelineOptions pipeline;
  int threads = 1;
  bool verify = true;
  double tolerance = 1e-4;
  bool fix_shapes = false;
};

struct OptimizedModel {
  struct Summary {
    int nodes = 0;
    double time_us = 0;
  };

  Graph graph;
  ModelFormat format = ModelFormat::kGraphDef;
  Summary before, after;
  std::vector<Decision> decisions;
  // For each tensor of the loaded model that survives, its name in the written one.
  std::map<std::string, std::string> names;
  Verdict verdict;
};

// A result that fails verification is an error, which names the pass at fault.
absl::StatusOr<OptimizedModel> OptimizeModel(Model model, const OptimizeOptions& options,
                                             Notes& notes);

}  // namespace grapnel

#endif  // GRAPNEL_API_OPTIMIZE_H_
