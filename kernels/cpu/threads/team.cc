#include "kernels/cpu/threads/team.h"

#include <chrono>
#include <thread>
#include <utility>

namespace grapnel::cpu {
namespace {

constexpr int kCountBits = 20;

int CountOf(uint64_t fork) { return static_cast<int>(fork % (1 << kCountBits)); }
uint32_t NumberOf(uint64_t fork) { return static_cast<uint32_t>(fork >> kCountBits); }

thread_local std::span<const std::byte> unread;

// A few lines at a time, since the thread stalls once too many are on their way.
void ReadAheadUntil(auto has_come) {
  constexpr size_t kLine = 64, kStep = 8 * kLine;
  std::span<const std::byte> rest = unread;
  for (; rest.size() >= kStep && !has_come(); rest = rest.subspan(kStep)) {
    for (size_t at = 0; at < kStep; at += kLine) __builtin_prefetch(&rest[at], 0, 2);
  }
  unread = rest;
}

// False if `has_come` is still false after so long. After the first microseconds it lets any other
// thread that wants this core have it.
bool SpinUntil(auto has_come, std::chrono::microseconds patience) {
  constexpr int kEagerSpins = 256, kSpinsBetweenYields = 32;
  const auto spin = [&](int times) {
    for (int i = 0; i < times; ++i) {
      if (has_come()) return true;
      __builtin_ia32_pause();
    }
    return false;
  };
  ReadAheadUntil(has_come);
  if (spin(kEagerSpins)) return true;
  const auto end = std::chrono::steady_clock::now() + patience;
  for (; std::chrono::steady_clock::now() < end; std::this_thread::yield()) {
    if (spin(kSpinsBetweenYields)) return true;
  }
  return false;
}

}  // namespace

void ReadAheadWhileWaiting(std::span<const std::byte> bytes) { unread = bytes; }

// A helper may come with a fork that has ended. All its tasks have been claimed then, in it or in a
// later one. Until a claimed task ends, the leader cannot start the next fork.
void Team::TryTask(uint64_t fork, int index) {
  Seat& seat = seats_[index];
  uint64_t last = seat.claimed.load(std::memory_order_relaxed);
  if (last >= fork || !seat.claimed.compare_exchange_strong(last, fork)) return;
  try {
    (*fork_.task)(index);
  } catch (...) {
    seat.thrown = std::current_exception();
  }
  seat.finished.store(NumberOf(fork));
  seat.finished.notify_one();
}

void Team::Run(int count, absl::FunctionRef<void(int)> task,
               absl::FunctionRef<void(int)> call_helper) {
  for (int seat = 1; seat < count; ++seat) {
    std::atomic<bool>& is_called = seats_[seat].is_called;
    if (!is_called.load(std::memory_order_relaxed)) is_called = true, call_helper(seat);
  }
  const uint64_t number = (fork_.word.load(std::memory_order_relaxed) >> kCountBits) + 1,
                 fork = number << kCountBits | count;
  fork_.task = &task;
  fork_.word.store(fork, std::memory_order_release);
  for (int index = 0; index < count; ++index) TryTask(fork, index);

  std::exception_ptr thrown;
  for (int index = 0; index < count; ++index) {
    Seat& seat = seats_[index];
    uint32_t finished = 0;
    const auto has_ended = [&] { return (finished = seat.finished.load()) == NumberOf(fork); };
    if (!SpinUntil(has_ended, std::chrono::microseconds(500))) {
      while (!has_ended()) seat.finished.wait(finished);
    }
    if (seat.thrown) thrown = std::exchange(seat.thrown, nullptr);
  }
  if (thrown) std::rethrow_exception(thrown);
}

void Team::Help(int seat) {
  constexpr int kMostForks = 512;
  ++helping_;
  uint64_t last = 0, fork = 0;
  const auto has_forked = [&] {
    return (fork = fork_.word.load(std::memory_order_acquire)) != last;
  };
  for (int i = 0; i < kMostForks && SpinUntil(has_forked, std::chrono::microseconds(100)); ++i) {
    const int count = CountOf(last = fork);
    if (seat < count) TryTask(fork, seat);
    // Reading every seat is slow with many cores, and needless unless some have no helper.
    if (helping_.load(std::memory_order_relaxed) + 1 >= count) continue;
    for (int index = count - 1; index > 0; --index) TryTask(fork, index);
  }
  --helping_;
  seats_[seat].is_called = false;
}

}  // namespace grapnel::cpu
