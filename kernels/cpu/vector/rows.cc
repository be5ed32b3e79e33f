#include "kernels/cpu/vector/rows.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "kernels/cpu/vector/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vector/rows.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/quantized/byte_math.h"
#include "kernels/cpu/vector/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace grapnel::cpu::HWY_NAMESPACE {

HWY_INLINE const float* Advance(const float* row, int64_t n) {
  return row == nullptr ? nullptr : row + n;
}

// So many rows go through a long function in step. Each takes three registers.
constexpr int kRowsInStep = kLanes == 16 ? 8 : 4;

HWY_NOINLINE HWY_FLATTEN void MapRows(UnaryKind kind, float alpha, InRows x, OutRows y,
                                      int64_t rows, int64_t n) {
  const bool is_long = WithLongFunction(kind, [=](auto f) {
    ForRowGroups<kRowsInStep>(rows, [=](int64_t row, auto count) {
      constexpr int kCount = decltype(count)::value;
      ForLanes(n, [=](auto lanes) {
        const auto results =
            f(InStep<kCount>([&](int i) { return lanes.Load(x.data + (row + i) * x.stride); }));
        Unroll<kCount>([&](auto i) { lanes.Store(results[i], y.data + (row + i) * y.stride); });
      });
    });
  });
  if (is_long) return;
  WithUnary(kind, alpha, [=](auto f) {
    for (int64_t row = 0; row < rows; ++row) {
      ForLanes(n, [=](auto lanes) {
        lanes.Store(f(lanes.Load(x.data + row * x.stride)), y.data + row * y.stride);
      });
    }
  });
}

// One long row is taken as rows of a vector each.
void Unary(UnaryKind kind, float alpha, const float* x, float* y, int64_t n) {
  const int64_t rows = WithLongFunction(kind, [](auto) {}) ? n / kLanes : 0, done = rows * kLanes;
  if (rows > 0) MapRows(kind, alpha, {x, kLanes}, {y, kLanes}, rows, kLanes);
  if (done < n) MapRows(kind, alpha, {x + done}, {y + done}, 1, n - done);
}

void Activate(UnaryKind kind, float alpha, OutRows y, int64_t rows, int64_t n) {
  if (y.stride == n || rows == 1) return Unary(kind, alpha, y.data, y.data, rows * n);
  MapRows(kind, alpha, {y.data, y.stride}, y, rows, n);
}

HWY_FLATTEN void Binary(BinaryKind kind, float alpha, const float* a, bool a_steps, const float* b,
                        bool b_steps, float* y, int64_t n) {
  const Vec first = Splat(*a), second = Splat(*b);
  WithBinary(kind, alpha, [=](auto f) {
    ForLanes(n, [=](auto lanes) {
      lanes.Store(f(a_steps ? lanes.Load(a) : first, b_steps ? lanes.Load(b) : second), y);
    });
  });
}

HWY_FLATTEN void FillWhere(const uint8_t* flags, bool filled, float fill, float* y, int64_t n) {
  const ByteReader bytes(0, /*is_signed=*/false);
  ForLanes(n, [&](auto lanes) {
    const auto is_false = hn::Eq(bytes.Load(lanes, flags), Splat(0));
    lanes.Store(hn::IfThenElse(filled ? hn::Not(is_false) : is_false, Splat(fill), lanes.Load(y)),
                y);
  });
}

void Affine(const AffineTerms& given, const float* x, float* y, int64_t rows, int64_t n) {
  AffineTerms terms = given;
  const bool rectifies = terms.activation == UnaryKind::kRelu;
  for (int64_t row = 0; row < rows; ++row, terms.side = Advance(terms.side, n)) {
    ForLanes(n, [&](auto lanes) {
      Vec value = lanes.Load(x + row * n);
      if (terms.center) value = hn::Sub(value, lanes.Load(terms.center));
      const Vec scale = terms.scale ? lanes.Load(terms.scale) : Splat(terms.uniform_scale);
      value = terms.bias && !terms.bias_last ? hn::MulAdd(value, scale, lanes.Load(terms.bias))
                                             : hn::Mul(value, scale);
      if (terms.side) value = hn::MulAdd(lanes.Load(terms.side), Splat(terms.side_scale), value);
      if (terms.bias && terms.bias_last) value = hn::Add(value, lanes.Load(terms.bias));
      lanes.Store(rectifies ? Relu(value) : value, y + row * n);
    });
  }
  if (!rectifies && terms.activation != UnaryKind::kIdentity)
    Unary(terms.activation, terms.alpha, y, y, rows * n);
}

