#ifndef GRAPNEL_KERNELS_CPU_CONVOLUTION_RUNNING_MOMENTS_H_
#define GRAPNEL_KERNELS_CPU_CONVOLUTION_RUNNING_MOMENTS_H_

#include <algorithm>

#include "kernels/cpu/families.h"
#include "kernels/cpu/vector/rows.h"

namespace grapnel::cpu {

// The mean and the variance of each channel, from blocks of rows as they are written.
//
// Summing x and x * x would cancel where the mean is far from zero. So each part sums deviations
// from the mean of its own first block, in float within a block and in double across them. The
// parts are then joined by Chan's formula: to each one's squared deviations from its own mean, add
// its count times the squared distance of that mean from the whole's.
class RunningMoments {
 public:
  RunningMoments(int64_t channels, int64_t parts, ScratchLayout& scratch)
      : n_(channels),
        parts_(parts),
        stride_(RoundUp((2 * n_ + 1) * int64_t{sizeof(double)} + 3 * n_ * int64_t{sizeof(float)},
                        kAlignment)),
        offset_(scratch.Reserve(stride_ * parts)) {}

  void Clear(const Buffers& buffers, int64_t part) const {
    std::fill_n(buffers.scratch + offset_ + part * stride_, stride_, std::byte{0});
  }

  void Add(const Buffers& buffers, int64_t part, const float* x, int64_t rows) const {
    const Part own = PartAt(buffers, part);
    if (*own.count == 0) {
      Rows().add_rows_in_double(x, rows, n_, own.totals);
      for (int64_t c = 0; c < n_; ++c)
        own.center[c] = static_cast<float>(std::exchange(own.totals[c], 0) / rows);
    }
    std::fill_n(own.block, 2 * n_, 0);
    Rows().add_moments(x, own.center, rows, n_, own.block, own.block + n_);
#pragma omp simd
    for (int64_t i = 0; i < 2 * n_; ++i) own.totals[i] += own.block[i];
    *own.count += static_cast<double>(rows);
  }

  void Finish(const Buffers& buffers, float* means, float* variances) const {
    for (int64_t c = 0; c < n_; ++c) {
      double count = 0, mean = 0, squares = 0;
      for (int64_t part = 0; part < parts_; ++part) {
        const Part own = PartAt(buffers, part);
        if (*own.count == 0) continue;
        const double shift = own.totals[c] / *own.count, gap = own.center[c] + shift - mean,
                     share = *own.count / (count + *own.count);
        squares += own.totals[n_ + c] - shift * own.totals[c] + gap * gap * count * share;
        mean += gap * share;
        count += *own.count;
      }
      means[c] = static_cast<float>(mean);
      variances[c] = static_cast<float>(std::max(squares / count, 0.0));
    }
  }

 private:
  // `totals` and `block` hold a row of deviations, and then one of their squares.
  struct Part {
    double *count, *totals;
    float *block, *center;
  };
  Part PartAt(const Buffers& buffers, int64_t part) const {
    auto* count = buffers.Scratch<double>(offset_ + part * stride_);
    auto* block = reinterpret_cast<float*>(count + 1 + 2 * n_);
    return {count, count + 1, block, block + 2 * n_};
  }

  int64_t n_, parts_, stride_, offset_;
};

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_CONVOLUTION_RUNNING_MOMENTS_H_
