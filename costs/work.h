#ifndef GRAPNEL_COSTS_WORK_H_
#define GRAPNEL_COSTS_WORK_H_

#include <cstdint>
#include <vector>

#include "graph/ops.h"

namespace grapnel {

// What an op does, on any device. Counts that overflow are kSaturated.
struct Work {
  int64_t macs = 0;   // Of convolutions and matmuls, padded taps included.
  int64_t flops = 0;  // Two per multiply-accumulate, and one per other arithmetic step.
  int64_t bytes = 0;  // Each operand read once, and each output written once.

  Work& operator+=(const Work& other);
};

// For static types.
Work CountWork(const Op& op, const std::vector<Type>& in, const std::vector<Type>& out);

// Whether the op needs neither arithmetic nor memory traffic, whatever its shapes.
bool IsFree(const Op& op);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_WORK_H_
