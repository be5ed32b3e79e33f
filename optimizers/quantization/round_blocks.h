#ifndef GRAPNEL_OPTIMIZERS_QUANTIZATION_ROUND_BLOCKS_H_
#define GRAPNEL_OPTIMIZERS_QUANTIZATION_ROUND_BLOCKS_H_

#include <optional>
#include <vector>

#include "graph/editing/builder.h"

namespace grapnel {

// The sum of x' x over the rows that a matmul was fed. A deep input would take too much memory, so
// it is cut into equal parts, and only the products within a part are kept.
class SecondMoments {
 public:
  struct Probe {
    Value *sums, *sizes;
  };
  // Adds the nodes that compute one run's sum, for an f32 `x` of so many columns. Empty if no parts
  // of whole blocks make up that depth.
  static std::optional<Probe> AddProbe(Builder& build, Value* x, int64_t depth, int64_t block);
  // What a run gave for the probe.
  void Add(const Tensor& sums, const Tensor& sizes);

  int64_t rows() const { return rows_; }
  int64_t part_size() const { return part_size_; }
  const float* OfPart(int64_t part) const { return &sums_[part * part_size_ * part_size_]; }

 private:
  int64_t rows_ = 0, part_size_ = 0;
  std::vector<float> sums_;
};

struct RoundedWeights {
  Tensor integers, scales;
};

// Rounds an f32 matrix to kI4 or kI8. With `inputs`, later weights make up for the rounding of
// earlier ones.
absl::StatusOr<RoundedWeights> RoundInBlocks(const Tensor& weights, int depth_axis, DType dtype,
                                             int64_t block, const SecondMoments* inputs);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_QUANTIZATION_ROUND_BLOCKS_H_