HWY_FLATTEN void ScaleAndShift(InRows x, OutRows y, int64_t rows, int64_t n, const float* scale,
                               const float* bias, UnaryKind activation, float alpha) {
  const Clamp clamp(activation);
  for (int64_t row = 0; row < rows; ++row) {
    ForLanes(n, [&](auto lanes) {
      lanes.Store(clamp(hn::MulAdd(lanes.Load(x.data + row * x.stride), lanes.Load(scale),
                                   lanes.Load(bias))),
                  y.data + row * y.stride);
    });
  }
  if (!IsClamp(activation)) Activate(activation, alpha, y, rows, n);
}

// A longer row is summed in halves, which keeps the rounding error logarithmic in its length.
constexpr int64_t kLongestRunningSum = 1024;

HWY_NOINLINE float Sum(const float* x, int64_t n) {
  if (n > kLongestRunningSum) return Sum(x, n / 2) + Sum(x + n / 2, n - n / 2);
  Vec total = Splat(0);
  ForLanes(n, [&](auto lanes) { total = hn::Add(total, lanes.Load(x, 0)); });
  return hn::ReduceSum(kFloats, total);
}

HWY_FLATTEN double SumInDouble(const float* x, int64_t n) { return WideSumOf(x, n); }

float Extreme(bool smallest, const float* x, int64_t n) {
  Vec best = Splat(*x);
  ForLanes(n, [&](auto lanes) {
    best = smallest ? Smaller(lanes.Load(x, *x), best) : Larger(lanes.Load(x, *x), best);
  });
  if (!hn::AllFalse(kFloats, hn::IsNaN(best))) return NAN;
  return smallest ? hn::ReduceMin(kFloats, best) : hn::ReduceMax(kFloats, best);
}

void AddRows(const float* x, int64_t rows, int64_t n, float* sums) {
  for (int64_t row = 0; row < rows; ++row, x += n) {
    ForLanes(n, [=](auto lanes) { lanes.Store(hn::Add(lanes.Load(sums), lanes.Load(x)), sums); });
  }
}

HWY_FLATTEN void AddRowsInDouble(const float* x, int64_t rows, int64_t n, double* totals) {
  // So many rows are summed in registers. The processor prefetches along each of them.
  constexpr int64_t kRowsAtOnce = 16;
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    const int64_t last = std::min(first + kRowsAtOnce, rows);
    ForLanes(n, [&](auto lanes) {
      WideSum sum;
      for (int64_t row = first; row < last; ++row) sum.Add(lanes.Load(x + row * n));
      double columns[kLanes];
      hn::StoreU(sum.lower, WideSum::kDoubles, columns);
      hn::StoreU(sum.upper, WideSum::kDoubles, columns + kLanes / 2);
#pragma omp simd
      for (size_t i = 0; i < lanes.count; ++i) totals[lanes.at + i] += columns[i];
    });
  }
}

void AddMoments(const float* x, const float* center, int64_t rows, int64_t n, float* sums,
                float* products) {
  for (int64_t row = 0; row < rows; ++row, x += n) {
    ForLanes(n, [=](auto lanes) {
      const Vec deviation = hn::Sub(lanes.Load(x), lanes.Load(center));
      lanes.Store(hn::Add(lanes.Load(sums), deviation), sums);
      lanes.Store(hn::MulAdd(deviation, deviation, lanes.Load(products)), products);
    });
  }
}

HWY_INLINE Vec MaskedGradient(const GradientRows& in, int64_t offset, auto lanes) {
  const Vec dy = lanes.Load(in.dy + offset);
  return in.mask ? hn::IfThenElseZero(hn::Gt(lanes.Load(in.mask + offset), Splat(0)), dy) : dy;
}

void AddGradientMoments(const GradientRows& given, float* masked, int64_t rows, int64_t n,
                        float* sums, float* products) {
  const GradientRows in = given;
  for (int64_t offset = 0; offset < rows * n; offset += n) {
    ForLanes(n, [&](auto lanes) {
      const Vec dy = MaskedGradient(in, offset, lanes);
      const Vec deviation = hn::Sub(lanes.Load(in.x + offset), lanes.Load(in.mean));
      if (masked) lanes.Store(dy, masked + offset);
      lanes.Store(hn::Add(lanes.Load(sums), dy), sums);
      lanes.Store(hn::MulAdd(dy, deviation, lanes.Load(products)), products);
    });
  }
}

