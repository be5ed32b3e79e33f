#include "kernels/cpu/training/loops.h"

#include <array>
#include <cmath>

#include "kernels/cpu/convolution/winograd_points.h"
#include "kernels/cpu/vector/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/training/loops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/products/tile_step.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {
namespace {

constexpr int kOuterRows = 6, kOuterVectors = HWY_TARGET == HWY_AVX3 ? 4 : 2;

// Keeps kRows by kVectors sums in registers, and stores those from row `first_new` on.
template <bool kIsLanewise, int kRows, int kVectors>
HWY_INLINE void OuterTile(const OuterProducts& p, int64_t row, int64_t first_new, int64_t column,
                          auto last) {
  Vec sums[kRows][kVectors];
  Unroll<kRows>([&](auto i) { Unroll<kVectors>([&](auto v) { sums[i][v] = Splat(0); }); });
  const auto each_vector = [&](auto body) {
    Unroll<kVectors - 1>([&](auto v) { body(v, WholeVector{v * kLanes}); });
    body(std::integral_constant<int, kVectors - 1>(), last);
  };
  const int64_t x_stride = p.x.stride, y_stride = p.y.stride, lane_step = p.lane_step;
  constexpr int64_t kLineFloats = 16;
  const int64_t ahead_at = first_new / kRows * kLineFloats,
                in_x = ahead_at - RoundUp(p.columns, kLineFloats);
  InRows ahead{p.y.data, 0};
  if (p.next_y.data != nullptr && column == 0 && in_x < p.rows + kLineFloats)
    ahead = in_x < 0 ? p.next_y.From(0, ahead_at) : p.next_x.From(0, in_x);
  for (const OuterProducts::Line& line : p.lines) {
    const float *x = p.x.data + line.x + (kIsLanewise ? row * lane_step + column : row),
                *y = p.y.data + line.y + column;
#pragma GCC unroll 1
    for (int64_t k = p.depth; k > 0; --k, x += x_stride, y += y_stride) {
      if constexpr (!kIsLanewise)
        __builtin_prefetch(std::exchange(ahead.data, ahead.data + ahead.stride), 0, 2);
      const auto load = [&](const float* from, auto v) {
        if constexpr (decltype(v)::value == kVectors - 1) return last.Load(from, 0);
        return hn::LoadU(kFloats, from + v * kLanes);
      };
      StepTile<Dot::kFloats>(
          sums, [&](auto v) { return load(y, v); },
          [&](auto i) {
            if constexpr (kIsLanewise) {
              return [&load, from = x + i * lane_step](auto v) { return load(from, v); };
            } else {
              return OneWord(x[i]);
            }
          });
    }
  }
  Unroll<kRows>([&](auto i) {
    if (row + i < first_new) return;
    float* to = p.sums.data + (row + i) * p.sums.stride + column;
    each_vector([&](auto v, auto lanes) {
      lanes.Store(p.adds ? hn::Add(sums[i][v], lanes.Load(to)) : sums[i][v], to);
    });
  });
}

// A last tile that would be short overlaps the one before it.
template <bool kIsLanewise, int kRows, int kVectors>
HWY_NOINLINE HWY_FLATTEN void OuterTiles(const OuterProducts& p, int64_t column, auto last) {
  for (int64_t row = 0; row < p.rows; row += kRows)
    OuterTile<kIsLanewise, kRows, kVectors>(p, std::min(row, p.rows - kRows), row, column, last);
}

template <bool kIsLanewise, int kVectors>
void OuterPanel(const OuterProducts& p, int64_t column, auto last) {
  constexpr int kMostRows = kIsLanewise ? 4 : kOuterRows;
  if (p.rows >= kMostRows) return OuterTiles<kIsLanewise, kMostRows, kVectors>(p, column, last);
  if (p.rows >= 3) return OuterTiles<kIsLanewise, 3, kVectors>(p, column, last);
  OuterTiles<kIsLanewise, 1, kVectors>(p, column, last);
}

template <bool kIsLanewise>
void OuterPanels(const OuterProducts& p) {
  int64_t column = 0;
  for (; column + kOuterVectors * kLanes <= p.columns; column += kOuterVectors * kLanes)
    OuterPanel<kIsLanewise, kOuterVectors>(p, column, WholeVector{(kOuterVectors - 1) * kLanes});
  for (; column < p.columns; column += 2 * kLanes) {
    const auto rest = static_cast<size_t>(std::min(p.columns - column, 2 * kLanes));
    rest > kLanes ? OuterPanel<kIsLanewise, 2>(p, column, PartialVector{kLanes, rest - kLanes})
                  : OuterPanel<kIsLanewise, 1>(p, column, PartialVector{0, rest});
  }
}

void MultiplyOuter(const OuterProducts& p) {
  p.lane_step != 0 ? OuterPanels<true>(p) : OuterPanels<false>(p);
}

// Winograd's outputs are A' [(G g G') * (B' d B)] A, for a filter g and inputs d. That is linear
// in g, whose gradient is therefore G' [(A dy A') * (B' d B)] G. These two apply A and G'.
using SixPoints = WinogradPoints<6>;
constexpr double OutputWeight(int point, int output) {
  return point == 5 ? (output == 3 ? 1 : 0) : SixPoints::Power(SixPoints::Point(point), output);
}
constexpr double TapWeight(int tap, int point) { return SixPoints::FilterWeight(point, tap, 3); }

// Multiplies a square of kFrom x kFrom vectors by a constant matrix, from the left and the right.
template <int kFrom, int kTo, double (*kWeight)(int, int)>
HWY_INLINE void TransformSquare(auto load, auto store) {
  const auto combine = [](auto to, auto term) {
    Vec sum = Splat(0);
    Unroll<kFrom>([&](auto from) {
      constexpr auto kFactor =
          static_cast<float>(kWeight(decltype(to)::value, decltype(from)::value));
      if constexpr (kFactor != 0) sum = hn::MulAdd(term(from), Splat(kFactor), sum);
    });
    return sum;
  };
  Vec half[kTo][kFrom];
  Unroll<kFrom>([&](auto column) {
    Vec given[kFrom];
    Unroll<kFrom>([&](auto row) { given[row] = load(row * kFrom + column); });
    Unroll<kTo>(
        [&](auto row) { half[row][column] = combine(row, [&](int i) { return given[i]; }); });
  });
  Unroll<kTo>([&](auto row) {
    Unroll<kTo>([&](auto column) {
      store(row * kTo + column, combine(column, [&](int i) { return half[row][i]; }));
    });
  });
}

HWY_FLATTEN void TransformGradient(const float* const* pixels, int64_t channels, float* points,
                                   int64_t plane) {
  ForLanes(channels, [&](auto lanes) {
    TransformSquare<4, 6, OutputWeight>(
        [&](int i) { return lanes.Load(pixels[i]); },
        [&](int i, Vec value) { lanes.Store(value, points + i * plane); });
  });
}

HWY_FLATTEN CollectedEnergy CollectTaps(InRows points, OutRows taps, int64_t channels, bool adds) {
  Vec of_points = Splat(0), of_taps = Splat(0), of_least = Splat(0);
  const auto is_measured = [](int point) { return point == 0 || point == 3 || point == 5; };
  ForLanes(channels, [&](auto lanes) {
    Vec least = Splat(INFINITY);
    TransformSquare<6, 3, TapWeight>(
        [&](int i) {
          const Vec sum = lanes.Load(points.data + i * points.stride, 0);
          if (is_measured(i / 6) && is_measured(i % 6)) of_points = hn::MulAdd(sum, sum, of_points);
          return sum;
        },
        [&](int i, Vec value) {
          float* to = taps.data + i * taps.stride;
          if (adds) value = hn::Add(value, lanes.Load(to, 0));
          lanes.Store(value, to);
          const Vec square = hn::Mul(value, value);
          of_taps = hn::Add(of_taps, square);
          least = hn::Min(least, square);
        });
    of_least = hn::Add(of_least, least);
  });
  return {hn::ReduceSum(kFloats, of_points), hn::ReduceSum(kFloats, of_taps),
          hn::ReduceSum(kFloats, of_least)};
}

HWY_INLINE float SumOver(int64_t n, auto term) {
  Vec sum = Splat(0);
  ForLanes(n, [&](auto lanes) { sum = hn::Add(sum, term(lanes)); });
  return hn::ReduceSum(kFloats, sum);
}

void SoftmaxGradient(const float* y, float* dy, int64_t n) {
  const Vec mean =
      Splat(SumOver(n, [&](auto lanes) { return hn::Mul(lanes.Load(y, 0), lanes.Load(dy)); }));
  ForLanes(n, [&](auto lanes) {
    lanes.Store(hn::Mul(lanes.Load(y), hn::Sub(lanes.Load(dy), mean)), dy);
  });
}

// With u the normalized row and g = dy * scale, dx is g less its parts along u and, if the norm
// centers, along a constant row, over the deviation.
HWY_FLATTEN void NormGradient(const NormGradientRow& given, int64_t n) {
  const NormGradientRow row = given;
  const auto mean_of = [&](auto term) { return SumOver(n, term) / static_cast<float>(n); };
  RowMoments moments;
  if (row.grad.centers) moments.Center(row.x, n);
  moments.MeasureDeviation(row.x, n, row.grad.epsilon);
  const auto scaled = [&](auto lanes) {
    return hn::Mul(lanes.Load(row.dy, 0), lanes.Load(row.scale));
  };
  const Vec level = Splat(row.grad.centers ? mean_of(scaled) : 0),
            slope = Splat(mean_of([&](auto lanes) {
              return hn::Mul(scaled(lanes), moments.Normalized(row.x, lanes));
            }));
  ForLanes(n, [&](auto lanes) {
    const Vec unit = moments.Normalized(row.x, lanes), dy = lanes.Load(row.dy);
    lanes.Store(hn::MulAdd(dy, unit, lanes.Load(row.dscale)), row.dscale);
    lanes.Store(hn::Add(dy, lanes.Load(row.dbias)), row.dbias);
    lanes.Store(hn::Mul(hn::NegMulAdd(unit, slope, hn::Sub(scaled(lanes), level)),
                        Splat(moments.inverse_deviation)),
                row.dx);
  });
}

void Update(const UpdateRow& given, int64_t n) {
  const UpdateRow row = given;
  const bool is_adam = row.update.rule == UpdateRule::kAdam;
  const auto share_seen = [&](double keep) {
    return is_adam ? static_cast<float>(1 - std::pow(keep, row.step)) : 1;
  };
  const Vec keep = Splat(row.update.momentum), keep_square = Splat(row.update.square_decay),
            take = Splat(is_adam ? 1 - row.update.momentum : 1),
            take_square = Splat(1 - row.update.square_decay),
            rate = Splat(row.rate / share_seen(row.update.momentum)),
            unbias = Splat(1 / std::sqrt(share_seen(row.update.square_decay))),
            epsilon = Splat(row.update.epsilon),
            shrink = Splat(1 - row.rate * row.update.weight_decay);
  ForLanes(n, [&](auto lanes) {
    const Vec dw = lanes.Load(row.dw);
    Vec direction = dw;
    if (row.velocity != nullptr) {
      direction = hn::MulAdd(lanes.Load(row.velocity), keep, hn::Mul(dw, take));
      lanes.Store(direction, row.next_velocity);
    }
    if (is_adam) {
      const Vec square = hn::MulAdd(lanes.Load(row.mean_square), keep_square,
                                    hn::Mul(hn::Mul(dw, take_square), dw));
      lanes.Store(square, row.next_mean_square);
      direction = hn::Div(direction, hn::MulAdd(hn::Sqrt(square), unbias, epsilon));
    }
    lanes.Store(hn::NegMulAdd(direction, rate, hn::Mul(lanes.Load(row.w), shrink)), row.next_w);
  });
}

}  // namespace

const TrainingLoops* TrainingTable() {
  static constexpr TrainingLoops kTable = {MultiplyOuter,   TransformGradient, CollectTaps,
                                           SoftmaxGradient, NormGradient,      Update};
  return &kTable;
}

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grapnel::cpu {

HWY_EXPORT(TrainingTable);

const TrainingLoops& Training() { return *HWY_DYNAMIC_DISPATCH(TrainingTable)(); }

}  // namespace grapnel::cpu
#endif
