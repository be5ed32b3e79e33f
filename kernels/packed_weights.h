#ifndef GRAPNEL_KERNELS_PACKED_WEIGHTS_H_
#define GRAPNEL_KERNELS_PACKED_WEIGHTS_H_

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "graph/types/tensor.h"

namespace grapnel {

// Lets kernels that pack the same constants in the same way share one copy, as a model's kernels at
// different sizes do. A copy goes with its last kernel. Any number of threads may use this.
class PackedWeights {
 public:
  // `form` tells apart all ways of packing these sources. `pack` fills new memory, if need be.
  absl::StatusOr<std::shared_ptr<std::byte>> Get(std::vector<Tensor> sources, std::string form,
                                                 int64_t bytes,
                                                 absl::FunctionRef<void(std::byte*)> pack);
  // The same for memory that `make` allocates and fills, as on a card. It may call this in turn.
  absl::StatusOr<std::shared_ptr<std::byte>> Get(
      std::vector<Tensor> sources, std::string form,
      absl::FunctionRef<absl::StatusOr<std::shared_ptr<std::byte>>()> make);

 private:
  // It holds its sources, so that no other tensor can take their addresses while it is listed.
  struct Copy {
    std::vector<Tensor> sources;
    std::shared_ptr<std::byte> memory;
  };
  using Key = std::pair<std::vector<std::pair<const void*, size_t>>, std::string>;

  std::recursive_mutex mutex_;
  std::map<Key, std::weak_ptr<Copy>> copies_;
  size_t sweep_at_ = 0;
};

}  // namespace grapnel

#endif  // GRAPNEL_KERNELS_PACKED_WEIGHTS_H_
