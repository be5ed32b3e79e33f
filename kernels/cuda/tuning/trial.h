#ifndef GRAPNEL_KERNELS_CUDA_TUNING_TRIAL_H_
#define GRAPNEL_KERNELS_CUDA_TUNING_TRIAL_H_

#include <vector>

#include "kernels/cuda/task.h"

namespace grapnel::cuda {

// Runs recipes for one task on random operands, each buffer between guard zones.
class Trial {
 public:
  static absl::StatusOr<Trial> Create(Gpu& gpu, const Task& task);

  // The task that recipes must be written for.
  const Task& task() const { return task_; }

  // The first recipe gives the expected results. A later one is Aborted if it disagrees, writes
  // where it should not, or fails to start. Any other failure but ResourceExhausted has spoiled the
  // card's context.
  absl::Status Check(const Recipe& recipe);
  // Checks it too. A recipe that is clearly slower than `best_us` is timed only roughly.
  absl::StatusOr<double> Measure(const Recipe& recipe, double best_us);

 private:
  struct Buffer {
    Memory memory;
    Element element;
    int64_t count;
    Noise noise;
    Ref ref() const;
  };

  // A recipe's memory, and the time of its first run.
  struct Run {
    std::vector<Buffer> written;
    Addresses at;
    double first_us = 0;
  };

  absl::StatusOr<Run> RunAndCheck(const Recipe& recipe);

  Trial(Gpu& gpu, Task task) : gpu_(&gpu), task_(std::move(task)) {}
  absl::StatusOr<Buffer> Allocate(int64_t count, Element element, const Noise& noise);
  // Fills the guard zones and, with `whole`, what lies between. With a flag, checks them instead.
  absl::Status Paint(const Buffer& buffer, bool whole, Ref flag = {});
  absl::StatusOr<bool> WroteOutside(const std::vector<Buffer>& written);
  absl::Status Compare(const Buffer& actual, const Buffer& expected);

  Gpu* gpu_;
  Task task_;
  std::vector<Buffer> operands_, expected_;
};

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_TUNING_TRIAL_H_
