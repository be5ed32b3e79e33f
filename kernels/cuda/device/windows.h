#ifndef GRAPNEL_KERNELS_CUDA_DEVICE_WINDOWS_H_
#define GRAPNEL_KERNELS_CUDA_DEVICE_WINDOWS_H_

#include <cfloat>

#include "kernels/cuda/device/functions.h"
#include "kernels/cuda/device/sliding.h"

// Pooling, morphology and patches. Gradients gather instead of scattering, so they need no atomics
// and repeat exactly.

namespace grapnel::cuda {

// A thread takes kLanes channels of an output pixel.
template <int kLanes>
struct Pool {
  enum { kY, kX };
  static constexpr UsualTypes kUsualTypes{.streams = kLanes == kWide ? ArgumentSet({kX}) : 0};
  Sliding window;
  bool average;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const int groups = window.in_channels / kLanes;
    Lanes<float, kLanes> y{};
    for (float& lane : y.at) lane = average ? 0 : -INFINITY;
    int count = 0;
    window.ForEachTap(i / groups, [&](int, int pixel) {
      const auto x = a[kX].template Load<kLanes>(pixel * groups + i % groups);
      for (int k = 0; k < kLanes; ++k)
        y.at[k] = average ? y.at[k] + x.at[k] : Larger(x.at[k], y.at[k]);
      ++count;
    });
    for (int k = 0; k < kLanes && average && count > 0; ++k) y.at[k] /= count;
    a[kY].Store(i, y);
  }
};

struct AveragePoolGrad {
  enum { kDx, kDy };
  Sliding window;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const int channels = window.in_channels;
    float sum = 0;
    window.ForEachReader(i / channels, [&](int tap, int output) {
      if (tap < 0) return;
      int count = 0;
      window.ForEachTap(output, [&](int, int) { ++count; });
      sum += a[kDy][output * channels + i % channels] / count;
    });
    a[kDx].Set(i, sum);
  }
};

// Finds the first tap with the largest x + w above `floor`, and writes one thing about it.
enum class Winner { kValue, kTap, kPixel };
template <int kLanes>
struct Largest {
  enum { kResult, kX, kW };
  static constexpr UsualTypes kUsualTypes =
      kLanes == kWide ? UsualTypes{ArgumentSet({kX}), ArgumentSet({kW})} : UsualTypes();
  Sliding window;
  float floor;
  Winner wanted;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const int groups = window.in_channels / kLanes, group = i % groups;
    auto largest = Splat<kLanes>(floor);
    // Where nothing wins, morphology blames its origin, and a pool its first tap inside the image.
    const bool wants_tap = wanted == Winner::kTap;
    const int origin = a[kW] ? window.ClampedOrigin(i / groups) : -1;
    Lanes<int, kLanes> best;
    for (int& lane : best.at) lane = wants_tap ? 0 : origin;
    window.ForEachTap(i / groups, [&](int tap, int pixel) {
      const auto x = a[kX].template Load<kLanes>(pixel * groups + group),
                 w = a[kW].template Load<kLanes>(tap * groups + group);
      for (int k = 0; k < kLanes; ++k) {
        const float sum = x.at[k] + w.at[k];
        if (best.at[k] < 0 || sum > largest.at[k]) best.at[k] = wants_tap ? tap : pixel;
        if (sum > largest.at[k]) largest.at[k] = sum;
      }
    });
    if (wanted == Winner::kValue) return a[kResult].Store(i, largest);
    a[kResult].template As<Lanes<int, kLanes>>(i) = best;
  }
};

template <int kLanes>
struct RouteToPixels {
  enum { kDx, kDy, kWinners };
  static constexpr UsualTypes kUsualTypes{.streams = kLanes == kWide ? ArgumentSet({kDy}) : 0};
  Sliding window;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const int groups = window.in_channels / kLanes, pixel = i / groups;
    Lanes<float, kLanes> sums{};
    window.ForEachReader(pixel, [&](int, int output) {
      const int at = output * groups + i % groups;
      const auto winners = a[kWinners].template As<Lanes<int, kLanes>>(at);
      const auto dy = a[kDy].template Load<kLanes>(at);
      for (int k = 0; k < kLanes; ++k) sums.at[k] += winners.at[k] == pixel ? dy.at[k] : 0;
    });
    a[kDx].Store(i, sums);
  }
};

// Writes [parts, taps, channels].
struct RouteToTaps {
  enum { kSums, kDy, kWinners };
  int pixels, parts, taps, channels;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const int tap = i / channels % taps, part = i / channels / taps;
    float sum = 0;
    for (int step = 0; step <= (pixels - 1 - part) / parts; ++step) {
      const int at = (part + step * parts) * channels + i % channels;
      if (a[kWinners].As<int32_t>(at) == tap) sum += a[kDy][at];
    }
    a[kSums].Set(i, sum);
  }
};

struct Patches {
  enum { kY, kX };
  Sliding window;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const int channels = window.in_channels, slot = i / channels;
    const int pixel = window.Under(slot / window.taps(), slot % window.taps());
    a[kY].Assign(i, pixel < 0 ? Ref() : a[kX], pixel * channels + i % channels);
  }
};

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_DEVICE_WINDOWS_H_
