#include "kernels/cpu/convolution/winograd_tiles.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/convolution/winograd_points.h"
#include "kernels/cpu/vector/instruction_sets.h"
#include "plan/convolution/winograd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/convolution/winograd_tiles.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/products/tile_step.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {

constexpr int64_t kPanel = 2 * kLanes;
static_assert(kPanel <= kMaxWinogradPanel);

template <double kWeight>
HWY_INLINE Vec AddMultiple(Vec sum, Vec x) {
  if constexpr (kWeight == 0) return sum;
  if constexpr (kWeight == 1) return hn::Add(sum, x);
  return hn::MulAdd(x, Splat(static_cast<float>(kWeight)), sum);
}

// The three transforms along one axis. Each reads through in(i) and writes through out(i, value).
template <WinogradAxis kAxis>
struct Transforms {
  static constexpr int kPoints = kAxis.points();
  using Points = WinogradPoints<kPoints>;

  // A polynomial's leading coefficient is 1, so its sum starts from that term.
  template <int kSkipped, int kDegree>
  static HWY_INLINE Vec EveryOther(const Vec* d) {
    Vec sum = d[2 * size_t{kDegree}];
    Unroll<kDegree>(
        [&](auto k) { sum = AddMultiple<Points::ProductWithout(kSkipped)[k]>(sum, d[2 * k]); });
    return sum;
  }

  static HWY_INLINE void Input(auto in, auto out) {
    Vec d[kPoints];
    Unroll<kPoints>([&](auto i) { d[i] = in(i); });
    out(0, EveryOther<-1, Points::kPairs>(d));
    if constexpr (kPoints > 1) out(kPoints - 1, EveryOther<-1, Points::kPairs>(d + 1));
    Unroll<Points::kPairs>([&](auto pair) {
      const Vec even = EveryOther<pair, Points::kPairs - 1>(d + 2),
                odd = EveryOther<pair, Points::kPairs - 1>(d + 1);
      out(2 * pair + 1, AddMultiple<Points::kPositive[pair]>(even, odd));
      out(2 * pair + 2, AddMultiple<-Points::kPositive[pair]>(even, odd));
    });
  }

  static HWY_INLINE void Filter(auto in, auto out) {
    Unroll<kPoints>([&](auto point) {
      Vec sum = Splat(0);
      Unroll<kAxis.taps>([&](auto tap) {
        sum = AddMultiple<Points::FilterWeight(point, tap, kAxis.taps)>(sum, in(tap));
      });
      out(point, sum);
    });
  }

  static HWY_INLINE void Output(auto in, auto out) {
    Unroll<kAxis.outputs>([&](auto j) {
      Vec sum = j == 0 ? in(0) : j == kAxis.outputs - 1 ? in(kPoints - 1) : Splat(0);
      Unroll<Points::kPairs>([&](auto pair) {
        const Vec plus = in(2 * pair + 1), minus = in(2 * pair + 2);
        sum = AddMultiple<Points::Power(Points::kPositive[pair], j)>(
            sum, j % 2 == 0 ? hn::Add(plus, minus) : hn::Sub(plus, minus));
      });
      out(j, sum);
    });
  }
};

template <WinogradTile kTile>
struct TileLoops {
  using Down = Transforms<kTile.rows>;
  using Across = Transforms<kTile.columns>;
  static constexpr int64_t kHeight = kTile.rows.points(), kWidth = kTile.columns.points();