void CombineGradient(const GradientRows& given, const float* a, const float* b, const float* c,
                     float* dx, int64_t rows, int64_t n) {
  const GradientRows in = given;
  for (int64_t offset = 0; offset < rows * n; offset += n) {
    ForLanes(n, [&](auto lanes) {
      const Vec rest = b ? hn::MulAdd(hn::Sub(lanes.Load(in.x + offset), lanes.Load(in.mean)),
                                      lanes.Load(b), lanes.Load(c))
                         : Splat(0);
      lanes.Store(hn::MulAdd(MaskedGradient(in, offset, lanes), lanes.Load(a), rest), dx + offset);
    });
  }
}

HWY_INLINE Vec TapValue(const Taps& taps, int64_t tap, auto lanes) {
  return taps.w ? hn::Add(lanes.Load(taps.x[tap]), lanes.Load(taps.w[tap]))
                : lanes.Load(taps.x[tap]);
}

void WindowMax(const Taps& given, float* y, int64_t n) {
  const Taps taps = given;
  ForLanes(n, [&](auto lanes) {
    Vec best = Splat(taps.w ? -FLT_MAX : -INFINITY);
    for (int64_t tap = 0; tap < taps.count; ++tap) {
      const Vec value = TapValue(taps, tap, lanes);
      best = taps.w ? hn::IfThenElse(hn::Gt(value, best), value, best) : Larger(value, best);
    }
    lanes.Store(best, y);
  });
}

void WindowSum(const Taps& given, float scale, float* y, int64_t n) {
  const Taps taps = given;
  ForLanes(n, [&](auto lanes) {
    Vec total = Splat(0);
    for (int64_t tap = 0; tap < taps.count; ++tap) total = hn::Add(total, lanes.Load(taps.x[tap]));
    lanes.Store(hn::Mul(total, Splat(scale)), y);
  });
}

void RouteToMax(const Taps& given, const float* dy, float* const* targets, int64_t n) {
  const Taps taps = given;
  const hn::RebindToSigned<decltype(kFloats)> integers;
  const auto tag = [&](int64_t tap) { return hn::Set(integers, static_cast<int32_t>(tap)); };
  ForLanes(n, [&](auto lanes) {
    Vec best = Splat(-FLT_MAX);
    auto winner = tag(taps.count);
    for (int64_t tap = 0; tap < taps.count; ++tap) {
      const Vec value = TapValue(taps, tap, lanes);
      const auto wins = hn::Gt(value, best);
      best = hn::IfThenElse(wins, value, best);
      winner = hn::IfThenElse(hn::RebindMask(integers, wins), tag(tap), winner);
    }
    const Vec gradient = lanes.Load(dy);
    for (int64_t tap = 0; tap <= taps.count && targets[tap] != nullptr; ++tap) {
      const Vec share =
          hn::IfThenElseZero(hn::RebindMask(kFloats, hn::Eq(winner, tag(tap))), gradient);
      lanes.Store(hn::Add(lanes.Load(targets[tap]), share), targets[tap]);
    }
  });
}

// A row's moments end in sums across lanes, divisions and a root, which take over a hundred cycles.
// Each step is taken for several rows before the next, so that those waits overlap.
HWY_FLATTEN void Normalize(const NormTerms& given, const float* x, float* y, int64_t rows,
                           int64_t n) {
  constexpr int64_t kMostRows = 8, kCachedFloats = 4096;
  const NormTerms terms = given;
  const int64_t at_once = std::clamp<int64_t>(kCachedFloats / n, 1, kMostRows);
  for (; rows > 0; rows -= at_once, x += at_once * n, y += at_once * n) {
    const int64_t count = std::min(rows, at_once);
    RowMoments moments[kMostRows];
    for (int64_t i = 0; i < count && terms.centers; ++i) moments[i].Center(x + i * n, n);
    for (int64_t i = 0; i < count; ++i) moments[i].MeasureDeviation(x + i * n, n, terms.epsilon);
    for (int64_t i = 0; i < count; ++i) {
      const RowMoments row = moments[i];
      ForLanes(n, [&](auto lanes) {
        const Vec normal = row.Normalized(x + i * n, lanes);
        lanes.Store(hn::MulAdd(normal, lanes.Load(terms.scale), lanes.Load(terms.bias)), y + i * n);
      });
    }
  }
}

