#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/arithmetic.h"
#include "base/status.h"

namespace grapnel {

absl::Status CheckFitsInMemory(int64_t bytes) {
  static const int64_t physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE);
  if (bytes <= physical) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("needs ", bytes, " bytes, and this machine has ", physical));
}

absl::StatusOr<std::shared_ptr<std::byte>> AllocateBytes(int64_t bytes) {
  RETURN_IF_ERROR(CheckFitsInMemory(bytes));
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
