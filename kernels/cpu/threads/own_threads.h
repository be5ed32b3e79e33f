#ifndef GRAPNEL_KERNELS_CPU_THREADS_OWN_THREADS_H_
#define GRAPNEL_KERNELS_CPU_THREADS_OWN_THREADS_H_

#include "absl/functional/function_ref.h"

namespace grapnel::cpu {

// Calls task(0) to task(count - 1) on at most `threads` threads, the caller among them.
void RunOnOwnThreads(int threads, int count, absl::FunctionRef<void(int)> task);

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_THREADS_OWN_THREADS_H_
