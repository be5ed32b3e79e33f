#ifndef GRAPNEL_RUNTIME_DYNAMIC_LATE_KERNEL_H_
#define GRAPNEL_RUNTIME_DYNAMIC_LATE_KERNEL_H_

#include <memory>
#include <string>
#include <vector>

#include "graph/standard_bodies.h"
#include "kernels/backend.h"
#include "runtime/dynamic/datum.h"
#include "runtime/dynamic/tensor_pool.h"
#include "runtime/session.h"

namespace grapnel {

// A kernel, and the operands that it was prepared for.
struct Binding {
  struct Operand {
    DType dtype;
    Ints dims;
    std::optional<Tensor> value;  // If it decides a size.
  };
  std::vector<Operand> operands;
  std::vector<std::pair<DType, Ints>> results;
  std::vector<Tensor> settled;  // The results, if the sizes alone give them.
  Kernel kernel;
  std::string name = "unknown";

  bool Takes(const Data& in) const;
};

// What all the kernels of a session share.
struct KernelContext {
  SessionOptions options;
  Device device;
  std::unique_ptr<Backend> backend;
  bool is_reference = false;
  std::shared_ptr<TensorPool> pool = std::make_shared<TensorPool>();
  Tensor scratch;
  // A decoder's cache grows on every step, and its layers attend alike. So the first of them binds
  // for all. Attention's kernel holds no weights, and reads even its scale as it runs.
  std::optional<AttentionBody> attention_body;
  std::shared_ptr<const Binding> attention;
};

// The kernel of a node whose sizes are known only when it runs. It is chosen as in any plan, and
// kept until the sizes change.
class LateKernel {
 public:
  explicit LateKernel(const Node& node);

  absl::Status Run(KernelContext& context, const Data& in, Data& out);

  const std::string& name() const { return binding_->name; }
  const std::string& engine() const { return binding_->kernel.engine; }

 private:
  absl::Status Bind(KernelContext& context, const Data& in);
  absl::StatusOr<std::vector<Facts>> InferWithValues(const Data& in, std::vector<Facts>& operands);
  absl::Status Prepare(KernelContext& context, std::vector<Facts> in, std::vector<Type> out,
                       Binding& binding);

  const Node* node_;
  std::optional<AttentionBody> attention_body_;
  std::shared_ptr<const Binding> binding_;
  bool is_bound_ = false;
  std::vector<const void*> sources_;
  std::vector<void*> targets_;
};

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_DYNAMIC_LATE_KERNEL_H_
