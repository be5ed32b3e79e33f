#ifndef GRAPNEL_KERNELS_CPU_THREADS_PARALLEL_H_
#define GRAPNEL_KERNELS_CPU_THREADS_PARALLEL_H_

#include <algorithm>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "base/arithmetic.h"

// A kernel says what pieces its work has, and never which thread takes which. Ours and oneDNN's run
// on the same threads: those that a host has lent, or else our own.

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

// How many tasks the loops that this thread starts may run at once.
void SetThreadCount(int threads);
int ThreadCount();

// Calls task(0) to task(count - 1) in parallel. None may wait for another.
void RunTasks(int count, absl::FunctionRef<void(int)> task);
// Loops that a task starts stay on its thread.
bool IsInTask();

// body(begin, end, task). Calls with the same `task`, which is below ThreadCount(), never overlap
// in time, so it can pick a block of scratch memory.
using LoopBody = absl::FunctionRef<void(int64_t, int64_t, int)>;

// Calls `body` on pieces that cover [0, count). A task may get any number of them. `cost` is about
// how many elements one item touches; cheap loops stay on one thread.
void ParallelFor(int64_t count, int64_t cost, LoopBody body);

// The same with one piece for each task, and returns the number of tasks. This is for sums that
// each task keeps apart, which must round alike on every run.
int ForEachShare(int64_t count, int64_t cost, LoopBody body);

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_THREADS_PARALLEL_H_
