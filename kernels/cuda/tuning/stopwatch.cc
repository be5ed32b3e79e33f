#include "kernels/cuda/tuning/stopwatch.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"

namespace grapnel::cuda {

// A start of 5 microseconds is then 1% of the whole, or 0.05 microseconds a run.
static int RepeatsFor(double us) {
  constexpr double kLeastTotalUs = 500, kMostRepeats = 100;
  return static_cast<int>(std::clamp(std::ceil(kLeastTotalUs / us), 1.0, kMostRepeats));
}

absl::StatusOr<Stopwatch> Stopwatch::Create(Gpu& gpu, absl::FunctionRef<absl::Status()> enqueue,
                                            double rough_us) {
  const int repeats = RepeatsFor(rough_us);
  absl::StatusOr<Gpu::Recording> recording = gpu.Record([&] {
    for (int i = 0; i < repeats; ++i) RETURN_IF_ERROR(enqueue());
    return absl::OkStatus();
  });
  if (!recording.ok())
    return absl::AbortedError(
        absl::StrCat("it cannot be recorded: ", recording.status().message()));
  Stopwatch stopwatch(gpu, *std::move(recording), repeats);
  ASSIGN_OR_RETURN(const double us, stopwatch.Measure());
  if (RepeatsFor(us) > 4 * repeats) return Create(gpu, enqueue, us);
  return stopwatch;
}

absl::StatusOr<double> Stopwatch::Measure() const {
  RETURN_IF_ERROR(recording_());
  ASSIGN_OR_RETURN(const double us, gpu_->Time(recording_));
  return us / repeats_;
}

}  // namespace grapnel::cuda
