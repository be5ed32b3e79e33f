#include "kernels/cpu/parallel.h"

#include <pthread.h>

#include <algorithm>

#include "base/arithmetic.h"

// From <omp.h>, which is private to GCC, so that clang-tidy cannot include it.
extern "C" {
void omp_set_num_threads(int threads);
void omp_set_dynamic(int may_shrink);
int omp_get_max_threads();
int omp_get_max_active_levels();
int omp_get_thread_limit();
int omp_pause_resource_all(int kind);
}

namespace grapnel::cpu {

// oneDNN divides its work by the count that it is told, and leaves undone the share of any thread
// that OpenMP withholds. So a team may never be smaller than ThreadCount(), whatever OMP_DYNAMIC,
// OMP_MAX_ACTIVE_LEVELS and OMP_THREAD_LIMIT say.
void SetThreadCount(int threads) {
  // A forked child inherits OpenMP's record of its threads but not the threads, and would wait for
  // them for ever. So they are ended first, and both processes start new ones when they need them.
  constexpr int kEndThreads = 2;  // omp_pause_hard
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { omp_pause_resource_all(kEndThreads); }, nullptr, nullptr);
  omp_set_dynamic(0);
  const int allowed = omp_get_max_active_levels() > 0 ? omp_get_thread_limit() : 1;
  omp_set_num_threads(std::min(threads, allowed));
}

int ThreadCount() { return omp_get_max_threads(); }

int ParallelFor(int64_t count, int64_t cost, absl::FunctionRef<void(int64_t, int64_t, int)> body) {
  // Less than this is done before another thread would wake.
  constexpr int64_t kElementsPerPart = 8192;
  const int64_t parts =
      std::min({SaturatingMul(count, cost) / kElementsPerPart, count, int64_t{ThreadCount()}});
  if (parts <= 1) {
    body(0, count, 0);
    return 1;
  }
  // The whole team always wakes: changing its size would end threads, and start them again.
#pragma omp parallel for schedule(static, 1)
  for (int part = 0; part < parts; ++part)
    body(count * part / parts, count * (part + 1) / parts, part);
  return static_cast<int>(parts);
}

}  // namespace grapnel::cpu
