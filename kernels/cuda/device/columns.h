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
  static constexpr UsualTypes kUsualTypes{.streams = ArgumentSet({kX})};
  ReduceKind kind;
  int rows, parts, groups;
  float scale = 1;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const Combine combine{kind};
    const int part = i / groups % parts, first = i / groups / parts * rows * groups + i % groups;
    auto totals = Splat<kWide>(combine.identity());
    const int count = RowsOfPart(rows, parts, part);
    GRAPNEL_OVERLAP_LOADS for (int step = 0; step < count; ++step) {
      const auto x = a[kX].Load<kWide>(first + (part + step * parts) * groups);
      for (int k = 0; k < kWide; ++k) totals.at[k] = combine(totals.at[k], x.at[k]);
    }
    for (float& total : totals.at) total *= scale;
    a[kY].Store(i, totals);
  }
};

// [rows, channels] -> [parts, 2, channels]. For a gradient, it is what Moments computes. Otherwise
// it is each part's mean and its sum of squared deviations, in one pass.
//
// A block takes one part of the rows and `width` groups of columns. It deals its rows out again
// among strands of `width` threads, and merges their results itself, so that the parts stay few
// while the threads fill the card. A thread sums around its first row, which is near enough to the
// mean of its few dozen rows that little cancels.
template <bool kOfGradient>
struct WideMoments {
  enum { kSums, kX, kMean, kDy, kMask };
  static constexpr int kTeamSize = 256;
  static constexpr UsualTypes kUsualTypes =
      kOfGradient ? UsualTypes{ArgumentSet({kX, kDy}), ArgumentSet({kMask}), ArgumentSet({kMean})}
                  : UsualTypes{.streams = ArgumentSet({kX})};
  using Values = Lanes<float, kWide>;
  int rows, parts, groups, width;

  GRAPNEL_DEVICE int tiles() const { return (groups + width - 1) / width; }

  GRAPNEL_DEVICE void operator()(int block, const Arguments& a) const {
    const int part = block / tiles(), first_group = block % tiles() * width;
    const int part_rows = RowsOfPart(rows, parts, part);
    const int strands = kTeamSize / width < part_rows ? kTeamSize / width : part_rows;
    GRAPNEL_TEAM_SHARED Values sums[kTeamSize], products[kTeamSize];
    Team<kTeamSize>::ForEach(strands * width, [&](int member) {
      const int strand = member / width, group = first_group + member % width;
      if (group >= groups) return;
      SumStrand(part + strand * parts, strands * parts, RowsOfPart(part_rows, strands, strand),
                group, a, sums[member], products[member]);
    });
    Team<kTeamSize>::Sync();
    Team<kTeamSize>::ForEach(width * kWide, [&](int column) {
      const int channel = first_group * kWide + column;
      if (channel >= groups * kWide) return;
      // By Chan's formula, a strand's squares grow by its rows times its gap from the mean,
      // squared.
      const int fewest = part_rows / strands, longer = part_rows % strands;
      const auto weight = [&](int strand) {
        return kOfGradient ? 1.0F : static_cast<float>(fewest + (strand < longer));
      };
      const auto of = [&](const Values* all, int strand) {
        return all[strand * width + column / kWide].at[column % kWide];
      };
      const float origin = kOfGradient ? 0 : of(sums, 0);
      float sum = 0, product = 0;
      for (int s = 0; s < strands; ++s) sum += weight(s) * (of(sums, s) - origin);
      if (!kOfGradient) sum = origin + sum / static_cast<float>(part_rows);
      for (int s = 0; s < strands; ++s) {
        const float gap = kOfGradient ? 0 : of(sums, s) - sum;
        product += of(products, s) + weight(s) * gap * gap;
      }
      a[kSums].Set(2 * part * groups * kWide + channel, sum);
      a[kSums].Set((2 * part + 1) * groups * kWide + channel, product);
    });
  }

  GRAPNEL_DEVICE void SumStrand(int first_row, int row_step, int count, int group,
                                const Arguments& a, Values& strand_sums,
                                Values& strand_products) const {
    const Values center = kOfGradient ? a[kMean].template Load<kWide>(group)
                                      : a[kX].template Load<kWide>(first_row * groups + group);
    Values sums{}, products{};
    GRAPNEL_OVERLAP_LOADS for (int step = 0; step < count; ++step) {
      const int at = (first_row + step * row_step) * groups + group;
      const Values x = a[kX].template Load<kWide>(at),
                   dy = kOfGradient ? Masked<kWide>(a[kDy], a[kMask], at) : x;
      for (int k = 0; k < kWide; ++k) {
        const float deviation = x.at[k] - center.at[k], g = kOfGradient ? dy.at[k] : deviation;
        sums.at[k] += g;
        products.at[k] += g * deviation;
      }
    }
    for (int k = 0; k < kWide && !kOfGradient; ++k) {
      const float shift = sums.at[k] / static_cast<float>(count);
      products.at[k] = Larger(products.at[k] - shift * sums.at[k], 0);
      sums.at[k] = center.at[k] + shift;
    }
    strand_sums = sums, strand_products = products;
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
    const auto mean_of = [&](int part) { return a[kParts].As<float>(2 * part * channels + c); };
    // Around the first part's mean, so that a channel that is flat gets exactly its own value.
    const float origin = mean_of(0);
    const auto weighted = [&](int part) { return count(part) * (mean_of(part) - origin); };
    const float mean = origin + Team<kWarp>::Reduce(parts, {}, weighted) / static_cast<float>(rows);
    const float squares = Team<kWarp>::Reduce(parts, {}, [&](int part) {
      const float gap = mean_of(part) - mean;
      return a[kParts].As<float>((2 * part + 1) * channels + c) + count(part) * gap * gap;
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
      return Team<kWarp>::Reduce(
          parts, {}, [&](int part) { return a[kParts].As<float>(2 * part * channels + column); });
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
