#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "graph/types/cast_element.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/strided.h"
#include "kernels/cpu/vector/rows.h"

// Comparisons, logic, select, casts, logarithms, powers, running sums and the arithmetic of
// indices. A model builds its attention mask and positions from these, once a run, so plain
// threaded loops are enough.

namespace grapnel::cpu {
namespace {

// Calls `visit` with a zero of the type that stores a bool, an index or a float.
std::optional<Prepared> InCommonType(DType dtype, auto visit) {
  if (dtype == DType::kBool) return visit(uint8_t{});
  if (dtype == DType::kI32) return visit(int32_t{});
  if (dtype == DType::kI64) return visit(int64_t{});
  if (dtype == DType::kF32) return visit(float{});
  return std::nullopt;
}

struct TypedLoopKernels {
  const Task& task;

  StridedView Spread(int operand) const {
    return StridedView::Broadcasting(task.InSizes(operand), task.OutSizes());
  }

  template <typename From, typename To>
  Prepared MapWith(auto loop) const {
    return Infallible([loop, count = task.Elements()](const Buffers& buffers) {
      ParallelFor(count, 1, [&](int64_t begin, int64_t end, int) {
        loop(static_cast<const From*>(buffers.in[0]) + begin,
             static_cast<To*>(buffers.out[0]) + begin, end - begin);
      });
    });
  }
  template <typename From, typename To>
  Prepared Map(auto function) const {
    return MapWith<From, To>(
        [function](const From* x, To* y, int64_t n) { std::transform(x, x + n, y, function); });
  }

  // Calls combine(a, b, y) on each element of the first two operands and the output.
  template <typename A, typename B, typename Y>
  auto Pairs(auto combine) const {
    return [combine, views = PairedViews(Spread(0), Spread(1))](const Buffers& buffers) {
      views.ForEachRun([&](int64_t position, int64_t first, int64_t second, int64_t length) {
        const A* a = static_cast<const A*>(buffers.in[0]) + first;
        const B* b = static_cast<const B*>(buffers.in[1]) + second;
        Y* y = static_cast<Y*>(buffers.out[0]) + position;
        const int64_t a_step = views.first_step(), b_step = views.second_step();
        for (int64_t i = 0; i < length; ++i) combine(a[i * a_step], b[i * b_step], y[i]);
      });
    };
  }

  template <typename T, typename Y = uint8_t>
  Prepared Combine(auto function) const {
    return Infallible(Pairs<T, T, Y>([function](T a, T b, Y& y) { y = function(a, b); }));
  }

  // Indices are combined as unsigned numbers, which wrap around as the reference does.
  Prepared Wrapping(auto function) const {
    return task.in[0].dtype() == DType::kI32 ? Combine<uint32_t, uint32_t>(function)
                                             : Combine<uint64_t, uint64_t>(function);
  }

  std::optional<Prepared> operator()(const op::Binary& binary) const {
    using enum BinaryKind;
    const BinaryKind kind = binary.kind;
    if (kind == kAdd) return Wrapping(std::plus());
    if (kind == kSub) return Wrapping(std::minus());
    if (kind == kMul) return Wrapping(std::multiplies());
    if (kind == kPow)
      return Combine<float, float>(
          [](double a, double b) { return static_cast<float>(std::pow(a, b)); });
    if (kind == kAnd) return Combine<uint8_t>(std::logical_and());
    if (kind == kOr) return Combine<uint8_t>(std::logical_or());
    return InCommonType(task.in[0].dtype(), [&]<typename T>(T) -> std::optional<Prepared> {
      if (kind == kMin) return Combine<T, T>([](T a, T b) { return std::min(a, b); });
      if (kind == kMax) return Combine<T, T>([](T a, T b) { return std::max(a, b); });
      if (kind == kEqual) return Combine<T>(std::equal_to());
      if (kind == kNotEqual) return Combine<T>(std::not_equal_to());
      if (kind == kLess) return Combine<T>(std::less());
      if (kind == kLessEqual) return Combine<T>(std::less_equal());
      if (kind == kGreater) return Combine<T>(std::greater());
      if (kind == kGreaterEqual) return Combine<T>(std::greater_equal());
      return std::nullopt;
    });
  }

