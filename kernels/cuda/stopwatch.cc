#include "kernels/cuda/stopwatch.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"

namespace grapnel::cuda {

absl::StatusOr<Stopwatch> Stopwatch::Create(Gpu& gpu, absl::FunctionRef<absl::Status()> enqueue,
                                            double rough_us) {
  // A start of 5 microseconds is then 0.5% of the whole, or 0.05 microseconds a run.
  constexpr double kLeastTotalUs = 1000, kMostRepeats = 100;
  const int repeats =
      static_cast<int>(std::clamp(std::ceil(kLeastTotalUs / rough_us), 1.0, kMostRepeats));
  absl::StatusOr<Gpu::Recording> recording = gpu.Record([&] {
    for (int i = 0; i < repeats; ++i) RETURN_IF_ERROR(enqueue());
    return absl::OkStatus();
  });
  if (!recording.ok())
    return absl::AbortedError(
        absl::StrCat("it cannot be recorded: ", recording.status().message()));
  // The first start also uploads the graph.
  RETURN_IF_ERROR((*recording)());
  return Stopwatch(gpu, *std::move(recording), repeats);
}

absl::StatusOr<double> Stopwatch::Measure() const {
  ASSIGN_OR_RETURN(const double us, gpu_->Time(recording_));
  return us / repeats_;
}

}  // namespace grapnel::cuda
