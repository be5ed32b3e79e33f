#ifndef GRAPNEL_KERNELS_CPU_TRAINING_LOOPS_H_
#define GRAPNEL_KERNELS_CPU_TRAINING_LOOPS_H_

#include <span>

#include "graph/ops.h"
#include "kernels/cpu/vector/rows_of.h"

// The vector loops of backward passes and updates.

namespace grapnel::cpu {

// sums[i][j] is the sum over k of x[k][i] * y[k][j], for i below `rows` and j below `columns`.
struct OuterProducts {
  InRows x, y;
  OutRows sums;
  int64_t depth, rows, columns;
  bool adds = false;  // To what `sums` holds.
  // The sum goes on over each of these, from where it says that x and y start.
  struct Line {
    int64_t x = 0, y = 0;
  };
  static constexpr Line kOnlyLine[] = {{0, 0}};
  std::span<const Line> lines = kOnlyLine;
  // If set, x[k][i * lane_step + j] takes the place of x[k][i], as in a depthwise convolution.
  int64_t lane_step = 0;
  // The operands of the next call, with as many rows and columns. Each tile prefetches one cache
  // line from each of their rows. They may be null.
  InRows next_x, next_y;
};

struct NormGradientRow {
  const op::NormGrad& grad;
  const float *dy, *x, *scale;
  float *dx, *dscale, *dbias;  // The last two are added to.
};

// Each result may be its operand. The state is null where the rule has none.
struct UpdateRow {
  const op::Update& update;
  float rate, step;
  const float *w, *dw, *velocity, *mean_square;
  float *next_w, *next_velocity, *next_mean_square;
};

// Sums of squares over the output channels of one input channel, as Winograd's points become taps.
struct CollectedEnergy {
  float points;     // Of nine that between them have a part of every pixel of a tile.
  float taps;       // With what was there before.
  float least_tap;  // Of each output channel.
};

struct TrainingLoops {
  void (*multiply_outer)(const OuterProducts& products);
  // From the gradients of a tile's 4x4 outputs to its 6x6 points, which lie `plane` floats apart.
  void (*transform_gradient)(const float* const* pixels, int64_t channels, float* points,
                             int64_t plane);
  // From sums at the 6x6 points to the 3x3 taps.
  CollectedEnergy (*collect_taps)(InRows points, OutRows taps, int64_t channels, bool adds);
  // Turns the gradient of a softmax's result into that of its operand.
  void (*softmax_gradient)(const float* y, float* dy, int64_t n);
  void (*norm_gradient)(const NormGradientRow& row, int64_t n);
  void (*update)(const UpdateRow& row, int64_t n);
};

// For the widest vectors that this processor has.
const TrainingLoops& Training();

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_TRAINING_LOOPS_H_
