#include "kernels/cpu/decoding/loops.h"

#include <tuple>

#include "kernels/cpu/vector/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/decoding/loops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/vector/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {
namespace {

// Unused lanes are zero.
HWY_INLINE Vec LoadCached(auto lanes, const float* row) { return lanes.Load(row, 0); }
HWY_INLINE Vec LoadCached(auto lanes, const _Float16* row) {
  const hn::Rebind<hwy::float16_t, decltype(kFloats)> halves;
  const auto* at = reinterpret_cast<const hwy::float16_t*>(row) + lanes.at;
  return hn::PromoteTo(kFloats, std::is_same_v<decltype(lanes), WholeVector>
                                    ? hn::LoadU(halves, at)
                                    : hn::LoadN(halves, at, lanes.count));
}

// Several keys at once give the multiply-adds independent chains.
template <int kKeys, typename Element>
HWY_INLINE void ScoreKeys(const float* query, RowsOf<const Element> keys, int64_t depth,
                          float scale, float* scores) {
  Vec sums[kKeys];
  Unroll<kKeys>([&](auto i) { sums[i] = Splat(0); });
  ForLanes(depth, [&](auto lanes) {
    const Vec part = hn::Mul(lanes.Load(query, 0), Splat(scale));
    Unroll<kKeys>([&](auto i) {
      sums[i] = hn::MulAdd(part, LoadCached(lanes, keys.data + i * keys.stride), sums[i]);
    });
  });
  Unroll<kKeys>([&](auto i) { scores[i] = hn::ReduceSum(kFloats, sums[i]); });
}

template <typename Element>
HWY_FLATTEN void Score(const float* query, RowsOf<const Element> keys, int64_t count, int64_t depth,
                       float scale, float* scores) {
  int64_t key = 0;
  for (; key + 4 <= count; key += 4)
    ScoreKeys<4>(query, keys.From(key), depth, scale, scores + key);
  for (; key < count; ++key) ScoreKeys<1>(query, keys.From(key), depth, scale, scores + key);
}

template <typename Element>
HWY_FLATTEN void Mix(const float* weights, RowsOf<const Element> values, int64_t count,
                     int64_t depth, float* sums) {
  constexpr int kVectors = 4;
  int64_t at = 0;
  for (; at + kVectors * kLanes <= depth; at += kVectors * kLanes) {
    Vec held[kVectors];
    Unroll<kVectors>([&](auto v) { held[v] = hn::LoadU(kFloats, sums + at + v * kLanes); });
    for (int64_t key = 0; key < count; ++key) {
      const Element* row = values.data + key * values.stride + at;
      Unroll<kVectors>([&](auto v) {
        held[v] =
            hn::MulAdd(Splat(weights[key]), LoadCached(WholeVector{v * kLanes}, row), held[v]);
      });
    }
    Unroll<kVectors>([&](auto v) { hn::StoreU(held[v], kFloats, sums + at + v * kLanes); });
  }
  ForLanes(depth - at, [&](auto lanes) {
    Vec sum = lanes.Load(sums + at);
    for (int64_t key = 0; key < count; ++key)
      sum = hn::MulAdd(Splat(weights[key]),
                       LoadCached(lanes, values.data + key * values.stride + at), sum);
    lanes.Store(sum, sums + at);
  });
}

using DecodingTables = std::tuple<DecodingLoops<float>, DecodingLoops<_Float16>>;
const DecodingTables* DecodingTable() {
  static constexpr DecodingTables kTable = {{Score<float>, Mix<float>},
                                            {Score<_Float16>, Mix<_Float16>}};
  return &kTable;
}

}  // namespace
}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grapnel::cpu {

HWY_EXPORT(DecodingTable);

template <typename Element>
const DecodingLoops<Element>& Decoding() {
  return std::get<DecodingLoops<Element>>(*HWY_DYNAMIC_DISPATCH(DecodingTable)());
}
template const DecodingLoops<float>& Decoding();
template const DecodingLoops<_Float16>& Decoding();

}  // namespace grapnel::cpu
#endif