  static HWY_FLATTEN float Filter(const float* taps, float* u, int64_t plane) {
    constexpr int64_t kTaps = kTile.columns.taps;
    Vec squares = Splat(0);
    for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
      Vec half[kHeight][kTaps];
      for (int64_t j = 0; j < kTaps; ++j) {
        const auto tap = [&](int i) {
          return hn::LoadU(kFloats, taps + (i * kTaps + j) * kPanel + lane);
        };
        Down::Filter(tap, [&](int i, Vec value) { half[i][j] = value; });
        Unroll<kTile.rows.taps>([&](auto i) { squares = hn::MulAdd(tap(i), tap(i), squares); });
      }
      for (int64_t i = 0; i < kHeight; ++i) {
        Across::Filter([&](int j) { return half[i][j]; },
                       [&](int j, Vec value) {
                         hn::Store(value, kFloats, u + (i * kWidth + j) * plane + lane);
                       });
      }
    }
    return hn::ReduceSum(kFloats, squares);
  }

  // Calls see(row, column, input) on each one as it is loaded.
  static HWY_INLINE void InputLanes(const float* const* pixels, auto lanes, float* v, int64_t plane,
                                    auto see) {
    Vec half[kHeight][kWidth];
    Unroll<kWidth>([&](auto j) {
      Down::Input(
          [&](auto i) {
            const Vec input = lanes.Load(pixels[i * kWidth + j], 0);
            see(i, j, input);
            return input;
          },
          [&](int i, Vec value) { half[i][j] = value; });
    });
    float* row = v + lanes.at;
    Unroll<kHeight>([&](auto i) {
      Across::Input([&](int j) { return half[i][j]; },
                    [&](int j, Vec value) { hn::Store(value, kFloats, row + j * plane); });
      row += kWidth * plane;
    });
  }

  static HWY_FLATTEN void Input(const float* const* pixels, int64_t channels, float* v,
                                int64_t plane) {
    ForLanes(channels,
             [&](auto lanes) { InputLanes(pixels, lanes, v, plane, [](int, int, Vec) {}); });
  }

  // Which of the even outputs has its window's centre at this point, or -1.
  static constexpr int CenteredAt(WinogradAxis axis, int point) {
    const int output = point - axis.taps / 2;
    return output >= 0 && output < axis.outputs && output % 2 == 0 ? output / 2 : -1;
  }

  static HWY_FLATTEN TileEnergy MeasuredInput(const float* const* pixels, int64_t channels,
                                              float* v, int64_t plane, const float* gains,
                                              const OutputTile& tile) {
    constexpr int kDown = (kTile.rows.outputs + 1) / 2, kAcross = (kTile.columns.outputs + 1) / 2;
    Vec total = Splat(0), centers[kDown][kAcross];
    Unroll<kDown * kAcross>([&](auto i) { centers[i / kAcross][i % kAcross] = Splat(0); });
    ForLanes(channels, [&](auto lanes) {
      // Two chains hide the latency of the multiply-adds.
      Vec squares[2] = {Splat(0), Splat(0)};
      InputLanes(pixels, lanes, v, plane, [&](auto i, auto j, Vec input) {
        constexpr int kRow = CenteredAt(kTile.rows, decltype(i)::value),
                      kColumn = CenteredAt(kTile.columns, decltype(j)::value);
        if constexpr (kRow >= 0 && kColumn >= 0) {
          Vec& center = centers[kRow][kColumn];
          center = hn::MulAdd(hn::Mul(input, input), lanes.Load(gains), center);
        } else {
          Vec& sum = squares[(i + j) % 2];
          sum = hn::MulAdd(input, input, sum);
          // Otherwise GCC puts off all these sums, and spills each input until then.
          KeepInRegister(sum);
        }
      });
      total = hn::MulAdd(hn::Add(squares[0], squares[1]), lanes.Load(gains), total);
    });
    TileEnergy energy{hn::ReduceSum(kFloats, total), INFINITY};
    Unroll<kDown * kAcross>([&](auto i) {
      const float center = hn::ReduceSum(kFloats, centers[i / kAcross][i % kAcross]);
      energy.total += center;
      if (i / kAcross * 2 < tile.rows && i % kAcross * 2 < tile.columns)
        energy.least_center = std::min(energy.least_center, center);
    });
    return energy;
  }

  static HWY_FLATTEN void Output(const float* m, int64_t plane, const OutputTile& given_tile,
                                 const AffineTerms& given_terms, float* y) {
    const OutputTile tile = given_tile;
    const AffineTerms terms = given_terms;
    ForLanes(tile.channels, [&](auto lanes) {
      Vec half[kTile.rows.outputs][kWidth];
      Unroll<kWidth>([&](auto j) {
        Down::Output(
            [&](int i) { return hn::Load(kFloats, m + (i * kWidth + j) * plane + lanes.at); },
            [&](int i, Vec value) { half[i][j] = value; });
      });
      const Vec scale =
          terms.scale ? lanes.Load(terms.scale + tile.first_channel) : Splat(terms.uniform_scale);
      const Vec bias = terms.bias ? lanes.Load(terms.bias + tile.first_channel) : Splat(0);
      const bool bias_follows_side = terms.bias_last && terms.side;
      const Vec early_bias = bias_follows_side ? Splat(0) : bias,
                late_bias = bias_follows_side ? bias : Splat(0);
      for (int64_t i = 0; i < tile.rows; ++i) {
        Across::Output(
            [&](int j) { return half[i][j]; },
            [&](int j, Vec sum) {
              if (j >= tile.columns) return;
              const int64_t at = tile.offset + i * tile.row_stride + j * tile.column_stride;
              Vec value = hn::MulAdd(sum, scale, early_bias);
              if (terms.side) {
                value = hn::MulAdd(lanes.Load(terms.side + at), Splat(terms.side_scale), value);
                value = hn::Add(value, late_bias);
              }
              lanes.Store(terms.activation == UnaryKind::kRelu ? Relu(value) : value, y + at);
            });
      }
    });
  }
};

