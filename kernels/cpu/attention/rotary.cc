#include "plan/ops/rotary.h"

#include "kernels/cpu/families.h"
#include "kernels/cpu/threads/parallel.h"

namespace grapnel::cpu {
namespace {

// Pair i starts at kStep * i, and its second number lies `gap` further on.
template <int kStep>
void TurnPairs(const float* x, const float* cosines, const float* sines, float* y, int64_t pairs,
               int64_t gap) {
#pragma omp simd
  for (int64_t i = 0; i < pairs; ++i) {
    const int64_t a = kStep * i, b = a + gap;
    const float first = x[a], second = x[b];
    y[a] = first * cosines[a] - second * sines[a];
    y[b] = second * cosines[b] + first * sines[b];
  }
}

}  // namespace

std::optional<Prepared> Rotations(const Task& task) {
  const auto* composite = std::get_if<op::Composite>(&task.op);
  if (composite == nullptr) return std::nullopt;
  return Infallible([plan = *RotaryPlan::Of(*composite, task.in)](const Buffers& buffers) {
    using enum RotaryBody::Operand;
    const Ints& dims = plan.x.dims;
    const int64_t n = dims.back(), half = n / 2;
    // Rows come in runs along the last axis but one, which spares finding each from its position.
    const size_t run_axis = dims.size() > 1 ? dims.size() - 2 : 0;
    const int64_t run = dims.size() > 1 ? dims[run_axis] : 1;
    ParallelFor(Product(dims) / n, n, [&](int64_t row, int64_t end, int) {
      while (row < end) {
        const float *x = buffers.In(kX) + plan.x.At(row * n),
                    *cosines = buffers.In(kCosines) + plan.cosines.At(row * n),
                    *sines = buffers.In(kSines) + plan.sines.At(row * n);
        for (const int64_t last = std::min(end, row - row % run + run); row < last; ++row) {
          float* y = buffers.Out() + row * n;
          plan.interleaves ? TurnPairs<2>(x, cosines, sines, y, half, 1)
                           : TurnPairs<1>(x, cosines, sines, y, half, half);
          x += plan.x.strides[run_axis];
          cosines += plan.cosines.strides[run_axis], sines += plan.sines.strides[run_axis];
        }
      }
    });
  });
}

}  // namespace grapnel::cpu