// Subtracting the maximum keeps every exponential at most 1. They are all made 2^32 times larger,
// which the division undoes, so that PowerOfTwo() need not give a subnormal number. The maximum may
// miss a NaN, which still spreads through the sum.
template <int kCount>
HWY_INLINE uint64_t SoftmaxInStep(InRows x, InRows addend, OutRows y, int64_t n,
                                  float least_exponent) {
  auto largest = InStep<kCount>([](int) { return Splat(-INFINITY); });
  ForLanes(n, [&](auto lanes) {
    largest = InStep<kCount>([&](int i) {
      Vec value = lanes.Load(x.data + i * x.stride, -INFINITY);
      if (addend.data != nullptr) {
        value = hn::Add(value, lanes.Load(addend.data + i * addend.stride));
        lanes.Store(value, y.data + i * y.stride);
      }
      return hn::Max(largest[i], value);
    });
  });
  if (addend.data != nullptr) x = {y.data, y.stride};
  largest = InStep<kCount>([&](int i) { return hn::MaxOfLanes(kFloats, largest[i]); });
  auto sums = InStep<kCount>([](int) { return Splat(0); });
  ForLanes(n, [&](auto lanes) {
    const auto exponents = InStep<kCount>([&](int i) {
      return AtLeast(hn::Sub(lanes.Load(x.data + i * x.stride, -INFINITY), largest[i]),
                     least_exponent);
    });
    const auto powers = PowerOfTwo(exponents, kLog2OfE, 32);
    sums = InStep<kCount>([&](int i) {
      const Vec power = hn::IfThenZeroElse(hn::Eq(exponents[i], Splat(least_exponent)), powers[i]);
      lanes.Store(power, y.data + i * y.stride);
      return hn::Add(sums[i], power);
    });
  });
  uint64_t nan_rows = 0;
  const auto shares = InStep<kCount>([&](int i) {
    const float sum =
        n > kLongestRunningSum ? Sum(y.data + i * y.stride, n) : hn::ReduceSum(kFloats, sums[i]);
    nan_rows |= uint64_t{std::isnan(sum)} << i;
    return Splat(1 / sum);
  });
  ForLanes(n, [&](auto lanes) {
    Unroll<kCount>([&](auto i) {
      float* row = y.data + i * y.stride;
      lanes.Store(hn::Mul(lanes.Load(row), shares[i]), row);
    });
  });
  return nan_rows;
}

HWY_FLATTEN uint64_t Softmax(InRows x, InRows addend, OutRows y, int64_t rows, int64_t n,
                             float least_exponent) {
  uint64_t nan_rows = 0;
  ForRowGroups<kRowsInStep / 2>(rows, [&](int64_t row, auto count) {
    nan_rows |= SoftmaxInStep<decltype(count)::value>(x.From(row), addend.From(row), y.From(row), n,
                                                      least_exponent)
                << row;
  });
  return nan_rows;
}

// y = x * base^-beta, as exp(-beta * log(base)). The planner sees to it that the base is positive.
HWY_FLATTEN void LocalResponse(const op::Lrn& given, const float* x, float* y, int64_t n,
                               float* squares) {
  const op::Lrn lrn = given;
  std::fill_n(squares, lrn.radius, 0);
  ForLanes(n, [&](auto lanes) {
    lanes.Store(hn::Mul(lanes.Load(x), lanes.Load(x)), squares + lrn.radius);
  });
  std::fill_n(squares + lrn.radius + n, lrn.radius, 0);
  ForLanes(n, [&](auto lanes) {
    Vec sum = Splat(0);
    for (int64_t i = 0; i <= 2 * lrn.radius; ++i) sum = hn::Add(sum, lanes.Load(squares + i));
    const Vec base = hn::MulAdd(sum, Splat(lrn.alpha), Splat(lrn.bias)),
              log = hn::IfThenElse(hn::IsFinite(base), hn::Log(kFloats, base), base);
    lanes.Store(hn::Mul(lanes.Load(x), Exp(hn::Mul(log, Splat(-lrn.beta)))), y);
  });
}

// From AVX2 on, each conversion is one instruction. Elsewhere it is a call.
void ToF16(const float* x, _Float16* y, int64_t n) {
  for (int64_t i = 0; i < n; ++i) y[i] = static_cast<_Float16>(x[i]);
}
void FromF16(const _Float16* x, float* y, int64_t n) {
  for (int64_t i = 0; i < n; ++i) y[i] = static_cast<float>(x[i]);
}

const RowKernels* Table() {
  static constexpr RowKernels kTable = {Unary,
                                        Activate,
                                        Binary,
                                        FillWhere,
                                        Affine,
                                        ScaleAndShift,
                                        Sum,
                                        SumInDouble,
                                        Extreme,
                                        AddRows,
                                        AddRowsInDouble,
                                        AddMoments,
                                        AddGradientMoments,
                                        CombineGradient,
                                        WindowMax,
                                        WindowSum,
                                        RouteToMax,
                                        Normalize,
                                        Softmax,
                                        LocalResponse,
                                        ToF16,
                                        FromF16};
  return &kTable;
}

}  // namespace grapnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace grapnel::cpu {

HWY_EXPORT(Table);

const RowKernels& Rows() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

}  // namespace grapnel::cpu
#endif
