#ifndef GRAPNEL_KERNELS_CUDA_DEVICE_COLUMNS_H_
#define GRAPNEL_KERNELS_CUDA_DEVICE_COLUMNS_H_

#include "kernels/cuda/device/reductions.h"
#include "kernels/cuda/device/teams.h"

// Reductions down the columns of a matrix, as of the channels of an image. A thread takes kWide
// neighbouring columns and one part of the rows, as in reductions.h. A warp for each column then
// combines the parts.

namespace grapnel::cuda {

GRAPNEL_DEVICE int RowsOfPart(int rows, int parts, int part) {
  return (rows - 1 - part) / parts + 1;
}

// [outer, rows, groups * kWide] -> [outer, parts, groups * kWide]
struct WideReduce {
  enum { kY, kX };
  ReduceKind kind;
  int rows, parts, groups;
  float scale = 1;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const Combine combine{kind};
    const int part = i / groups % parts, first = i / groups / parts * rows * groups + i % groups;
    auto totals = Splat<kWide>(combine.identity());
    for (int step = 0; step < RowsOfPart(rows, parts, part); ++step) {
      const auto x = a[kX].Load<kWide>(first + (part + step * parts) * groups);
      for (int k = 0; k < kWide; ++k) totals.at[k] = combine(totals.at[k], x.at[k]);
    }
    for (float& total : totals.at) total *= scale;
    a[kY].Store(i, totals);
  }
};

// [rows, channels] -> [parts, 2, channels]. With dy, it is what Moments computes. Without, it is
// each part's mean and its sum of squared deviations, in one pass: they are summed around the
// part's first row, which is near enough to the mean of a few dozen rows that little cancels.
struct WideMoments {
  enum { kSums, kX, kMean, kDy, kMask };
  int rows, parts, groups;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const int group = i % groups, part = i / groups, count = RowsOfPart(rows, parts, part);
    const bool is_gradient = static_cast<bool>(a[kDy]);
    const auto center = is_gradient ? a[kMean].Load<kWide>(group) : a[kX].Load<kWide>(i);
    Lanes<float, kWide> sums{}, products{};
    for (int step = 0; step < count; ++step) {
      const int at = i + step * parts * groups;
      const auto x = a[kX].Load<kWide>(at), dy = Masked<kWide>(a[kDy], a[kMask], at);
      for (int k = 0; k < kWide; ++k) {
        const float deviation = x.at[k] - center.at[k], g = is_gradient ? dy.at[k] : deviation;
        sums.at[k] += g;
        products.at[k] += g * deviation;
      }
    }
    if (!is_gradient) {
      for (int k = 0; k < kWide; ++k) {
        const float shift = sums.at[k] / static_cast<float>(count);
        products.at[k] = Larger(products.at[k] - shift * sums.at[k], 0);
        sums.at[k] = center.at[k] + shift;
      }
    }
    a[kSums].Store(2 * part * groups + group, sums);
    a[kSums].Store((2 * part + 1) * groups + group, products);
  }
};

// Merges the parts' means and squared deviations by Chan's formula, and goes on as NormFactors.
struct MergedNormFactors {
  static constexpr int kParts = NormFactors::kMoments + 1, kTeamSize = kWarp;
  NormFactors factors;
  int parts;

  GRAPNEL_DEVICE void operator()(int c, const Arguments& a) const {
    const int rows = factors.rows, channels = factors.channels;
    const auto count = [&](int part) { return static_cast<float>(RowsOfPart(rows, parts, part)); };
    const auto mean_of = [&](int part) { return a[kParts][2 * part * channels + c]; };
    const float mean =
        Team<kWarp>::Reduce(parts, {}, [&](int part) { return count(part) * mean_of(part); }) /
        static_cast<float>(rows);
    const float squares = Team<kWarp>::Reduce(parts, {}, [&](int part) {
      const float gap = mean_of(part) - mean;
      return a[kParts][(2 * part + 1) * channels + c] + count(part) * gap * gap;
    });
    Team<kWarp>::ForEach(1, [&](int) {
      a[NormFactors::kMean].Set(c, mean);
      a[NormFactors::kMoments].Set(channels + c, squares);
      factors(c, a);
    });
  }
};

// Adds up the parts, and goes on as NormGradientFactors.
struct MergedNormGradientFactors {
  static constexpr int kParts = NormGradientFactors::kMoments + 1, kTeamSize = kWarp;
  NormGradientFactors factors;
  int parts;

  GRAPNEL_DEVICE void operator()(int c, const Arguments& a) const {
    const int channels = factors.channels;
    const auto total = [&](int column) {
      return Team<kWarp>::Reduce(parts, {},
                                 [&](int part) { return a[kParts][2 * part * channels + column]; });
    };
    const float sum = total(c), product = total(channels + c);
    Team<kWarp>::ForEach(1, [&](int) {
      a[NormGradientFactors::kMoments].Set(c, sum);
      a[NormGradientFactors::kMoments].Set(channels + c, product);
      factors(c, a);
    });
  }
};

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_DEVICE_COLUMNS_H_
