#ifndef GRAPNEL_RUNTIME_DYNAMIC_LATE_KERNEL_H_
#define GRAPNEL_RUNTIME_DYNAMIC_LATE_KERNEL_H_

#include <memory>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "runtime/dynamic/datum.h"
#include "runtime/dynamic/tensor_pool.h"
#include "runtime/session.h"

namespace grapnel {

// What all the kernels of a session share.
struct KernelContext {
  SessionOptions options;
  Device device;
  std::unique_ptr<Backend> backend;
  bool is_reference = false;
  std::shared_ptr<TensorPool> pool = std::make_shared<TensorPool>();
  Tensor scratch;
};

// The kernel of a node whose sizes are known only when it runs. It is chosen as in any plan, and
// kept until the sizes change.
class LateKernel {
 public:
  explicit LateKernel(const Node& node) : node_(&node) {}

  absl::Status Run(KernelContext& context, const Data& in, Data& out);

  const std::string& name() const { return name_; }
  const std::string& engine() const { return kernel_.engine; }

 private:
  bool IsBoundTo(const Data& in) const;
  absl::Status Bind(KernelContext& context, const Data& in);
  absl::StatusOr<std::vector<Facts>> InferWithValues(const Data& in, std::vector<Facts>& operands);
  absl::Status Prepare(KernelContext& context, std::vector<Facts> in, std::vector<Type> out);

  struct Operand {
    DType dtype;
    Ints dims;
    std::optional<Tensor> value;  // If it decides a size.
  };
  const Node* node_;
  std::optional<std::vector<Operand>> bound_;
  std::vector<std::pair<DType, Ints>> results_;
  std::vector<Tensor> settled_;  // The results, if the sizes alone give them.
  Kernel kernel_;
  std::string name_ = "unknown";
  std::vector<const void*> sources_;
  std::vector<void*> targets_;
};

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_DYNAMIC_LATE_KERNEL_H_
