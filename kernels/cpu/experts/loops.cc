#include "kernels/cpu/experts/loops.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "kernels/cpu/vector/instruction_sets.h"
#include "plan/ops/experts_plan.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/experts/loops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/vector/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTileColumns = ExpertsPlan::kTileColumns;

// Lanes past the end of the row are zeros.
template <typename Stored, typename Lanes>
HWY_INLINE Vec LoadWeights(Lanes lanes, const Stored* row) {
  using Bits = hwy::MakeUnsigned<Stored>;
  const hn::Rebind<Bits, decltype(kFloats)> bits;
  const Bits* start = reinterpret_cast<const Bits*>(row) + lanes.at;
  const auto stored =
      hn::BitCast(hn::Rebind<Stored, decltype(kFloats)>(),
                  std::is_same_v<Lanes, WholeVector> ? hn::LoadU(bits, start)
                                                     : hn::LoadN(bits, start, lanes.count));
  if constexpr (std::is_same_v<Stored, float>) {
    return stored;
  } else if constexpr (std::is_same_v<Stored, int8_t>) {
    return hn::ConvertTo(kFloats, hn::PromoteTo(hn::RebindToSigned<decltype(kFloats)>(), stored));
  } else {
    return hn::PromoteTo(kFloats, stored);
  }
}

// Vectors lie along the depth, so each sum is one register, whose lanes are added at the end.
// Twelve sums, three rows of x and one vector of weights fill AVX2's sixteen registers.
template <typename Stored, int kRows>
HWY_FLATTEN void MultiplyTile(const DotProducts& p, int64_t row, int64_t column) {
  constexpr bool kIsScaled = std::is_same_v<Stored, int8_t>;
  const int64_t depth = p.depth, block = kIsScaled ? p.block : depth,
                blocks = (depth + block - 1) / block;
  Vec sums[kRows][kTileColumns];
  int64_t columns[kTileColumns];  // Past the last, it is read again and not stored.
  Unroll<kTileColumns>([&](auto j) {
    columns[j] = std::min(column + j, p.columns - 1);
    Unroll<kRows>([&](auto i) { sums[i][j] = Splat(0); });
  });
  for (int64_t part = 0; part < blocks; ++part) {
    const int64_t first = part * block;
    const float* x[kRows];
    const Stored* weights[kTileColumns];
    float scales[kTileColumns];
    Unroll<kRows>([&](auto i) { x[i] = p.x[row + i] + first; });
    Unroll<kTileColumns>([&](auto j) {
      weights[j] = static_cast<const Stored*>(p.weights) + columns[j] * depth + first;
      scales[j] = kIsScaled ? p.scales[columns[j] * blocks + part] : 1;
    });
    // The next tile's weights follow this one's, and are fetched in order at the same pace.
    const Stored* next = weights[0] + kTileColumns * depth + (kTileColumns - 1) * first;
    ForLanes(std::min(block, depth - first), [&](auto lanes) {
      for (size_t byte = 0; byte < kTileColumns * kLanes * sizeof(Stored); byte += 64)
        __builtin_prefetch(reinterpret_cast<const char*>(next + kTileColumns * lanes.at) + byte, 0,
                           2);
      Vec inputs[kRows];
      Unroll<kRows>([&](auto i) {
        inputs[i] = lanes.Load(x[i], 0);
        KeepInRegister(inputs[i]);
      });
      Unroll<kTileColumns>([&](auto j) {
        Vec w = LoadWeights(lanes, weights[j]);
        if constexpr (kIsScaled) w = hn::Mul(w, Splat(scales[j]));
        KeepInRegister(w);
        Unroll<kRows>([&](auto i) { sums[i][j] = hn::MulAdd(inputs[i], w, sums[i][j]); });
      });
    });
  }
  Unroll<kTileColumns>([&](auto j) {
    if (column + j >= p.columns) return;
    const float bias = p.bias != nullptr ? p.bias[column + j] : 0;
    Unroll<kRows>([&](auto i) {
      p.y.data[(row + i) * p.y.stride + column + j] = hn::ReduceSum(kFloats, sums[i][j]) + bias;
    });
  });
}

template <typename Stored>
void MultiplyTiles(const DotProducts& p) {
  static_assert(ExpertsPlan::kTileRows == 3);
  for (int64_t column = 0; column < p.columns; column += kTileColumns) {
    int64_t row = 0;
    for (; row + 3 <= p.rows; row += 3) MultiplyTile<Stored, 3>(p, row, column);
    if (p.rows - row == 2) MultiplyTile<Stored, 2>(p, row, column);
    if (p.rows - row == 1) MultiplyTile<Stored, 1>(p, row, column);
  }
}

void MultiplyDots(const DotProducts& p) {
  (p.dtype == DType::kF32    ? MultiplyTiles<float>
   : p.dtype == DType::kBf16 ? MultiplyTiles<hwy::bfloat16_t>
   : p.dtype == DType::kF16  ? MultiplyTiles<hwy::float16_t>
                             : MultiplyTiles<int8_t>)(p);
}

HWY_FLATTEN void GateUnits(const ExpertsForm& form, const float* gates, const float* ups, float* y,
                           int64_t n) {
  const Vec limit = Splat(form.limit > 0 ? form.limit : INFINITY);
  ForLanes(n, [&](auto lanes) {
    const Vec gate = AtMost(lanes.Load(gates), limit),
              up = AtLeast(AtMost(lanes.Load(ups), limit), hn::Neg(limit));
    lanes.Store(
        hn::Mul(OverOnePlusExpOfMinus<1>({{gate}}, {{hn::Mul(gate, Splat(form.sharpness))}})[0],
                hn::Add(up, Splat(form.offset))),
        y);
  });
}

HWY_FLATTEN void AddShare(float share, const float* x, float* y, int64_t n) {
  ForLanes(n, [&](auto lanes) {
    lanes.Store(hn::MulAdd(Splat(share), lanes.Load(x), lanes.Load(y)), y);
  });
}

const ExpertLoops* ExpertTable() {
  static constexpr ExpertLoops kTable = {MultiplyDots, GateUnits, AddShare};
  return &kTable;
}

}  // namespace
}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grapnel::cpu {

HWY_EXPORT(ExpertTable);

const ExpertLoops& ForExperts() { return *HWY_DYNAMIC_DISPATCH(ExpertTable)(); }

}  // namespace grapnel::cpu
#endif
