#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/cpu/families.h"
#include "kernels/cpu/vector/column_sums.h"
#include "kernels/cpu/vector/rows.h"
#include "plan/tables/kernel_tables.h"

namespace grapnel::cpu {
namespace {

// A few long rows, as in split attention. Threads share out stretches of columns, whose totals stay
// in the first cache.
constexpr int64_t kStretchColumns = 512;

Kernel FewRowsSumKernel(ReducedExtents size, double scale) {
  const int64_t stretches = CeilDiv(size.inner, kStretchColumns);
  return Infallible([=](const Buffers& buffers) {
    const auto sum = [&](int64_t begin, int64_t end, int) {
      std::array<double, kStretchColumns> totals{};
      for (int64_t i = begin; i < end; ++i) {
        const int64_t outer = i / stretches, first = i % stretches * kStretchColumns,
                      n = std::min(kStretchColumns, size.inner - first);
        totals.fill(0);
        for (int64_t row = outer * size.reduced; row < (outer + 1) * size.reduced; ++row)
          Rows().add_rows_in_double(buffers.In(0) + row * size.inner + first, 1, n, totals.data());
        float* y = buffers.Out() + outer * size.inner + first;
#pragma omp simd
        for (int64_t c = 0; c < n; ++c) y[c] = static_cast<float>(totals[c] * scale);
      }
    };
    ParallelFor(size.outer * stretches, size.reduced * kStretchColumns, sum);
  });
}

Kernel SumKernel(ReducedExtents size, double scale) {
  if (size.reduced <= 16 && size.inner > 4 * kStretchColumns) return FewRowsSumKernel(size, scale);
  ScratchLayout scratch;
  const ColumnSums columns(size.inner, scratch);
  const auto run = [=](const Buffers& buffers) {
    const auto add = [&](int64_t row, int64_t rows, double* sums) {
      Rows().add_rows_in_double(buffers.In(0) + row * size.inner, rows, size.inner, sums);
    };
    const auto store = [&](int64_t i, const double* totals) {
      for (int64_t c = 0; c < size.inner; ++c)
        buffers.Out()[i * size.inner + c] = static_cast<float>(totals[c] * scale);
    };
    if (size.outer == 1 && size.inner > 1)
      return store(0, columns.OnAllThreads(size.reduced, buffers, add));
    ParallelFor(size.outer, size.reduced * size.inner, [&](int64_t begin, int64_t end, int part) {
      for (int64_t i = begin; i < end; ++i) {
        if (size.inner > 1) {
          store(i, columns.OnThread(part, i * size.reduced, (i + 1) * size.reduced, buffers, add));
        } else {
          buffers.Out()[i] = static_cast<float>(
              Rows().sum_in_double(buffers.In(0) + i * size.reduced, size.reduced) * scale);
        }
      }
    });
  };
  return Infallible(run, scratch.bytes());
}

Kernel ExtremeKernel(ReducedExtents size, bool smallest) {
  return Infallible([=](const Buffers& buffers) {
    ParallelFor(size.outer, size.reduced * size.inner, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        const float* x = buffers.In(0) + i * size.reduced * size.inner;
        float* y = buffers.Out() + i * size.inner;
        if (size.inner == 1) *y = Rows().extreme(smallest, x, size.reduced);
        for (int64_t row = 0; size.inner > 1 && row < size.reduced; ++row) {
          Rows().binary(smallest ? BinaryKind::kMin : BinaryKind::kMax, 0, row == 0 ? x : y, true,
                        x + row * size.inner, true, y, size.inner);
        }
      }
    });
  });
}

// Writes softmax(x), and returns the two numbers whose sum is x - log_softmax(x).
std::pair<float, float> SoftmaxRow(const float* x, float* y, int64_t n) {
  const RowKernels& rows = Rows();
  const float largest = rows.extreme(false, x, n);
  rows.binary(BinaryKind::kSub, 0, x, true, &largest, false, y, n);
  rows.unary(UnaryKind::kExp, 0, y, y, n);
  const float sum = rows.sum(y, n);
  rows.binary(BinaryKind::kDiv, 0, y, true, &sum, false, y, n);
  return {largest, std::log(sum)};
}

