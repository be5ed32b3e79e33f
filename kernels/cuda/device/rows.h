#ifndef GRAPNEL_KERNELS_CUDA_DEVICE_ROWS_H_
#define GRAPNEL_KERNELS_CUDA_DEVICE_ROWS_H_

#include "kernels/cuda/device/teams.h"

// Kernels with a team for each row, which is `groups` groups of kLanes elements. A later pass finds
// the row in the first-level cache, so memory is read once.

namespace grapnel::cuda {

// [outer, groups * kLanes, inner] -> [outer, inner]. With several lanes, `inner` is 1.
template <int kSize, int kLanes>
struct RowReduce {
  enum { kY, kX };
  static constexpr int kTeamSize = kSize;
  static constexpr UsualTypes kUsualTypes{.streams = ArgumentSet({kX})};
  int groups, inner;
  ReduceKind kind;
  float scale;

  GRAPNEL_DEVICE void operator()(int row, const Arguments& a) const {
    const Combine combine{kind};
    const int first = row / inner * groups * inner + row % inner;
    const float total = Team<kSize>::Reduce(groups, combine, [&](int i) {
      return combine(a[kX].template Load<kLanes>(first + i * inner));
    });
    Team<kSize>::ForEach(1, [&](int) { a[kY].Set(row, total * scale); });
  }
};

template <int kSize, int kLanes>
struct RowSoftmax {
  enum { kY, kX };
  static constexpr int kTeamSize = kSize;
  static constexpr UsualTypes kUsualTypes{.streams = ArgumentSet({kX})};
  int groups;
  bool log;

  GRAPNEL_DEVICE void operator()(int row, const Arguments& a) const {
    const Combine sum{ReduceKind::kSum}, maximum{ReduceKind::kMax};
    const auto load = [&](int i) { return a[kX].template Load<kLanes>(row * groups + i); };
    const float largest =
        Team<kSize>::Reduce(groups, maximum, [&](int i) { return maximum(load(i)); });
    const float total = Team<kSize>::Reduce(groups, sum, [&](int i) {
      auto x = load(i);
      for (float& lane : x.at) lane = expf(lane - largest);
      return sum(x);
    });
    const float normalizer = log ? logf(total) : 1 / total;
    Team<kSize>::ForEach(groups, [&](int i) {
      auto x = load(i);
      for (float& lane : x.at)
        lane = log ? lane - largest - normalizer : expf(lane - largest) * normalizer;
      a[kY].Store(row * groups + i, x);
    });
  }
};

// LayerNorm, or RMSNorm if it does not center. The mean of a row that is all 1000.1 may be off by
// 1e-4, which a small epsilon would blow up. So the deviations from it are averaged again, and that
// remainder is taken off too.
template <int kSize, int kLanes>
struct RowNorm {
  enum { kY, kX, kEpsilon, kScale, kBias };
  static constexpr int kTeamSize = kSize;
  static constexpr UsualTypes kUsualTypes{.streams = ArgumentSet({kX}),
                                          .floats = ArgumentSet({kEpsilon, kScale, kBias})};
  int groups;
  bool centers;

  GRAPNEL_DEVICE void operator()(int row, const Arguments& a) const {
    const Combine sum{ReduceKind::kSum};
    const auto length = static_cast<float>(groups * kLanes);
    const float epsilon = a[kEpsilon][0];
    float mean = 0, remainder = 0;
    const auto deviations = [&](int i) {
      auto x = a[kX].template Load<kLanes>(row * groups + i);
      for (float& lane : x.at) lane = lane - mean - remainder;
      return x;
    };
    const auto mean_deviation = [&] {
      return Team<kSize>::Reduce(groups, sum, [&](int i) { return sum(deviations(i)); }) / length;
    };
    if (centers) {
      mean = mean_deviation();
      remainder = mean_deviation();
    }
    const float squares = Team<kSize>::Reduce(groups, sum, [&](int i) {
      auto x = deviations(i);
      for (float& lane : x.at) lane *= lane;
      return sum(x);
    });
    const float inverse_deviation = 1 / sqrtf(squares / length + epsilon);
    Team<kSize>::ForEach(groups, [&](int i) {
      const auto scale = a[kScale].template Load<kLanes>(i),
                 bias = a[kBias].template Load<kLanes>(i);
      auto x = deviations(i);
      for (int k = 0; k < kLanes; ++k)
        x.at[k] = x.at[k] * inverse_deviation * scale.at[k] + bias.at[k];
      a[kY].Store(row * groups + i, x);
    });
  }
};

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_DEVICE_ROWS_H_
