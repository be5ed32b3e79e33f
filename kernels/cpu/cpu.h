#ifndef GRAPNEL_KERNELS_CPU_CPU_H_
#define GRAPNEL_KERNELS_CPU_CPU_H_

#include "kernels/backend.h"

namespace grapnel::cpu {

// Products on oneDNN, and the rest on our own vector loops.
//
// oneDNN's fused activations turn NaN into a number. They also raise the processor's invalid flag
// when they do, so the backend watches that flag, and from then on applies activations itself.
class CpuBackend : public Backend {
 public:
  explicit CpuBackend(int threads) : threads_(threads) {}

  absl::StatusOr<Kernel> Prepare(const Problem& problem) override;
  void BeginRun() override;
  bool EndRunAndAskToRepeat() override;

 private:
  int threads_;
  bool has_met_nan_ = false;
};

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_CPU_H_
