#ifndef GRAPNEL_GRAPH_ADDRESSING_INTERPOLATION_H_
#define GRAPNEL_GRAPH_ADDRESSING_INTERPOLATION_H_

#include <vector>

#include "graph/ops.h"

namespace grapnel {

// How one axis is resampled, with the axes before and after it each taken as one.
struct AxisTaps {
  int64_t outer, input, output, inner;
  int width;  // Taps for each output position.
  Ints sources;
  std::vector<double> weights;

  // Computes output rows [begin, end), of outer * output.
  template <typename Real>
  void Apply(const Real* x, Real* y, int64_t begin, int64_t end) const {
    for (int64_t row = begin; row < end; ++row) {
      Real* __restrict to = y + row * inner;
      for (int64_t tap = 0, at = row % output * width; tap < width; ++tap, ++at) {
        const Real* __restrict from = x + (row / output * input + sources[at]) * inner;
        const auto weight = static_cast<Real>(weights[at]);
        for (int64_t i = 0; i < inner; ++i) to[i] = (tap == 0 ? 0 : to[i]) + weight * from[i];
      }
    }
  }
};

// One pass for each axis that changes, and at least one. `target` is the op's second operand.
std::vector<AxisTaps> PlanInterpolation(const op::Interpolate& op, Ints input, const Ints& output,
                                        const Tensor& target);

// The two inputs that an output position of `resize` lies between, and the second's weight. The
// nearest one is `low`.
struct ResizeSample {
  int64_t low, high;
  double weight;
};
ResizeSample SampleAt(const op::Resize& resize, int64_t position, int64_t input, int64_t output);

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_ADDRESSING_INTERPOLATION_H_
