#ifndef GRAPNEL_COSTS_CPU_ATTENTION_COST_H_
#define GRAPNEL_COSTS_CPU_ATTENTION_COST_H_

#include "costs/devices/device.h"
#include "plan/ops/byte_attention.h"

namespace grapnel {

// What the slowest thread of the CPU's attention kernel spends on each part.
struct AttentionCost {
  double product_us = 0, softmax_us = 0, packing_us = 0;
  int64_t scratch_bytes = 0;

  static AttentionCost Of(const AttentionPlan& plan, const Device& device, bool in_bf16);
  static AttentionCost Of(const ByteAttentionPlan& plan, const Device& device, bool in_bf16);
  double compute_us() const { return product_us + softmax_us + packing_us; }
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_CPU_ATTENTION_COST_H_
