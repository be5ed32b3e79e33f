#ifndef GRAPNEL_OPTIMIZERS_QUANTIZATION_RANGES_H_
#define GRAPNEL_OPTIMIZERS_QUANTIZATION_RANGES_H_

#include <vector>

#include "graph/types/tensor.h"

namespace grapnel {

// The 256 reals that a tensor's unsigned bytes stand for.
struct ByteRange {
  float scale = 1;
  int zero = 0;
};

// What one f32 tensor holds over many samples. Each is shown twice: to Bound(), and then to
// Count().
class TensorStatistics {
 public:
  explicit TensorStatistics(int channel_axis) : channel_axis_(channel_axis) {}

  void Bound(const Tensor& sample);
  void Count(const Tensor& sample);

  bool is_finite() const { return is_finite_; }
  // Whether all that it was shown is zero, or empty. That says nothing of its range.
  bool is_blank() const { return greatest_ == least_; }
  // The range whose rounding and clipping have the least squared error together.
  ByteRange BestRange() const;
  std::vector<double> ChannelMeans() const;

 private:
  static constexpr int kBins = 2048;

  int channel_axis_;
  bool is_finite_ = true;
  float least_ = 0, greatest_ = 0;
  std::vector<double> channel_sums_;
  double count_in_channel_ = 0;
  Ints histogram_ = Ints(kBins);
};

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_QUANTIZATION_RANGES_H_
