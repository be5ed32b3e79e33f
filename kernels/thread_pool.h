#ifndef GRAPNEL_KERNELS_THREAD_POOL_H_
#define GRAPNEL_KERNELS_THREAD_POOL_H_

#include <functional>
#include <utility>

#include "absl/functional/function_ref.h"

namespace grapnel {

// Calls task(0) to task(count - 1), each once, and returns when all have. It may use any threads
// and any order, since no task waits for another.
using ThreadPool = std::function<void(int count, absl::FunctionRef<void(int)> task)>;

// While it lives, the kernels that this thread runs give their tasks to a host's pool. An empty
// pool leaves them to Grapnel's own threads.
class LentPool {
 public:
  explicit LentPool(const ThreadPool& pool)
      : outer_(std::exchange(current_, pool ? &pool : nullptr)) {}
  ~LentPool() { current_ = outer_; }
  LentPool(const LentPool&) = delete;
  LentPool& operator=(const LentPool&) = delete;

  static const ThreadPool* Current() { return current_; }

 private:
  static inline thread_local const ThreadPool* current_ = nullptr;
  const ThreadPool* outer_;
};

}  // namespace grapnel

#endif  // GRAPNEL_KERNELS_THREAD_POOL_H_
