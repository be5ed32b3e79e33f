#ifndef GRAPNEL_COSTS_WORKSPACE_H_
#define GRAPNEL_COSTS_WORKSPACE_H_

#include "absl/functional/function_ref.h"
#include "costs/estimator.h"

namespace grapnel {

// The bytes of a node's weights that a session keeps only as the direct kernel's panels.
int64_t BytesKeptAsPanels(const Node& node, const Device& device);

// What a plan's kernels hold beside its tensors: each its packed weights, and all one scratch.
class Workspace {
 public:
  // `kept_as_panels` gives BytesKeptAsPanels(), and is called only for a kernel that reads those.
  void Add(const KernelChoice& kernel, const KernelMemory& memory,
           absl::FunctionRef<int64_t()> kept_as_panels);
  int64_t bytes() const;

 private:
  KernelMemory total_;
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_WORKSPACE_H_
