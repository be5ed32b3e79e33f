#ifndef GRAPNEL_WORKFLOWS_SESSIONS_SUPPORT_H_
#define GRAPNEL_WORKFLOWS_SESSIONS_SUPPORT_H_

#include <string>
#include <vector>

#include "workflows/execute.h"

namespace grapnel {

// What a session would make of the node that gives one tensor of a model's file.
struct TensorSupport {
  std::string tensor;
  Type type;
  std::string reason;  // Why it cannot run, or empty.
  bool is_op_known = true;
  std::string caveat;  // Why another runtime may give other results, or empty.
  double time_us = 0, reference_us = 0;
  double copy_us = 0;  // Of one pass that reads and writes the tensor.
};

// For each tensor but the inputs, producers first. Sizes that the model's feeds leave open are
// assumed.
absl::StatusOr<std::vector<TensorSupport>> SupportOf(const Model& model,
                                                     const ExecutionOptions& options);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_SESSIONS_SUPPORT_H_
