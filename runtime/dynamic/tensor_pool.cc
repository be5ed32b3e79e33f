#include "runtime/dynamic/tensor_pool.h"

#include "base/memory.h"
#include "base/status.h"

namespace grapnel {

absl::StatusOr<Tensor> TensorPool::Allocate(DType dtype, const Ints& dims) {
  constexpr int64_t kSmallBytes = 32 << 10;
  const int64_t bytes = SaturatingMul(Product(dims), SizeOf(dtype));
  if (bytes < kSmallBytes) return Tensor::Allocate(dtype, dims);
  std::pair<int64_t, std::shared_ptr<std::byte>> block;
  {
    const std::scoped_lock lock(mutex_);
    const auto fitting = idle_.lower_bound(bytes);
    if (fitting != idle_.end() && fitting->first / 4 <= bytes) {
      block = *fitting;
      idle_.erase(fitting);
    } else if (fitting != idle_.begin() && std::prev(fitting)->first >= bytes / 2) {
      // The new block can serve in its place, so sizes that creep up leave none behind.
      idle_.erase(std::prev(fitting));
    }
  }
  if (block.second == nullptr) {
    block.first = bytes;
    ASSIGN_OR_RETURN(block.second, AllocateBytes(bytes));
  }
  const std::shared_ptr<void> lent(nullptr, [block, owner = weak_from_this()](void*) {
    const std::shared_ptr<TensorPool> pool = owner.lock();
    if (pool == nullptr) return;
    const std::scoped_lock lock(pool->mutex_);
    // Among blocks of one size, the latest is the first to go out again, while it is in cache.
    pool->idle_.insert(pool->idle_.lower_bound(block.first), block);
  });
  return Tensor::Share(
      dtype, dims,
      {{reinterpret_cast<char*>(block.second.get()), static_cast<size_t>(bytes)}, lent});
}

int64_t TensorPool::idle_bytes() {
  const std::scoped_lock lock(mutex_);
  int64_t total = 0;
  for (const auto& [bytes, block] : idle_) total += bytes;
  return total;
}

}  // namespace grapnel
