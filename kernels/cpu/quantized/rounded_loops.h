#ifndef GRAPNEL_KERNELS_CPU_QUANTIZED_ROUNDED_LOOPS_H_
#define GRAPNEL_KERNELS_CPU_QUANTIZED_ROUNDED_LOOPS_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/cpu/vector/rows_of.h"
#include "plan/ops/quantized_products.h"

// The vector loops of a matmul whose input is rounded to bytes, a block of its depth at a time.

namespace grapnel::cpu {

// It stands for step * values.
struct RoundedBlock {
  std::array<int8_t, NarrowPlan::kRoundedBlock> values;
  float step;
  int32_t offset;  // Their sum, times minus the weights' zero point, or times -1 if that varies.
};

// Two vectors of columns. Its weights are unsigned, and each word holds four neighbours along the
// depth. With 4 bits, those are the low halves of its bytes, and the next four the high halves.
struct RoundedPanel {
  // A few rows wait for memory, and the processor's own prefetching stops at each page. So they ask
  // this far ahead.
  static constexpr int64_t kPrefetchedBytes = 4096;

  const std::byte* scales;  // A row for each of the weights' own blocks, as f16 or as f32.
  const int32_t* zeros;     // Likewise, or null if they have one zero point.
  const uint8_t* weights;
  bool scales_are_f16;
  int64_t blocks, blocks_per_scale;  // In RoundedBlocks.
};

struct RoundedLoops {
  int64_t panel;
  void (*round)(const float* x, int64_t blocks, int32_t offset_factor, RoundedBlock* y);
  // y = x * the panel, in whole vectors.
  void (*multiply)(const RoundedPanel& panel, RowsOf<const RoundedBlock> x, int64_t rows,
                   OutRows y);
};

// For weights of 4 or 8 bits, and the widest vectors that this processor has.
RoundedLoops RoundedLoopsFor(int bits);

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_QUANTIZED_ROUNDED_LOOPS_H_
