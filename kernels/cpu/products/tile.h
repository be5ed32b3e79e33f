// The loop of every product: a tile of sums stays in registers, and each step along the depth
// multiplies a row of weights by one word of each row of x. Highway includes this once per
// instruction set.
#if defined(GRAPNEL_KERNELS_CPU_PRODUCTS_TILE_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPNEL_KERNELS_CPU_PRODUCTS_TILE_H_
#undef GRAPNEL_KERNELS_CPU_PRODUCTS_TILE_H_
#else
#define GRAPNEL_KERNELS_CPU_PRODUCTS_TILE_H_
#endif

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "absl/types/span.h"
#include "hwy/highway.h"
#include "kernels/cpu/products/product.h"
#include "kernels/cpu/products/tile_step.h"
#include "kernels/cpu/quantized/finishing_math.h"
#include "kernels/cpu/vector/rows.h"
#include "kernels/cpu/vector/vector_math.h"
#include "plan/convolution/panels.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {

constexpr int kPanelVectors = PanelLayout::WidestPanel(kLanes) / kLanes;

// Whether the dot step is one instruction, or without VNNI two or three. The others are only for
// tests on processors that lack them.
constexpr bool IsNative(Dot dot) { return dot != Dot::kBf16Pairs || HWY_NATIVE_DOT_BF16; }

// Sums, a row of weights and an input fill the registers: six rows of four vectors with AVX-512,
// and four rows of three with AVX2, which loads less than six rows of two. A single vector needs
// eight rows to hide the latency of its multiply-adds. The baseline is too old to tune for, and
// takes the shape of AVX-512 so that any host tests that shape.
constexpr int MostRows(Dot dot, Reach reach, int vectors) {
  if (!IsNative(dot)) return 1;
  // The picks take a register for each vector too.
  if (reach == Reach::kPicked && kLanes == 8 && vectors == 3) return 2;
  // Without VNNI an integer product takes a register on its way to the sum, and one of bytes also
  // takes a vector of ones.
  const bool takes_steps = dot == Dot::kInt16Pairs || dot == Dot::kModestQuads;
  if (kLanes == 8 && vectors == 3) return takes_steps ? 3 : 4;
  // Lanewise rows share no inputs, so more of them gain little.
  if (reach != Reach::kBroadcast) return 4;
  if (dot == Dot::kModestQuads && vectors == kPanelVectors - (kLanes == 8)) return 5;
  return vectors == 1 && !takes_steps ? 8 : 6;
}

// Calls step(k, row k of the weights) along the depth, while it prefetches from `next` onwards.
template <int64_t kWidth>
HWY_INLINE void WalkDepth(int64_t depth, const float* w, const float* next, int64_t next_step,
                          auto step) {
  int64_t k = 0;
  if constexpr (HWY_TARGET != HWY_AVX2) {
#pragma GCC unroll 2
    for (; k < depth; ++k, w += kWidth, next += next_step) {
      // A single vector's multiply-adds already need every load port.
      if constexpr (kWidth > kLanes) __builtin_prefetch(next, 0, 2);
      step(k, w);
    }
  } else {
#pragma GCC unroll 1
    for (; k < depth % 4; ++k, w += kWidth) step(k, w);
    // Loads are scarce here, so one prefetch serves four steps where they cover at most a line.
    for (; k < depth; k += 4, w += 4 * kWidth, next += 4 * next_step) {
      __builtin_prefetch(next, 0, 2);
      if (next_step > 4) [[unlikely]]
        Unroll<3>([&](auto i) { __builtin_prefetch(next + (i + 1) * next_step, 0, 2); });
      Unroll<4>([&](auto i) { step(k + i, w + i * kWidth); });
    }
  }
}

// Adds the addends, clamps and stores. `last` is the lanes of each row's last vector.
template <bool kMayHoldBf16, int kRows, int kVectors>
HWY_INLINE void FinishTile(Vec (&sums)[kRows][kVectors], const PanelProduct& p, int64_t first_row,
                           auto last) {
  const auto each = [&](auto rows, auto body) {
    Unroll<kRows>([&](auto row) {
      auto* at = rows.data + (first_row + row) * rows.stride;
      Unroll<kVectors - 1>([&](auto v) { body(sums[row][v], at, WholeVector{v * kLanes}); });
      body(sums[row][kVectors - 1], at, last);
    });
  };
  for (const Addend& addend : absl::Span(p.addends.data(), p.addend_count)) {
    // A bias is loaded once, and plain additions leave the multipliers to the next tile.
    if (addend.rows.stride == 0 && addend.scale == 1) {
      const auto add = [&](auto v, auto lanes) {
        const Vec bias = lanes.Load(addend.rows.data);
        Unroll<kRows>([&](auto row) { sums[row][v] = hn::Add(sums[row][v], bias); });
      };
      Unroll<kVectors - 1>([&](auto v) { add(v, WholeVector{v * kLanes}); });
      add(kVectors - 1, last);
      continue;
    }
    const Vec scale = Splat(addend.scale);
    if (kMayHoldBf16 && addend.in_bf16) {
      each(addend.rows, [&](Vec& sum, const float* row, auto lanes) {
        sum = hn::MulAdd(lanes.LoadBf16(row), scale, sum);
      });
      continue;
    }
    each(addend.rows, [&](Vec& sum, const float* row, auto lanes) {
      sum = hn::MulAdd(lanes.Load(row), scale, sum);
    });
  }
  if (p.activation == UnaryKind::kRelu || p.activation == UnaryKind::kRelu6)
    each(p.y, [](Vec& sum, float*, auto) { sum = Relu(sum); });
  if (p.activation == UnaryKind::kRelu6)
    each(p.y, [](Vec& sum, float*, auto) { sum = AtMost(sum, 6); });
  if (kMayHoldBf16 && p.y_in_bf16)
    return each(p.y, [](Vec& sum, float* row, auto lanes) { lanes.StoreBf16(sum, row); });
  each(p.y, [](Vec& sum, float* row, auto lanes) { lanes.Store(sum, row); });
}

