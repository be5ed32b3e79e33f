#include "optimizers/quantization/ranges.h"

#include <algorithm>
#include <cmath>

namespace grapnel {

void TensorStatistics::Bound(const Tensor& sample) {
  const int64_t channels = sample.dims()[channel_axis_],
                inner = Product(sample.dims(), channel_axis_ + 1),
                outer = Product(sample.dims(), 0, channel_axis_);
  channel_sums_.resize(channels);
  const auto* x = sample.data<float>();
  for (int64_t i = 0; i < outer; ++i) {
    for (double& sum : channel_sums_) {
      for (const float* end = x + inner; x != end; ++x)
        least_ = std::min(least_, *x), greatest_ = std::max(greatest_, *x), sum += *x;
    }
  }
  count_in_channel_ += static_cast<double>(outer * inner);
  is_finite_ = std::isfinite(greatest_ - least_) &&
               std::ranges::all_of(channel_sums_, [](double sum) { return std::isfinite(sum); });
}

void TensorStatistics::Count(const Tensor& sample) {
  if (!is_finite_ || greatest_ == least_) return;
  const double bins_per_unit = kBins / (double{greatest_} - least_);
  const auto* x = sample.data<float>();
  // Zeros are always exact, and a Relu gives many.
  for (int64_t i = 0, count = sample.elements(); i < count; ++i)
    histogram_[static_cast<int>(std::clamp((x[i] - least_) * bins_per_unit, 0.0, kBins - 1.0))] +=
        x[i] != 0;
}

// A value inside the range errs by a twelfth of the squared step on average, and one outside by its
// distance. Each end is moved in turn to where the total is least.
ByteRange TensorStatistics::BestRange() const {
  constexpr int kSteps = 255, kCandidates = 64;
  constexpr double kSmallestWidth = 1e-20;
  const double width = double{greatest_} - least_;
  if (width < kSmallestWidth) return {};
  const auto error = [&](double low, double high) {
    const double step = (high - low) / kSteps;
    double total = 0;
    for (int bin = 0; bin < kBins; ++bin) {
      const double x = least_ + (bin + 0.5) * width / kBins, clipped = x - std::clamp(x, low, high);
      total += static_cast<double>(histogram_[bin]) * (clipped * clipped + step * step / 12);
    }
    return total;
  };
  double low = least_, high = greatest_, least_error = error(low, high);
  for (const bool moves_low : {false, true, false}) {
    for (int i = 1; i < kCandidates; ++i) {
      const double share = std::exp2(-4.0 * i / kCandidates);
      const double new_low = moves_low ? least_ * share : low,
                   new_high = moves_low ? high : greatest_ * share;
      if (const double now = error(new_low, new_high); now < least_error)
        low = new_low, high = new_high, least_error = now;
    }
  }
  const double scale = (high - low) / kSteps;
  return {static_cast<float>(scale), static_cast<int>(std::lround(-low / scale))};
}

std::vector<double> TensorStatistics::ChannelMeans() const {
  std::vector<double> means = channel_sums_;
  for (double& mean : means) mean /= std::max(count_in_channel_, 1.0);
  return means;
}

}  // namespace grapnel
