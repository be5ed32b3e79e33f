#ifndef GRAPNEL_RUNTIME_RESIZING_SIZED_KERNELS_H_
#define GRAPNEL_RUNTIME_RESIZING_SIZED_KERNELS_H_

#include <memory>
#include <optional>
#include <vector>

#include "kernels/backend.h"
#include "runtime/resizing/node_classes.h"
#include "runtime/session.h"

namespace grapnel {

// The facts of each form and the kernels of each class, at one set of sizes.
class SizedKernels {
 public:
  struct Context {
    const SessionOptions& options;
    const Device& device;
    Backend& backend;
  };

  // `inputs` has the varying forms that are fed, and is empty for the others. Unimplemented if a
  // size does not follow from those. The result has no kernels yet.
  static absl::StatusOr<SizedKernels> Inferred(const NodeClasses& nodes,
                                               std::vector<std::optional<Facts>> inputs);
  // A class whose operands are as they were in `earlier` keeps its kernels.
  absl::Status Prepare(const Context& context, const SizedKernels* earlier);

  const Facts& FactsOf(int form) const {
    const NodeClasses::Form& general = nodes_->forms[form];
    return general.varying >= 0 ? *varying_[general.varying] : general.example->facts;
  }
  // Null for a view, and where there is nothing to compute.
  const Kernel* KernelOf(NodeClasses::Membership node) const {
    const std::vector<Kernel>* kernels = kernels_[node.of].get();
    return kernels != nullptr ? &(*kernels)[kernels->size() > 1 ? node.index : 0] : nullptr;
  }
  int64_t scratch_bytes() const { return scratch_bytes_; }
  int64_t new_kernels() const { return new_kernels_; }  // Those that `earlier` did not have.

  // The sum of each node's price alone.
  double Microseconds(const Device& device) const;

 private:
  bool HasSameOperands(const NodeClasses::Class& alike, const SizedKernels& earlier) const;
  absl::Status Infer(const NodeClasses::Class& alike);
  absl::StatusOr<std::vector<Kernel>> PrepareClass(const Context& context,
                                                   const NodeClasses::Class& alike) const;
  Problem ProblemFor(const NodeClasses::Class& alike) const;
  bool IsSettled(const NodeClasses::Class& alike) const;

  const NodeClasses* nodes_ = nullptr;
  std::vector<std::optional<Facts>> varying_;
  std::vector<std::shared_ptr<const std::vector<Kernel>>> kernels_;  // By class.
  int64_t scratch_bytes_ = 0, new_kernels_ = 0;
};

// Whether it joins something to the end of an input, along the first axis. Its kernel then copies
// only that if the result starts where the input does.
bool AppendsToInput(const Node& node);

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_RESIZING_SIZED_KERNELS_H_
