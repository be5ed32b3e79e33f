#ifndef GRAPNEL_KERNELS_CPU_EXPERTS_LOOPS_H_
#define GRAPNEL_KERNELS_CPU_EXPERTS_LOOPS_H_

#include <cstdint>

#include "graph/ops.h"
#include "kernels/cpu/vector/rows_of.h"

// The vector loops of a layer of experts.

namespace grapnel::cpu {

// y[i][j] = x[i] . weights[j] + bias[j], for weights that are [columns, depth] as they are stored.
struct DotProducts {
  const float* const* x;
  int64_t rows, columns, depth;
  const void* weights;
  DType dtype;          // Integers are signed, and take a byte each.
  const float* scales;  // For integers: one for each block of each row of the weights.
  int64_t block;
  const float* bias;  // May be null.
  OutRows y;
};

struct ExpertLoops {
  void (*multiply)(const DotProducts& products);
  // The gated unit of ExpertsForm.
  void (*gate)(const ExpertsForm& form, const float* gates, const float* ups, float* y, int64_t n);
  // y += share * x
  void (*add_share)(float share, const float* x, float* y, int64_t n);
};

// For the widest vectors that this processor has.
const ExpertLoops& ForExperts();

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_EXPERTS_LOOPS_H_
