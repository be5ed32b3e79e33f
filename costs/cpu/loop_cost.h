#ifndef GRAPNEL_COSTS_CPU_LOOP_COST_H_
#define GRAPNEL_COSTS_CPU_LOOP_COST_H_

#include <optional>

#include "costs/demand.h"
#include "costs/kernel_memory.h"

namespace grapnel {

// What the instructions of the kernels for quantized products, experts and gradients come to, on
// the slowest thread.
struct LoopCost {
  KernelClass kind = KernelClass::kInteger;
  double product_us = 0, activation_us = 0, copy_us = 0, other_us = 0;
  KernelMemory memory;
  double unread_bytes = 0;        // Of its operands.
  std::array<double, 3> sizes{};  // A calibration covers a kernel by these.
  std::array<double, 3> details{};

  double compute_us() const { return product_us + activation_us + copy_us + other_us; }

  // Empty for any other kernel.
  static std::optional<LoopCost> Of(const Query& query, KernelId kernel, const Device& device);
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_CPU_LOOP_COST_H_
