#ifndef GRAPNEL_KERNELS_CUDA_TUNING_AUTOTUNE_CACHE_H_
#define GRAPNEL_KERNELS_CUDA_TUNING_AUTOTUNE_CACHE_H_

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/status.h"

namespace grapnel::cuda {

// The tuner's choices, in a file that processes share. Trouble with the file costs only time, so it
// is reported in `notes` and is never an error.
class AutotuneCache {
 public:
  using Key = std::tuple<std::string, std::string, std::string>;  // Card, libraries and problem.
  struct Choice {
    std::string route, engine;
    double time_us = 0;
    std::string plan;
    std::vector<std::string> rejections;
  };

  // With an empty path, nothing is stored.
  AutotuneCache(std::string path, std::vector<std::string>& notes);

  const Choice* Find(const Key& key) const;
  void Add(const Key& key, const Choice& choice);
  // Merges what was added with what the file holds by now.
  void Save();

 private:
  absl::Status Merge();

  std::string path_;
  std::vector<std::string>& notes_;
  std::map<Key, Choice> known_, added_;
  bool is_damaged_ = false;
};

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_TUNING_AUTOTUNE_CACHE_H_