HWY_FLATTEN float PixelEnergy(const float* pixel, const float* gains, int64_t channels) {
  Vec total = Splat(0);
  ForLanes(channels, [&](auto lanes) {
    const Vec input = lanes.Load(pixel, 0);
    total = hn::MulAdd(hn::Mul(input, input), lanes.Load(gains), total);
  });
  return hn::ReduceSum(kFloats, total);
}

// These products are shallow, and have no epilogue. With the walk of products/tile.h around them,
// layers of 64 channels took up to a fifth longer on Zen 5.
template <int kRows>
HWY_FLATTEN void MultiplyRows(const float* v, int64_t v_stride, const float* u, int64_t depth,
                              float* m, const float* ahead, int64_t ahead_step) {
  Vec sums[kRows][2];
  Unroll<kRows>([&](auto row) { sums[row][0] = sums[row][1] = Splat(0); });
#pragma GCC unroll 4
  for (int64_t k = 0; k < depth; ++k, u += kPanel, ahead += ahead_step) {
    __builtin_prefetch(ahead, 0, 2);
    StepTile<Dot::kFloats>(
        sums, [&](auto half) { return hn::Load(kFloats, u + half * kLanes); },
        [&](auto row) { return OneWord(v[row * v_stride + k]); });
  }
  Unroll<kRows>([&](auto row) {
    Unroll<2>(
        [&](auto half) { hn::Store(sums[row][half], kFloats, m + row * kPanel + half * kLanes); });
  });
}

void Multiply(const float* v, int64_t v_stride, int64_t tiles, const float* u, int64_t depth,
              float* m) {
  // Twelve sums, two weights and an input fit the sixteen registers of AVX2.
  static constexpr std::array kByRows = {MultiplyRows<1>, MultiplyRows<2>, MultiplyRows<3>,
                                         MultiplyRows<4>, MultiplyRows<5>, MultiplyRows<6>};
  const auto groups = static_cast<int32_t>(tiles + 5) / 6;
  const int32_t base_rows = static_cast<int32_t>(tiles) / groups,
                longer = static_cast<int32_t>(tiles) % groups;
  // Each group prefetches its share of the next weights, so that memory is never idle.
  const int64_t step = (int32_t{kPanel} + groups - 1) / groups;
  for (int32_t group = 0; group < groups; ++group) {
    const int64_t rows = base_rows + (group < longer);
    kByRows[rows - 1](v, v_stride, u, depth, m, u + depth * (kPanel + group * step), step);
    v += rows * v_stride;
    m += rows * kPanel;
  }
}

template <size_t... kIndex>
constexpr auto MakeLoops(std::index_sequence<kIndex...>) {
  return std::array{WinogradLoops{kPanel, TileLoops<kWinogradTiles[kIndex]>::Filter,
                                  TileLoops<kWinogradTiles[kIndex]>::Input,
                                  TileLoops<kWinogradTiles[kIndex]>::MeasuredInput, PixelEnergy,
                                  Multiply, TileLoops<kWinogradTiles[kIndex]>::Output}...};
}

const WinogradLoops* LoopsFor(int tile_index) {
  static constexpr auto kLoops = MakeLoops(std::make_index_sequence<kWinogradTiles.size()>());
  return &kLoops[tile_index];
}

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grapnel::cpu {

HWY_EXPORT(LoopsFor);

const WinogradLoops& WinogradLoopsFor(int tile_index) {
  return *HWY_DYNAMIC_DISPATCH(LoopsFor)(tile_index);
}

}  // namespace grapnel::cpu
#endif
