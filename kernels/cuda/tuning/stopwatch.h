#ifndef GRAPNEL_KERNELS_CUDA_TUNING_STOPWATCH_H_
#define GRAPNEL_KERNELS_CUDA_TUNING_STOPWATCH_H_

#include "kernels/cuda/gpu.h"

namespace grapnel::cuda {

// Times work as it runs in the midst of a model. Starting a CUDA graph takes several microseconds,
// which is more than many kernels do, so the work is repeated within one graph.
// A card that others use turns to them for milliseconds whenever our stream is empty, so the graph
// also runs once just before the clock starts.
class Stopwatch {
 public:
  // `rough_us` is the time of one run, with its start, and may be far too long. Aborted if the work
  // cannot be recorded.
  static absl::StatusOr<Stopwatch> Create(Gpu& gpu, absl::FunctionRef<absl::Status()> enqueue,
                                          double rough_us);

  // Of one run, in microseconds. Waits.
  absl::StatusOr<double> Measure() const;

 private:
  Stopwatch(Gpu& gpu, Gpu::Recording recording, int repeats)
      : gpu_(&gpu), recording_(std::move(recording)), repeats_(repeats) {}

  Gpu* gpu_;
  Gpu::Recording recording_;
  int repeats_;
};

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_TUNING_STOPWATCH_H_
