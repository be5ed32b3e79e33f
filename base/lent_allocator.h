#ifndef GRAPNEL_BASE_LENT_ALLOCATOR_H_
#define GRAPNEL_BASE_LENT_ALLOCATOR_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

namespace grapnel {

// Gives null if there is no room.
using Allocator = std::function<std::shared_ptr<std::byte>(int64_t bytes, int64_t alignment)>;

// While it lives, AllocateBytes() on this thread asks a host's allocator. An empty one leaves that
// to the system's.
class LentAllocator {
 public:
  explicit LentAllocator(const Allocator& allocator)
      : outer_(std::exchange(current_, allocator ? &allocator : nullptr)) {}
  ~LentAllocator() { current_ = outer_; }
  LentAllocator(const LentAllocator&) = delete;
  LentAllocator& operator=(const LentAllocator&) = delete;

  static const Allocator* Current() { return current_; }

 private:
  static inline thread_local const Allocator* current_ = nullptr;
  const Allocator* outer_;
};

}  // namespace grapnel

#endif  // GRAPNEL_BASE_LENT_ALLOCATOR_H_
