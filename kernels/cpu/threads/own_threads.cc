// Grapnel's own threads are oneTBB's. All sessions of a process share its workers, of which there
// is one fewer than cores. Each thread that runs a session leads a Team, which calls on them for
// help. Idle workers soon sleep.

#include "kernels/cpu/threads/own_threads.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>

#include "kernels/cpu/threads/team.h"
#include "oneapi/tbb/global_control.h"
#include "oneapi/tbb/task_arena.h"

namespace grapnel::cpu {
namespace {

// Where this thread's calls for help wait for workers.
struct Arena {
  explicit Arena(int threads)
      : threads(threads),
        // oneTBB prints a warning if it is asked for more workers than it has.
        slots(std::min<int>(threads, tbb::global_control::active_value(
                                         tbb::global_control::max_allowed_parallelism))) {}
  int threads;
  tbb::task_arena slots;
  int seats = slots.max_concurrency();
  std::shared_ptr<Team> team = std::make_shared<Team>(seats);  // Its helpers may outlive this.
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
  const auto call_helper = [](int seat) {
    arena->slots.enqueue([team = arena->team, seat] { team->Help(seat); });
  };
  if (count <= arena->seats) return arena->team->Run(count, task, call_helper);
  std::atomic<int> next = 0;
  const auto take_turns = [&](int) {
    for (int i = next++; i < count; i = next++) task(i);
  };
  arena->team->Run(arena->seats, take_turns, call_helper);
}

}  // namespace grapnel::cpu
