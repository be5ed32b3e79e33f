#ifndef GRAPNEL_KERNELS_CPU_PARALLEL_H_
#define GRAPNEL_KERNELS_CPU_PARALLEL_H_

#include <algorithm>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "base/arithmetic.h"

// OpenMP, so that our loops and oneDNN's share one pool of threads.

namespace grapnel::cpu {

// A half-open range of pixels, rows or channels.
struct Span {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  // One of `parts` nearly equal shares, each starting at a multiple of `unit`.
  Span Share(int64_t part, int64_t parts, int64_t unit = 1) const {
    const int64_t units = CeilDiv(size(), unit);
    return {std::min(begin + units * part / parts * unit, end),
            std::min(begin + units * (part + 1) / parts * unit, end)};
  }
};

// For work started from the calling thread. OpenMP's limits may leave the count lower.
void SetThreadCount(int threads);
int ThreadCount();

// Splits [0, count) evenly and calls body(begin, end, part) for each part, part < ThreadCount().
// `cost` is about how many elements one item touches; cheap loops stay on one thread.
// Returns the number of parts.
int ParallelFor(int64_t count, int64_t cost, absl::FunctionRef<void(int64_t, int64_t, int)> body);

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_PARALLEL_H_