// The constants that turn a panel's sums of bytes into bytes, made once for all its tiles.
class TileRequantizer {
 public:
  HWY_INLINE explicit TileRequantizer(const Finishing& f)
      : math_(f), bytes_(f), y_{f.BytesAt(0), f.y_stride}, is_plain_(f.is_plain()) {}

  template <int kRows, int kVectors>
  HWY_INLINE void Finish(const Vec (&sums)[kRows][kVectors], int64_t first_row) const {
    const auto finish = [&, y = y_.From(first_row)](auto steps) {
      bytes_.StoreAll<kRows * kVectors, /*kAreAdjacent=*/kVectors == 4>(
          [&](int i) {
            return math_.ValueOf(steps, sums[i / kVectors][i % kVectors], first_row + i / kVectors,
                                 WholeVector{i % kVectors * kLanes});
          },
          WholeVector{0}, [&](int i) { return y.From(i / kVectors, i % kVectors * kLanes).data; });
    };
    is_plain_ ? finish(FinishingSteps{kYes, kNo, kNo, kNo, kNo})
              : finish(FinishingSteps{kYes, kYes, kYes, kNo, kNo});
  }

 private:
  FinishingMath math_;
  Requantizer bytes_;
  RowsOf<uint8_t> y_;
  bool is_plain_;
};

// With AVX2 no register is spare, and GCC's usual way of assigning them spills some of the sums.
#undef GRAPNEL_USES_EVERY_REGISTER
#if HWY_COMPILER_GCC_ACTUAL && HWY_TARGET == HWY_AVX2
#define GRAPNEL_USES_EVERY_REGISTER __attribute__((optimize("ira-algorithm=priority")))
#else
#define GRAPNEL_USES_EVERY_REGISTER
#endif

// Takes the rows from `begin` to `end`, kRows at a time. Each tile prefetches `ahead_step` words
// for each step of the depth, and the result is where they stopped.
template <Dot kDot, Reach kReach, int kVectors, int kRows>
GRAPNEL_USES_EVERY_REGISTER HWY_FLATTEN const float* MultiplyTiles(const PanelProduct& p,
                                                                   const int32_t* offsets,
                                                                   int64_t begin, int64_t end,
                                                                   const float* ahead,
                                                                   int64_t ahead_step) {
  constexpr int64_t kWidth = kVectors * kLanes;
  constexpr bool kInBf16 = kDot == Dot::kBf16Pairs, kInIntegers = !kInBf16 && kDot != Dot::kFloats;
  constexpr bool kMayRequantize = ElementsInWord(kDot) == 4 && kReach == Reach::kBroadcast;
  static constexpr Finishing kUnused{};
  [[maybe_unused]] const auto requantizer = [&] {
    if constexpr (kMayRequantize) return TileRequantizer(p.finishing ? *p.finishing : kUnused);
    if constexpr (!kMayRequantize) return nullptr;
  }();
  for (int64_t first = begin; first < end; first += kRows, ahead += p.depth * ahead_step) {
    Vec sums[kRows][kVectors];
    const float* x[kRows];
    Unroll<kRows>([&](auto row) {
      x[row] = p.x.Row(first + row);
      Unroll<kVectors>([&](auto v) {
        if constexpr (kInIntegers) {
          sums[row][v] = hn::BitCast(kFloats, hn::LoadU(kWords, p.first_sums + v * kLanes));
        } else {
          sums[row][v] = Splat(0);
        }
      });
    });
    if constexpr (!kInIntegers) {
      const auto prefetch = [&](auto rows, bool in_bf16) {
        const int64_t step = kInBf16 && in_bf16 ? 8 : 16;
        Unroll<kRows>([&](auto row) {
          Unroll<(kWidth + 15) / 16>([&](auto line) {
            __builtin_prefetch(rows.data + (first + row) * rows.stride + line * step);
          });
        });
      };
      prefetch(p.y, p.y_in_bf16);
      for (const Addend& addend : absl::Span(p.addends.data(), p.addend_count)) {
        if (addend.rows.stride != 0) prefetch(addend.rows, addend.in_bf16);
      }
    }
    WalkDepth<kWidth>(p.depth, p.weights, ahead, ahead_step, [&](int64_t k, const float* w) {
      const int64_t offset = offsets[k];
      const auto weights_at = [&](auto v) { return hn::Load(kFloats, w + v * kLanes); };
      StepTile<kDot>(sums, weights_at, [&](auto row) {
        const float* at = x[row] + offset;
        if constexpr (kReach == Reach::kBroadcast) {
          float word = 0;  // Bytes that are read in place need not be aligned to words.
          std::memcpy(&word, at, sizeof(word));
          return OneWord(word);
        } else if constexpr (kReach == Reach::kOwn) {
          return [at](auto v) { return hn::LoadU(kFloats, at + v * kLanes); };
        } else {
          return [at, &p](auto v) {
            const LanePicks& lanes = p.x.vectors[v];
            return hn::TableLookupLanes(hn::LoadU(kFloats, at + lanes.first),
                                        hn::SetTableIndices(kFloats, lanes.picks.data()));
          };
        }
      });
    });
    if constexpr (kMayRequantize) {
      if (p.finishing != nullptr) {
        requantizer.Finish(sums, first);
        continue;
      }
    }
    constexpr int64_t kLast = kWidth - kLanes;
    if constexpr (kInIntegers) {
      const OutRows y = p.y;
      Unroll<kRows>([&](auto row) {
        Unroll<kVectors>([&](auto v) {
          hn::StoreU(sums[row][v], kFloats, y.data + (first + row) * y.stride + v * kLanes);
        });
      });
    } else if (kLanes < 16 && p.width == kWidth) {  // AVX-512 masks lanes at no cost.
      FinishTile<kInBf16>(sums, p, first, WholeVector{kLast});
    } else {
      FinishTile<kInBf16>(sums, p, first,
                          PartialVector{kLast, static_cast<size_t>(p.width - kLast)});
    }
  }
  return ahead;
}

