#ifndef GRAPNEL_KERNELS_CPU_CPU_H_
#define GRAPNEL_KERNELS_CPU_CPU_H_

#include "kernels/backend.h"

namespace grapnel::cpu {

// Products on oneDNN or on our own kernels, and the rest on our own vector loops.
class CpuBackend : public Backend {
 public:
  explicit CpuBackend(int threads) : threads_(threads) {}

  absl::StatusOr<Kernel> Prepare(const Problem& problem) override;
  void BeginRun() override;

 private:
  int threads_;
};

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_CPU_H_
