#ifndef GRAPNEL_KERNELS_CUDA_TUNING_TUNER_H_
#define GRAPNEL_KERNELS_CUDA_TUNING_TUNER_H_

#include <map>
#include <string>
#include <vector>

#include "kernels/cuda/routes.h"
#include "kernels/cuda/tuning/autotune_cache.h"

namespace grapnel::cuda {

// Picks how each op with routes runs: from the cache, or else by trying every engine of every route
// beside our own kernel. Any other op gets our fast kernels, once they have agreed with the plain
// ones.
class Tuner {
 public:
  Tuner(Gpu& gpu, AutotuneCache& cache) : gpu_(gpu), cache_(cache) {}

  absl::Status Write(const Task& task, Recipe& recipe);

 private:
  struct Pick {
    std::optional<std::pair<Route, Engine>> library;  // Empty for our own kernel.
    std::string trouble;                              // See Recipe::trouble.
  };

  absl::Status WriteTuned(const Task& task, Recipe& recipe);
  absl::Status WriteSteps(const Task& task, Recipe& recipe);
  absl::Status WriteChecked(const Task& task, Recipe& recipe);
  // Why the fast kernels fail on the task. Empty if they do not.
  absl::StatusOr<std::string> CheckFastKernels(const Task& task);

  std::optional<Pick> Recall(const AutotuneCache::Key& key, const std::vector<Route>& routes);
  absl::StatusOr<Pick> Tune(const AutotuneCache::Key& key, const Task& task,
                            const std::vector<Route>& routes);

  Gpu& gpu_;
  AutotuneCache& cache_;
  std::map<AutotuneCache::Key, Pick> picks_;   // An engine is slow to build, and layers repeat.
  std::map<std::string, std::string> checks_;  // By problem. They are quick, and are not stored.
};

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_TUNING_TUNER_H_
