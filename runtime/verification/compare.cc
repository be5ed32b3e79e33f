#include "runtime/verification/compare.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

namespace grapnel {
namespace {

// Sorts a tensor's magnitudes by their power of two, and parts them into groups wherever seven
// powers in a row are missing. Logits up to 10 and masks of -1e4 are then two groups, each with a
// scale of its own. Within a group the scale is a quantile, which a few outliers do not move.
class GroupScales {
 public:
  template <typename Stored>
  GroupScales(std::span<const Stored> values, Grain grain) {
    for (const Stored stored : values) {
      const double magnitude = std::abs(static_cast<double>(stored));
      if (magnitude == 0 || !std::isfinite(magnitude)) continue;
      Bin& bin = bins_[PowerOf(magnitude)];
      ++bin.count, bin.largest = std::max(bin.largest, magnitude);
    }
    constexpr size_t kGap = 7;
    size_t first = 0, last = 0;
    for (size_t power = 0; power < bins_.size(); ++power) {
      if (bins_[power].count == 0) continue;
      if (power > last + kGap) SetScale(std::exchange(first, power), last, grain);
      last = power;
    }
    SetScale(first, last, grain);
    // A function such as 1 + erf(x) leaves the rounding of 1 on its smallest results. And a tensor
    // that should be all zeros is not judged by its own rounding noise.
    constexpr double kLeast = 1e-6;
    const double largest = bins_[last].largest;
    floor_ = std::max(kLeast, grain == Grain::kCoarse ? std::min(largest, 1.0)
                                                      : std::min(largest / 16, 1.0 / 64));
  }

  double Of(double magnitude) const { return bins_[PowerOf(magnitude)].scale; }
  double floor() const { return floor_; }

 private:
  struct Bin {
    int64_t count = 0;
    double largest = 0, scale = 0;
  };

  // The exponent's bits.
  static size_t PowerOf(double magnitude) { return std::bit_cast<uint64_t>(magnitude) >> 52; }

  static int64_t CountIn(std::span<const Bin> bins) {
    int64_t count = 0;
    for (const Bin& bin : bins) count += bin.count;
    return count;
  }

  static double Quantile(std::span<const Bin> group, double share) {
    double left = share * static_cast<double>(CountIn(group));
    for (const Bin& bin : group) {
      left -= static_cast<double>(bin.count);
      if (left <= 0) return bin.largest;
    }
    return 0;
  }

  void SetScale(size_t first, size_t last, Grain grain) {
    // Among a million normal values, the largest is about seven times the median.
    constexpr double kMostOverMedian = 16;
    const std::span<Bin> group(bins_.data() + first, last + 1 - first);
    const double scale = grain == Grain::kFine ? Quantile(group, 0.25)
                                               : std::min(group.back().largest,
                                                          kMostOverMedian * Quantile(group, 0.5));
    // Sentinels are all of about one size. Far below a group of many sizes, a few elements and the
    // zeros are its own sums that happened to cancel.
    constexpr int64_t kLeastPowers = 5, kMostShare = 16;
    const std::span<Bin> lower(bins_.data(), first);
    const bool takes_lower = grain == Grain::kCoarse && group.size() >= kLeastPowers &&
                             kMostShare * CountIn(lower) < CountIn(group);
    for (Bin& bin : takes_lower ? std::span(bins_.data(), last + 1) : group) bin.scale = scale;
  }

  std::vector<Bin> bins_ = std::vector<Bin>(1 << 11);
  double floor_ = 0;
};

// The largest magnitude at each position of each axis. A detector's scores lie in a column beside
// its boxes, and no gap need part the two.
class SliceScales {
 public:
  template <typename Stored>
  SliceScales(std::span<const Stored> values, const Ints& dims) {
    constexpr int64_t kLeastElements = 4;  // Fewer are often all small by chance.
    int64_t stride = std::ssize(values);
    for (const int64_t size : dims) {
      stride /= size;
      if (size == 1 || std::ssize(values) / size < kLeastElements) continue;
      Axis& axis = axes_.emplace_back(stride, std::vector<double>(size));
      for (auto value = values.begin(); value != values.end();) {
        for (double& largest : axis.largest) {
          for (const auto end = value + stride; value != end; ++value)
            largest = std::max(largest, std::abs(static_cast<double>(*value)));
        }
      }
    }
  }

  double Of(int64_t index) const {
    double least = INFINITY;
    for (const Axis& axis : axes_)
      least = std::min(least, axis.largest[index / axis.stride % axis.largest.size()]);
    return least;
  }

 private:
  struct Axis {
    int64_t stride;
    std::vector<double> largest;
  };
  std::vector<Axis> axes_;
};

template <typename Stored>
Comparison CompareReals(std::span<const Stored> actual, std::span<const Stored> expected,
                        const Ints& dims, Grain grain, const std::vector<float>& leeway) {
  Comparison comparison;
  bool differs = false;
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto got = static_cast<double>(actual[i]), wanted = static_cast<double>(expected[i]);
    comparison.finite += std::isfinite(wanted);
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
    differs = true;
    if (std::isfinite(got) && std::isfinite(wanted)) continue;
    comparison.error = INFINITY;
    comparison.overflows |= std::isfinite(wanted);
  }
  if (!differs || std::isinf(comparison.error)) return comparison;

  const GroupScales groups(expected, grain);
  const SliceScales slices(expected, grain == Grain::kFine ? dims : Ints());
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto wanted = static_cast<double>(expected[i]);
    const double difference = std::abs(static_cast<double>(actual[i]) - wanted),
                 own = std::max(std::abs(wanted), groups.floor());
    // This also passes over the NaN that two infinities give.
    if (!(difference > comparison.error * own) || (!leeway.empty() && difference <= leeway[i]))
      continue;
    const double others = std::min(groups.Of(std::abs(wanted)), slices.Of(i));
    comparison.error = std::max(comparison.error, difference / std::max(own, others));
  }
  return comparison;
}

}  // namespace

Comparison Compare(const Tensor& actual, const Tensor& expected, Grain grain,
                   const std::vector<float>& leeway) {
  const int64_t count = expected.elements();
  if (actual.type() != expected.type()) return {INFINITY, count};
  if (!IsFloat(expected.dtype()))
    return {actual.bytes().view == expected.bytes().view ? 0 : INFINITY, count};
  return VisitStorage(expected.dtype(), [&]<typename Stored>(Stored) {
    const auto elements = [&](const Tensor& tensor) {
      return std::span(tensor.data<Stored>(), count);
    };
    return CompareReals(elements(actual), elements(expected), expected.dims(), grain, leeway);
  });
}

}  // namespace grapnel
