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
    struct sigaction current{};
    sigaction(SIGINT, nullptr, &current);
    // A child that another thread forked during a run still has ours.
    if (current.sa_handler != Handle) previous = current;
    // Python's handler is a plain function. With any other disposition there is nothing to add.
    if ((previous.sa_flags & SA_SIGINFO) != 0 || previous.sa_handler == SIG_DFL ||
        previous.sa_handler == SIG_IGN)
      return;
    has_fired = false;
    target = &cancellation;
    struct sigaction ours = previous;
    ours.sa_handler = Handle;
    sigaction(SIGINT, &ours, nullptr);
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
