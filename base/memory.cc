#include "base/memory.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/arithmetic.h"
#include "base/control_groups.h"
#include "base/lent_allocator.h"
#include "base/status.h"

namespace grapnel {

int64_t AvailableMemory() {
  static const int64_t available = [] {
    uint64_t least = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE);
    for (const int resource : {RLIMIT_AS, RLIMIT_DATA}) {
      if (rlimit limit{}; getrlimit(resource, &limit) == 0)
        least = std::min<uint64_t>(least, limit.rlim_cur);
    }
    return std::min<uint64_t>(least, ReadControlGroupLimits().memory_bytes.value_or(INT64_MAX));
  }();
  return available;
}

absl::Status CheckFitsInMemory(int64_t bytes) {
  const int64_t available = AvailableMemory();
  if (bytes <= available) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("needs ", bytes, " bytes, and this process may have ", available));
}

absl::StatusOr<std::shared_ptr<std::byte>> AllocateBytes(int64_t bytes) {
  RETURN_IF_ERROR(CheckFitsInMemory(bytes));
  if (const Allocator* lent = LentAllocator::Current()) {
    std::shared_ptr<std::byte> memory = (*lent)(std::max(bytes, kAlignment), kAlignment);
    if (reinterpret_cast<uintptr_t>(memory.get()) % kAlignment != 0)
      return Invalid("the host's allocator gave memory that is not aligned to ", kAlignment);
    if (memory != nullptr) return memory;
    return absl::ResourceExhaustedError(absl::StrCat("the host cannot allocate ", bytes, " bytes"));
  }
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t alignment = bytes >= kHugePage ? kHugePage : kAlignment;
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, std::max(bytes, kAlignment)) != 0) {
    return absl::ResourceExhaustedError(absl::StrCat("cannot allocate ", bytes, " bytes"));
  }
  // Huge pages spare large tensors most page faults and TLB misses.
  if (bytes >= kHugePage) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return std::shared_ptr<std::byte>(static_cast<std::byte*>(memory), std::free);
}

}  // namespace grapnel
