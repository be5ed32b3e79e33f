#ifndef GRAPNEL_PYTHON_INTERRUPT_H_
#define GRAPNEL_PYTHON_INTERRUPT_H_

#include <atomic>
#include <csignal>
#include <thread>

#include "grapnel/grapnel.h"

namespace grapnel {

// While it lives, SIGINT also cancels a run. Python's own handler only takes note of a signal, and
// acts on it once the main thread is back in Python. Only that thread may make one of these.
class CancelOnInterrupt {
 public:
  explicit CancelOnInterrupt(Cancellation& cancellation) {
    has_fired = false;
    target = &cancellation;
    // Once Python's handler is known, one system call both replaces it and shows that it was there.
    struct sigaction ours = previous, current{};
    ours.sa_handler = Handle;
    const bool is_known = IsPlainFunction(previous);
    sigaction(SIGINT, is_known ? &ours : nullptr, &current);
    // A child that another thread forked during a run still has ours.
    if (!is_known || (current.sa_handler != Handle && current.sa_handler != previous.sa_handler)) {
      if (is_known) sigaction(SIGINT, &current, nullptr);
      ours = previous = current;
      ours.sa_handler = Handle;
      // With any other disposition than Python's there is nothing to add.
      if (!IsPlainFunction(previous)) {
        target = nullptr;
        return;
      }
      sigaction(SIGINT, &ours, nullptr);
    } else if (current.sa_handler != Handle) {
      previous = current;  // Its flags may have changed.
    }
    is_installed_ = true;
  }
  CancelOnInterrupt(const CancelOnInterrupt&) = delete;
  CancelOnInterrupt& operator=(const CancelOnInterrupt&) = delete;
  ~CancelOnInterrupt() { Stop(); }

  // Gives whether it has cancelled the run.
  bool Stop() {
    if (!is_installed_) return false;
    is_installed_ = false;
    sigaction(SIGINT, &previous, nullptr);
    if (target.exchange(nullptr) != nullptr) return false;
    // The handler has taken the cancellation, and may still be using it on another thread.
    while (!has_fired) std::this_thread::yield();
    return true;
  }

 private:
  static bool IsPlainFunction(const struct sigaction& action) {
    return (action.sa_flags & SA_SIGINFO) == 0 && action.sa_handler != SIG_DFL &&
           action.sa_handler != SIG_IGN;
  }

  static void Handle(int signal) {
    previous.sa_handler(signal);
    if (Cancellation* cancellation = target.exchange(nullptr)) {
      cancellation->Cancel();
      has_fired = true;
    }
  }

  static inline struct sigaction previous{};
  static inline std::atomic<Cancellation*> target;
  static inline std::atomic<bool> has_fired;
  bool is_installed_ = false;
};

}  // namespace grapnel

#endif  // GRAPNEL_PYTHON_INTERRUPT_H_
