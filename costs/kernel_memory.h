#ifndef GRAPNEL_COSTS_KERNEL_MEMORY_H_
#define GRAPNEL_COSTS_KERNEL_MEMORY_H_

#include "costs/cpu/blocking_cost.h"

namespace grapnel {

// What a kernel needs beside its operands.
struct KernelMemory {
  int64_t packed_bytes = 0;   // For as long as it lives.
  int64_t scratch_bytes = 0;  // While it runs.
};
KernelMemory MemoryOf(const BlockingCost& blocking, const Op& op, const std::vector<Facts>& in,
                      const std::vector<Type>& out, const Device& device);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_KERNEL_MEMORY_H_