  Prepared operator()(const op::Unary& unary) const {
    if (unary.kind == UnaryKind::kNot) return Map<uint8_t, uint8_t>(std::logical_not());
    // In doubles, as the reference: a bucket of positions is a logarithm that is rounded down.
    if (unary.kind == UnaryKind::kLog)
      return Map<float, float>([](double x) { return static_cast<float>(std::log(x)); });
    const auto negate = [keeps_positive = unary.kind == UnaryKind::kAbs](int64_t x) {
      return keeps_positive && x > 0 ? static_cast<uint64_t>(x) : -static_cast<uint64_t>(x);
    };
    return task.in[0].dtype() == DType::kI32 ? Map<int32_t, uint32_t>(negate)
                                             : Map<int64_t, uint64_t>(negate);
  }

  std::optional<Prepared> operator()(const op::Cast& cast) const {
    if (cast.to == DType::kF16) return MapWith<float, _Float16>(Rows().to_f16);
    if (cast.to == DType::kF32 && task.in[0].dtype() == DType::kF16)
      return MapWith<_Float16, float>(Rows().from_f16);
    if (cast.to == DType::kBf16) return Map<float, Bf16>([](float x) { return Bf16(x); });
    const auto from = [&]<typename T>(T) {
      if (cast.to == DType::kI32)
        return Map<T, int32_t>([](T x) { return CastElement<int32_t>(x); });
      if (cast.to == DType::kI64)
        return Map<T, int64_t>([](T x) { return CastElement<int64_t>(x); });
      return cast.to == DType::kBool
                 ? Map<T, uint8_t>([](T x) { return static_cast<float>(x) != 0; })
                 : Map<T, float>([](T x) { return static_cast<float>(x); });
    };
    if (task.in[0].dtype() == DType::kF16) return from(_Float16{});
    if (task.in[0].dtype() == DType::kBf16) return from(Bf16{});
    return InCommonType(task.in[0].dtype(), from);
  }

  template <typename T, typename Total>
  Prepared RunningSums(const op::CumulativeSum& sum) const {
    const Ints sizes = task.InSizes(0);
    const int axis = *ResolveAxis(task.in[1].KnownInts()->front(), std::ssize(sizes));
    const int64_t size = sizes[axis], inner = Product(sizes, axis + 1),
                  lines = task.Elements() / size;
    return Infallible([=](const Buffers& buffers) {
      const auto* x = static_cast<const T*>(buffers.in[0]);
      auto* y = static_cast<T*>(buffers.out[0]);
      ParallelFor(lines, size, [&](int64_t begin, int64_t end, int) {
        for (int64_t line = begin; line < end; ++line) {
          const int64_t first = line / inner * size * inner + line % inner;
          Total total = 0;
          for (int64_t k = 0; k < size; ++k) {
            const int64_t at = first + (sum.reverse ? size - 1 - k : k) * inner;
            const Total before = std::exchange(total, total + x[at]);
            y[at] = static_cast<T>(sum.exclusive ? before : total);
          }
        }
      });
    });
  }
  Prepared operator()(const op::CumulativeSum& sum) const {
    if (task.in[0].dtype() == DType::kF32) return RunningSums<float, double>(sum);
    return task.in[0].dtype() == DType::kI32 ? RunningSums<uint32_t, uint32_t>(sum)
                                             : RunningSums<uint64_t, uint64_t>(sum);
  }

  // The second choice is copied whole, and then overwritten where the condition holds.
  template <typename Word>
  Prepared Choose() const {
    const auto overwrite = Pairs<uint8_t, Word, Word>(
        [](uint8_t condition, Word chosen, Word& y) { y = condition != 0 ? chosen : y; });
    const PairedViews otherwise(Spread(2), StridedView::Dense(task.OutSizes()));
    return Infallible([overwrite, otherwise](const Buffers& buffers) {
      otherwise.Copy(buffers.in[2], buffers.out[0], sizeof(Word));
      overwrite(buffers);
    });
  }
  Prepared operator()(const op::Select&) const {
    const int64_t bytes = SizeOf(task.out[0].dtype);
    if (bytes <= 2) return bytes == 1 ? Choose<uint8_t>() : Choose<uint16_t>();
    return bytes == 4 ? Choose<uint32_t>() : Choose<uint64_t>();
  }
};

}  // namespace

std::optional<Prepared> TypedLoops(const Task& task) {
  return VisitIfHandled<Prepared>(TypedLoopKernels{task}, task.op);
}

}  // namespace grapnel::cpu
