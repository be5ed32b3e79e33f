#ifndef GRAPNEL_KERNELS_CPU_THREADS_TEAM_H_
#define GRAPNEL_KERNELS_CPU_THREADS_TEAM_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"

namespace grapnel::cpu {

// While this thread next waits for a fork or for its end, it loads these bytes into its cache. They
// replace any that it has not come to, and need not stay valid.
void ReadAheadWhileWaiting(std::span<const std::byte> bytes);

// A model's layers fork every few microseconds, which is about what a scheduler takes to hand out a
// task. So a thread that comes to help stays for the next forks, and watches one word for them.
//
// Task i is meant for the helper in seat i, whose cache has what task i wrote in the last fork. The
// leader takes task 0, and then any that no helper has claimed. So it never waits for a helper that
// is late, or that the system has put aside.
class Team {
 public:
  explicit Team(int seats) : seats_(seats) {}

  // For the one leader, with at most a task for each seat. `call_helper` must have some thread call
  // Help() with the given seat, sooner or later.
  void Run(int count, absl::FunctionRef<void(int)> task, absl::FunctionRef<void(int)> call_helper);
  // Returns once there has been no fork for a moment, or after many, to let others have the thread.
  void Help(int seat);

 private:
  // Each of these is written by one thread while another watches it, so each has a cache line.
  struct alignas(64) Fork {
    std::atomic<uint64_t> word = 0;  // Its number, and in the low bits its count of tasks.
    const absl::FunctionRef<void(int)>* task = nullptr;
  };
  struct alignas(64) Seat {
    std::atomic<uint64_t> claimed = 0;   // The word of the last fork in which its task was.
    std::atomic<uint32_t> finished = 0;  // The number of the last in which that ended.
    std::exception_ptr thrown;
    alignas(64) std::atomic<bool> is_called = false;
  };

  void TryTask(uint64_t fork, int index);

  Fork fork_;
  std::vector<Seat> seats_;
  alignas(64) std::atomic<int> helping_ = 0;
};

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_THREADS_TEAM_H_
