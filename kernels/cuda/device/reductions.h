#ifndef GRAPNEL_KERNELS_CUDA_DEVICE_REDUCTIONS_H_
#define GRAPNEL_KERNELS_CUDA_DEVICE_REDUCTIONS_H_

#include "kernels/cuda/device/elementwise.h"

// A long reduction is several launches, each of which leaves `parts` partial results. Part p takes
// rows p, p + parts and so on, so that neighbouring threads read neighbouring memory.

namespace grapnel::cuda {

// [outer, rows, inner] -> [outer, parts, inner]
struct Reduce {
  enum { kY, kX };
  ReduceKind kind;
  int rows, parts, inner;
  float scale = 1;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const int part = i / inner % parts, first = i / inner / parts * rows * inner + i % inner;
    float total = a[kX][first + part * inner];
    for (int step = 1; step <= (rows - 1 - part) / parts; ++step) {
      const float x = a[kX][first + (part + step * parts) * inner];
      if (kind == ReduceKind::kSum || kind == ReduceKind::kMean) total += x;
      if (kind == ReduceKind::kProd) total *= x;
      if (kind == ReduceKind::kMax || kind == ReduceKind::kAny) total = Larger(x, total);
      if (kind == ReduceKind::kMin || kind == ReduceKind::kAll) total = Smaller(x, total);
    }
    a[kY].Set(i, total * scale);
  }
};

template <int kLanes>
GRAPNEL_DEVICE Lanes<float, kLanes> Masked(const Ref& dy, const Ref& mask, int i) {
  auto masked = dy.Load<kLanes>(i);
  const auto y = mask.Load<kLanes>(i, 1);
  for (int k = 0; k < kLanes; ++k) masked.at[k] = y.at[k] > 0 ? masked.at[k] : 0;
  return masked;
}

// [rows, channels] -> [parts, 2, channels]: the sums of g and of g * (x - mean), where g is the
// masked dy, or x - mean if there is no dy.
struct Moments {
  enum { kSums, kX, kMean, kDy, kMask };
  int rows, parts, channels;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const int channel = i % channels, part = i / channels;
    const float mean = a[kMean][channel];
    float sum = 0, product = 0;
    for (int step = 0; step <= (rows - 1 - part) / parts; ++step) {
      const int at = (part + step * parts) * channels + channel;
      const float deviation = a[kX][at] - mean;
      const float g = a[kDy] ? Masked<1>(a[kDy], a[kMask], at).at[0] : deviation;
      sum += g;
      product += g * deviation;
    }
    a[kSums].Set(2 * part * channels + channel, sum);
    a[kSums].Set((2 * part + 1) * channels + channel, product);
  }
};

// Batch norm's statistics, and what multiplies x - mean. A thread takes a channel.
struct NormFactors {
  enum {
    kFactor,
    kNewMean,
    kNewVariance,
    kSavedMean,
    kSavedVariance,
    kScale,
    kOldMean,
    kOldVariance,
    kMean,
    kMoments
  };
  int rows, channels;
  float epsilon, average_factor;

  GRAPNEL_DEVICE void operator()(int c, const Arguments& a) const {
    const bool training = static_cast<bool>(a[kMoments]);
    const float mean = a[training ? kMean : kOldMean][c];
    const float variance = training ? a[kMoments][channels + c] / rows : a[kOldVariance][c];
    const float unbiased = training && rows > 1 ? variance * rows / (rows - 1) : variance;
    const bool blends = training && average_factor != 1;
    const float kept = 1 - average_factor;
    a[kFactor].Set(c, a[kScale][c] / sqrtf(variance + epsilon));
    a[kNewMean].Set(c, blends ? kept * a[kOldMean][c] + average_factor * mean : mean);
    a[kNewVariance].Set(c,
                        blends ? kept * a[kOldVariance][c] + average_factor * unbiased : unbiased);
    a[kSavedMean].Set(c, mean);
    a[kSavedVariance].Set(c, variance);
  }
};

// The gradients of batch norm's scale and offset, and three rows of factors for NormGradient.
struct NormGradientFactors {
  enum { kFactors, kDscale, kDoffset, kScale, kVariance, kMoments };
  int rows, channels;
  float epsilon;

  GRAPNEL_DEVICE void operator()(int c, const Arguments& a) const {
    const float inverse_deviation = 1 / sqrtf(a[kVariance][c] + epsilon);
    const float slope = a[kScale][c] * inverse_deviation, doffset = a[kMoments][c];
    const float dscale = a[kMoments][channels + c] * inverse_deviation;
    a[kDscale].Set(c, dscale);
    a[kDoffset].Set(c, doffset);
    a[kFactors].Set(c, slope);
    a[kFactors].Set(channels + c, -slope * dscale * inverse_deviation / rows);
    a[kFactors].Set(2 * channels + c, -slope * doffset / rows);
  }
};

template <int kLanes>
struct NormGradient {
  enum { kDx, kMasked, kX, kMean, kDy, kMask, kFactors };
  static constexpr UsualTypes kUsualTypes =
      kLanes == kWide
          ? UsualTypes{ArgumentSet({kX, kDy}), ArgumentSet({kMask}), ArgumentSet({kMean, kFactors})}
          : UsualTypes();
  int groups;  // Of channels.
  bool training;
  Sweep sweep;

  GRAPNEL_DEVICE void operator()(int thread, const Arguments& a) const {
    const int group = thread % groups;
    const auto factors = [&](int row) {
      return a[kFactors].template Load<kLanes>(row * groups + group);
    };
    const auto gain = factors(0), slope = factors(1), offset = factors(2),
               mean = a[kMean].template Load<kLanes>(group);
    sweep.ForEach(thread, [&](int i) {
      const auto x = a[kX].template Load<kLanes>(i), dy = Masked<kLanes>(a[kDy], a[kMask], i);
      auto dx = dy;
      for (int k = 0; k < kLanes; ++k) {
        const float through_statistics = (x.at[k] - mean.at[k]) * slope.at[k] + offset.at[k];
        dx.at[k] = gain.at[k] * dy.at[k] + (training ? through_statistics : 0);
      }
      a[kDx].Store(i, dx);
      if (a[kMasked]) a[kMasked].Store(i, dy);
    });
  }
};

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_DEVICE_REDUCTIONS_H_
