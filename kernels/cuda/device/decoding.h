#ifndef GRAPNEL_KERNELS_CUDA_DEVICE_DECODING_H_
#define GRAPNEL_KERNELS_CUDA_DEVICE_DECODING_H_

#include "kernels/cuda/device/elementwise.h"
#include "kernels/cuda/device/teams.h"

// Products with one row or a few, as when a decoder makes a token. They read each weight once and
// have no use for tensor cores, so what counts is that each is one launch.

namespace grapnel::cuda {

GRAPNEL_DEVICE float DotOfGroup(const Ref& a, int a_group, const Ref& b, int b_group) {
  const auto x = a.Load<kWide>(a_group), y = b.Load<kWide>(b_group);
  float sum = 0;
  for (int k = 0; k < kWide; ++k) sum += x.at[k] * y.at[k];
  return sum;
}

// [rows, depth] times the transpose of [columns, depth], and any epilogue. A warp takes one sum.
// Neighbouring warps take the rows of one column, and so find its weights in the cache.
struct FewRowsMatMul {
  using Epilogue = Affine<1>;
  enum { kX = Epilogue::kX, kW = Epilogue::kArgumentCount };
  static constexpr int kTeamSize = kWarp, kMostRows = 8;
  static constexpr UsualTypes kUsualTypes{.streams = ArgumentSet({kX, kW})};
  int rows, groups;  // The depth is groups * kWide.
  Epilogue epilogue;

  GRAPNEL_DEVICE void operator()(int sum, const Arguments& a) const {
    const int row = sum % rows, column = sum / rows, at = row * epilogue.groups + column;
    // These loads are under way while the sum is taken.
    const Epilogue::Channels channel = epilogue.ChannelsAt(at, a);
    const auto side = a[Epilogue::kSide].Load<1>(at);
    const float total = Team<kWarp>::Reduce(groups, {}, [&](int i) {
      return DotOfGroup(a[kX], row * groups + i, a[kW], column * groups + i);
    });
    Team<kWarp>::ForEach(1, [&](int) { epilogue.Finish(at, {{total}}, side, channel, a); });
  }
};

// Attention with a block for each query of each head. It reads the keys and the values where they
// lie, in whatever type they have. Each depth is whole groups of lanes.
struct FewQueriesAttention {
  enum { kY, kQ, kK, kV, kScale, kCondition, kFill, kBias, kReplacement, kWeights };
  static constexpr int kTeamSize = kLargeTeam, kMostValueDepth = kTeamSize;
  static constexpr UsualTypes kUsualTypes{.streams = ArgumentSet({kK, kV})};
  // Where a query's row starts in q, k and v, and in the result, the condition and the bias.
  Walk<3> factors, others;
  int keys, depth, value_depth;
  int k_step, v_step, condition_step, bias_step;  // From one key to the next.
  bool fills_where;

  GRAPNEL_DEVICE void operator()(int query, const Arguments& a) const {
    using Block = Team<kTeamSize>;
    const auto factor_at = factors.At(query), other_at = others.At(query);
    float* weights = &a[kWeights].As<float>(query * keys);
    // A member meets the same keys in each of these passes.
    const float largest = Block::Reduce(keys, {ReduceKind::kMax}, [&](int key) {
      return weights[key] = Score(key, factor_at, other_at, a);
    });
    const float total = Block::Reduce(
        keys, {}, [&](int key) { return weights[key] = expf(weights[key] - largest); });
    Block::ForEach(keys, [&](int key) {
      const float weight = weights[key] / total;
      weights[key] = weight != weight ? a[kReplacement].Or(0, weight) : weight;
    });
    Block::Sync();

    // The keys are dealt out among strands of threads, each as wide as a row of values.
    const int groups = value_depth / kWide, most_strands = (keys + 3) / 4;
    const int strands = kTeamSize / groups < most_strands ? kTeamSize / groups : most_strands;
    GRAPNEL_TEAM_SHARED Lanes<float, kWide> sums[kTeamSize];
    Block::ForEach(strands * groups, [&](int member) {
      Lanes<float, kWide> sum{};
      GRAPNEL_OVERLAP_LOADS for (int key = member / groups; key < keys; key += strands) {
        const auto v =
            a[kV].Load<kWide>((factor_at.at[2] + key * v_step) / kWide + member % groups);
        for (int k = 0; k < kWide; ++k) sum.at[k] += weights[key] * v.at[k];
      }
      sums[member] = sum;
    });
    Block::Sync();
    Block::ForEach(value_depth, [&](int column) {
      float sum = 0;
      for (int s = 0; s < strands; ++s) sum += sums[s * groups + column / kWide].at[column % kWide];
      a[kY].Set(other_at.at[0] + column, sum);
    });
  }

  GRAPNEL_DEVICE float Score(int key, const Lanes<int, 4>& factor_at, const Lanes<int, 4>& other_at,
                             const Arguments& a) const {
    const int q_group = factor_at.at[0] / kWide, k_group = (factor_at.at[1] + key * k_step) / kWide;
    float score = 0;
    GRAPNEL_OVERLAP_LOADS for (int i = 0; i < depth / kWide; ++i) score +=
        DotOfGroup(a[kK], k_group + i, a[kQ], q_group + i);
    score *= a[kScale][0];
    if (a[kCondition] &&
        (a[kCondition].Integer(other_at.at[1] + key * condition_step) != 0) == fills_where)
      score = a[kFill][0];
    return score + a[kBias].Or(other_at.at[2] + key * bias_step, 0);
  }
};

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_DEVICE_DECODING_H_