void LogSoftmaxRow(const float* x, float* y, int64_t n) {
  const auto [largest, log_sum] = SoftmaxRow(x, y, n);
  Rows().binary(BinaryKind::kSub, 0, x, true, &largest, false, y, n);
  Rows().binary(BinaryKind::kSub, 0, y, true, &log_sum, false, y, n);
}

template <typename Label>
absl::Status SparseCrossEntropy(const Buffers& buffers, int64_t rows, int64_t classes) {
  const auto* labels = static_cast<const Label*>(buffers.in[1]);
  for (int64_t row = 0; row < rows; ++row) {
    if (labels[row] < 0 || labels[row] >= classes)
      return Invalid("label ", labels[row], " is outside ", classes, " classes");
  }
  ParallelFor(rows, 4 * classes, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      const float* logits = buffers.In(0) + row * classes;
      float* gradient = buffers.Out(1) + row * classes;
      const auto [largest, log_sum] = SoftmaxRow(logits, gradient, classes);
      buffers.Out()[row] = log_sum - (logits[labels[row]] - largest);
      gradient[labels[row]] -= 1;
    }
  });
  return absl::OkStatus();
}

void DenseCrossEntropy(const Buffers& buffers, int64_t rows, int64_t classes) {
  ParallelFor(rows, 8 * classes, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      const float *logits = buffers.In(0) + row * classes, *labels = buffers.In(1) + row * classes;
      float* gradient = buffers.Out(1) + row * classes;
      LogSoftmaxRow(logits, gradient, classes);
      Rows().binary(BinaryKind::kMul, 0, gradient, true, labels, true, gradient, classes);
      buffers.Out()[row] = -Rows().sum(gradient, classes);
      SoftmaxRow(logits, gradient, classes);
      Rows().binary(BinaryKind::kSub, 0, gradient, true, labels, true, gradient, classes);
    }
  });
}

struct ReductionKernels {
  const Task& task;

  Prepared operator()(const op::Reduce& reduce) const {
    using enum ReduceKind;
    const ReducedExtents size = *ExtentsOfReduction(task.in);
    if (reduce.kind == kMax || reduce.kind == kMin) return ExtremeKernel(size, reduce.kind == kMin);
    return SumKernel(size, reduce.kind == kMean ? 1.0 / size.reduced : 1.0);
  }
  Prepared operator()(const op::BiasGrad&) const {
    return SumKernel({1, Product(task.InSizes(0)) / task.Elements(), task.Elements()}, 1);
  }
  Prepared operator()(const op::Softmax& softmax) const {
    return Infallible([softmax, count = task.Elements(),
                       n = task.Channels()](const Buffers& buffers) {
      ParallelFor(count / n, 4 * n, [&](int64_t begin, int64_t end, int) {
        constexpr float kLogOfLeastFloat = -104;
        const int64_t at_once = softmax.log ? 1 : 64;
        for (int64_t row = begin; row < end; row += at_once) {
          const float* x = buffers.In(0) + row * n;
          float* y = buffers.Out() + row * n;
          if (softmax.log) {
            LogSoftmaxRow(x, y, n);
          } else {
            Rows().softmax({x, n}, {}, {y, n}, std::min(at_once, end - row), n, kLogOfLeastFloat);
          }
        }
      });
    });
  }
  Prepared operator()(const op::CrossEntropy& entropy) const {
    const int64_t rows = task.OutSizes(1)[0], classes = task.OutSizes(1)[1];
    if (entropy.sparse) {
      auto* run = task.in[1].dtype() == DType::kI32 ? SparseCrossEntropy<int32_t>
                                                    : SparseCrossEntropy<int64_t>;
      return Kernel{[=](const Buffers& buffers) { return run(buffers, rows, classes); }};
    }
    return Infallible([=](const Buffers& buffers) { DenseCrossEntropy(buffers, rows, classes); });
  }
};

}  // namespace

std::optional<Prepared> Reductions(const Task& task) {
  return VisitIfHandled<Prepared>(ReductionKernels{task}, task.op);
}

}  // namespace grapnel::cpu
