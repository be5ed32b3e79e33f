#include "kernels/cpu/threads/parallel.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <utility>

#include "absl/container/fixed_array.h"
#include "base/arithmetic.h"
#include "kernels/cpu/threads/own_threads.h"
#include "kernels/thread_pool.h"

namespace grapnel::cpu {
namespace {

thread_local int thread_count = 1;
thread_local bool is_in_task = false;

// A task touches at least this many elements. Less is done before another thread would wake.
constexpr int64_t kElementsPerTask = 8192;

int TasksFor(int64_t count, int64_t cost) {
  const int64_t worthwhile = std::min(SaturatingMul(count, cost) / kElementsPerTask, count);
  return static_cast<int>(std::clamp<int64_t>(worthwhile, 1, is_in_task ? 1 : thread_count));
}

}  // namespace

void SetThreadCount(int threads) { thread_count = threads; }
int ThreadCount() { return thread_count; }
bool IsInTask() { return is_in_task; }

void RunTasks(int count, absl::FunctionRef<void(int)> task) {
  if (count == 1) return task(0);
  const auto marked = [&](int index) {
    const bool was_in_task = std::exchange(is_in_task, true);
    task(index);
    is_in_task = was_in_task;
  };
  if (is_in_task) {
    for (int index = 0; index < count; ++index) task(index);
    return;
  }
  const ThreadPool* lent = LentPool::Current();
  if (lent == nullptr) return RunOnOwnThreads(thread_count, count, marked);
  // A host's threads may flush tiny numbers to zero, or round another way.
  (*lent)(count, [&](int index) {
    std::fenv_t hosts;
    std::fegetenv(&hosts);
    std::fesetenv(FE_DFL_ENV);
    marked(index);
    std::fesetenv(&hosts);
  });
}

int ForEachShare(int64_t count, int64_t cost, LoopBody body) {
  const int tasks = TasksFor(count, cost);
  RunTasks(tasks, [&](int task) { body(count * task / tasks, count * (task + 1) / tasks, task); });
  return tasks;
}

// Each task has a share of a few pieces, and starts on that, so a thread reads what it wrote in the
// last layer. Then it claims what is left of the others' shares. A thread that starts late, or is
// on a slower core, then delays the loop by one piece at most.
void ParallelFor(int64_t count, int64_t cost, LoopBody body) {
  constexpr int64_t kMostPiecesPerShare = 8, kElementsPerPiece = 8 * kElementsPerTask;
  const int tasks = TasksFor(count, cost);
  const int64_t per_share = std::min(
      {kMostPiecesPerShare, count / tasks, SaturatingMul(count, cost) / tasks / kElementsPerPiece});
  if (tasks == 1 || per_share <= 1) {
    ForEachShare(count, cost, body);
    return;
  }
  struct alignas(64) Claims {  // A cache line each, since different threads count them up.
    std::atomic<int64_t> count = 0;
  };
  absl::FixedArray<Claims, 8> claims(tasks);
  RunTasks(tasks, [&](int task) {
    for (int i = 0; i < tasks; ++i) {
      const int share = (task + i) % tasks;
      for (int64_t next; (next = claims[share].count.fetch_add(1)) < per_share;) {
        const Span piece = Span{0, count}.Share(share * per_share + next, tasks * per_share);
        body(piece.begin, piece.end, task);
      }
    }
  });
}

}  // namespace grapnel::cpu