constexpr int kMostTileRows = 8;

template <Dot kDot, Reach kReach, int... kIndex>
constexpr auto TilesByShape(std::integer_sequence<int, kIndex...>) {
  return std::array{MultiplyTiles<kDot, kReach, kIndex / kMostTileRows + 1,
                                  std::min(kIndex % kMostTileRows + 1,
                                           MostRows(kDot, kReach, kIndex / kMostTileRows + 1))>...};
}

template <Dot kDot, Reach kReach>
void Multiply(const PanelProduct& p) {
  static constexpr auto kTiles =
      TilesByShape<kDot, kReach>(std::make_integer_sequence<int, kPanelVectors * kMostTileRows>());
  static constexpr auto kConsecutive = [] {
    std::array<int32_t, kLongestConsecutive> offsets{};
    std::iota(offsets.begin(), offsets.end(), 0);
    return offsets;
  }();
  const auto vectors = static_cast<uint32_t>((p.width + kLanes - 1) / kLanes);
  if (p.x.offsets == nullptr && p.depth > kLongestConsecutive) {
    // The sum of the parts so far waits in y.
    for (int64_t done = 0; done < p.depth; done += kLongestConsecutive) {
      PanelProduct part{p.x.FromWord(done),
                        p.y,
                        p.rows,
                        std::min(kLongestConsecutive, p.depth - done),
                        p.width,
                        p.weights + done * vectors * kLanes};
      part.next_weights = part.weights + part.depth * vectors * kLanes;
      if (done > 0) part.Add(InRows{p.y.data, p.y.stride});
      if (done + part.depth == p.depth) {
        for (int i = 0; i < p.addend_count; ++i) part.Add(p.addends[i]);
        part.activation = p.activation, part.alpha = p.alpha;
      }
      Multiply<kDot, kReach>(part);
    }
    return;
  }
  // The tiles are of even height, since a short one could not hide the latency of its sums.
  const uint32_t count = p.rows, most = MostRows(kDot, kReach, static_cast<int>(vectors)),
                 tiles = (count + most - 1) / most, rows = count / tiles,
                 in_taller = count % tiles * (rows + 1);
  // Each tile prefetches its share of the next panel, so that memory is never idle.
  const int64_t step = (vectors * uint32_t{kLanes} + tiles - 1) / tiles;
  const int32_t* offsets = p.x.offsets != nullptr ? p.x.offsets : kConsecutive.data();
  const auto* by_rows = &kTiles[size_t{vectors - 1} * kMostTileRows];
  const float* ahead = p.next_weights;
  if (in_taller > 0) ahead = by_rows[rows](p, offsets, 0, in_taller, ahead, step);
  by_rows[rows - 1](p, offsets, in_taller, count, ahead, step);
  // Relu and Relu6 were applied in registers. The others are long, and would not fit there.
  if (!IsClamp(p.activation)) Rows().activate(p.activation, p.alpha, p.y, p.rows, p.width);
}

template <Dot kDot>
Multiplier MultiplierOf(Reach reach) {
  return reach == Reach::kBroadcast ? Multiply<kDot, Reach::kBroadcast>
         : reach == Reach::kOwn     ? Multiply<kDot, Reach::kOwn>
                                    : Multiply<kDot, Reach::kPicked>;
}

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GRAPNEL_KERNELS_CPU_PRODUCTS_TILE_H_
