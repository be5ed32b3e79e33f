// Grapnel's own threads are oneTBB's. All sessions of a process share its workers, of which there
// is one fewer than cores. A caller takes the tasks that no worker has come for, so it never waits
// for a thread that the system has put aside. Idle workers soon sleep.

#include "kernels/cpu/threads/own_threads.h"

#include <pthread.h>

#include <algorithm>
#include <optional>

#include "oneapi/tbb/global_control.h"
#include "oneapi/tbb/parallel_for.h"
#include "oneapi/tbb/task_arena.h"

namespace grapnel::cpu {
namespace {

// Where this thread's tasks wait for workers.
struct Arena {
  explicit Arena(int threads)
      : threads(threads),
        // oneTBB prints a warning if it is asked for more workers than it has.
        slots(std::min<int>(threads, tbb::global_control::active_value(
                                         tbb::global_control::max_allowed_parallelism))) {}
  int threads;
  tbb::task_arena slots;
};
thread_local std::optional<Arena> arena;

thread_local bool ended_workers = false;
bool may_use_workers = true;

// A forked child inherits oneTBB's record of its workers, and any lock that one of them holds, but
// not the workers. So they are ended first, and both processes start new ones. That fails while
// another thread that has run a session lives, and the child then stays on one thread.
void EndWorkersBeforeFork() {
  arena.reset();
  if (!may_use_workers) return;
  tbb::task_scheduler_handle scheduler{tbb::attach{}};
  ended_workers = tbb::finalize(scheduler, std::nothrow);
}

}  // namespace

void RunOnOwnThreads(int threads, int count, absl::FunctionRef<void(int)> task) {
  [[maybe_unused]] static const int registered =
      pthread_atfork(EndWorkersBeforeFork, nullptr, [] { may_use_workers &= ended_workers; });
  if (!may_use_workers) {
    for (int i = 0; i < count; ++i) task(i);
    return;
  }
  if (!arena || arena->threads != threads) arena.emplace(threads);
  // This partitioner offers a task to the same worker each time, whose cache then has its data.
  arena->slots.execute([&] { tbb::parallel_for(0, count, task, tbb::static_partitioner()); });
}

}  // namespace grapnel::cpu
