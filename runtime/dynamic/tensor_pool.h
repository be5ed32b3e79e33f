#ifndef GRAPNEL_RUNTIME_DYNAMIC_TENSOR_POOL_H_
#define GRAPNEL_RUNTIME_DYNAMIC_TENSOR_POOL_H_

#include <map>
#include <memory>
#include <mutex>

#include "graph/types/tensor.h"

namespace grapnel {

// Memory for tensors whose sizes are not planned. The system would take each large block back, and
// then fault its pages in again. Tensors may outlive the pool's owner, and go on any thread.
class TensorPool : public std::enable_shared_from_this<TensorPool> {
 public:
  absl::StatusOr<Tensor> Allocate(DType dtype, const Ints& dims);
  int64_t idle_bytes();

 private:
  std::mutex mutex_;
  std::multimap<int64_t, std::shared_ptr<std::byte>> idle_;  // By size.
};

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_DYNAMIC_TENSOR_POOL_H_
