#include "kernels/cpu/decoding/loops.h"

#include "kernels/cpu/vector/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/decoding/loops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/vector/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {
namespace {

// Several keys at once give the multiply-adds independent chains.
template <int kKeys>
HWY_INLINE void ScoreKeys(const float* query, InRows keys, int64_t depth, float scale,
                          float* scores) {
  Vec sums[kKeys];
  Unroll<kKeys>([&](auto i) { sums[i] = Splat(0); });
  ForLanes(depth, [&](auto lanes) {
    const Vec part = hn::Mul(lanes.Load(query, 0), Splat(scale));
    Unroll<kKeys>([&](auto i) {
      sums[i] = hn::MulAdd(part, lanes.Load(keys.data + i * keys.stride, 0), sums[i]);
    });
  });
  Unroll<kKeys>([&](auto i) { scores[i] = hn::ReduceSum(kFloats, sums[i]); });
}

HWY_FLATTEN void Score(const float* query, InRows keys, int64_t count, int64_t depth, float scale,
                       float* scores) {
  int64_t key = 0;
  for (; key + 4 <= count; key += 4)
    ScoreKeys<4>(query, keys.From(key), depth, scale, scores + key);
  for (; key < count; ++key) ScoreKeys<1>(query, keys.From(key), depth, scale, scores + key);
}

HWY_FLATTEN void Mix(const float* weights, InRows values, int64_t count, int64_t depth,
                     float* sums) {
  constexpr int kVectors = 4;
  int64_t at = 0;
  for (; at + kVectors * kLanes <= depth; at += kVectors * kLanes) {
    Vec held[kVectors];
    Unroll<kVectors>([&](auto v) { held[v] = hn::LoadU(kFloats, sums + at + v * kLanes); });
    for (int64_t key = 0; key < count; ++key) {
      const float* row = values.data + key * values.stride + at;
      Unroll<kVectors>([&](auto v) {
        held[v] = hn::MulAdd(Splat(weights[key]), hn::LoadU(kFloats, row + v * kLanes), held[v]);
      });
    }
    Unroll<kVectors>([&](auto v) { hn::StoreU(held[v], kFloats, sums + at + v * kLanes); });
  }
  ForLanes(depth - at, [&](auto lanes) {
    Vec sum = lanes.Load(sums + at);
    for (int64_t key = 0; key < count; ++key)
      sum =
          hn::MulAdd(Splat(weights[key]), lanes.Load(values.data + key * values.stride + at), sum);
    lanes.Store(sum, sums + at);
  });
}

const DecodingLoops* DecodingTable() {
  static constexpr DecodingLoops kTable = {Score, Mix};
  return &kTable;
}

}  // namespace
}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grapnel::cpu {

HWY_EXPORT(DecodingTable);

const DecodingLoops& Decoding() { return *HWY_DYNAMIC_DISPATCH(DecodingTable)(); }

}  // namespace grapnel::cpu
#endif
