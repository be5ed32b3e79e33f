#ifndef GRAPNEL_KERNELS_CPU_VECTOR_COLUMN_SUMS_H_
#define GRAPNEL_KERNELS_CPU_VECTOR_COLUMN_SUMS_H_

#include <algorithm>
#include <type_traits>

#include "kernels/cpu/families.h"
#include "kernels/cpu/threads/parallel.h"

namespace grapnel::cpu {

// Sums `width` columns over many rows: in float over short blocks, and in double across them.
class ColumnSums {
 public:
  ColumnSums(int64_t width, ScratchLayout& scratch)
      : width_(width),
        stride_(RoundUp(width * int64_t{sizeof(double) + sizeof(float)}, kAlignment)),
        offset_(scratch.Reserve(stride_ * ThreadCount())) {}

  // add(first row, row count, float* sums) adds a block of rows. One that takes
  // doubles is given all the rows at once. Both return the totals.
  const double* OnThread(int part, int64_t begin, int64_t end, const Buffers& buffers,
                         auto add) const {
    double* totals = Totals(buffers, part);
    std::fill_n(totals, width_, 0);
    if constexpr (std::is_invocable_v<decltype(add), int64_t, int64_t, double*>) {
      add(begin, end - begin, totals);
    } else {
      constexpr int64_t kBlockRows = 256;
      auto* sums = reinterpret_cast<float*>(totals + width_);
      for (int64_t row = begin; row < end; row += kBlockRows) {
        std::fill_n(sums, width_, 0);
        add(row, std::min(kBlockRows, end - row), sums);
        for (int64_t i = 0; i < width_; ++i) totals[i] += sums[i];
      }
    }
    return totals;
  }
  const double* OnAllThreads(int64_t rows, const Buffers& buffers, auto add) const {
    const int parts = ForEachShare(rows, width_, [&](int64_t begin, int64_t end, int part) {
      OnThread(part, begin, end, buffers, add);
    });
    double* totals = Totals(buffers, 0);
    for (int part = 1; part < parts; ++part) {
      std::transform(totals, totals + width_, Totals(buffers, part), totals, std::plus());
    }
    return totals;
  }

 private:
  double* Totals(const Buffers& buffers, int part) const {
    return buffers.Scratch<double>(offset_ + part * stride_);
  }

  int64_t width_, stride_, offset_;
};

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_VECTOR_COLUMN_SUMS_H_
