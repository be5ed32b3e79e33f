#include "base/overloaded.h"
#include "base/status.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/threads/parallel.h"
#include "kernels/cpu/training/loops.h"
#include "kernels/cpu/vector/column_sums.h"
#include "kernels/cpu/vector/rows.h"
#include "kernels/draws.h"

// The single passes of a training step: a norm's gradient, an embedding's, a dropout's numbers, and
// the update.

namespace grapnel::cpu {
namespace {

struct TrainingPassKernels {
  const Task& task;

  Prepared operator()(const op::NormGrad& grad) const {
    const int64_t n = task.Channels(), rows = task.Elements() / n;
    ScratchLayout scratch;
    const ColumnSums columns(2 * n, scratch);
    const auto run = [=](const Buffers& buffers) {
      const double* totals =
          columns.OnAllThreads(rows, buffers, [&](int64_t first, int64_t count, float* sums) {
            const auto norm_gradient = Training().norm_gradient;
            for (int64_t at = first * n; at < (first + count) * n; at += n)
              norm_gradient({grad, buffers.In(0) + at, buffers.In(1) + at, buffers.In(2),
                             buffers.Out() + at, sums, sums + n},
                            n);
          });
      std::copy_n(totals, n, buffers.Out(1));
      std::copy_n(totals + n, n, buffers.Out(2));
    };
    return Infallible(run, scratch.bytes());
  }

  Prepared operator()(const op::Update& update) const {
    return Infallible([update, count = task.Elements()](const Buffers& buffers) {
      using enum op::Update::Operand;
      ParallelFor(count, 1, [&](int64_t begin, int64_t end, int) {
        const auto state = [&](int i) {
          return i < update.states() ? buffers.In(kVelocity + i) + begin : nullptr;
        };
        const auto next = [&](int i) {
          return i < update.states() ? buffers.Out(1 + i) + begin : nullptr;
        };
        Training().update(
            {update, *buffers.In(kRate), update.rule == UpdateRule::kAdam ? *buffers.In(kStep) : 0,
             buffers.In(kWeight) + begin, buffers.In(kGradient) + begin, state(0), state(1),
             buffers.Out() + begin, next(0), next(1)},
            end - begin);
      });
    });
  }

  // It adds whole rows. Threads share out the columns, since indices may repeat.
  Prepared operator()(const op::ScatterNd&) const {
    const int64_t count = task.Elements(), rows = task.OutSizes()[0], n = count / rows,
                  picks = Product(task.InSizes(1));
    return Kernel{[=, is_wide = task.in[1].dtype() == DType::kI64](const Buffers& buffers) {
      const auto index = [&](int64_t i) -> int64_t {
        return is_wide ? static_cast<const int64_t*>(buffers.in[1])[i]
                       : static_cast<const int32_t*>(buffers.in[1])[i];
      };
      for (int64_t i = 0; i < picks; ++i) {
        if (index(i) < -rows || index(i) >= rows)
          return Invalid("index ", index(i), " is outside an axis of ", rows);
      }
      ParallelFor(buffers.In(0) != buffers.Out() ? count : 0, 1,
                  [&](int64_t begin, int64_t end, int) {
                    std::copy(buffers.In(0) + begin, buffers.In(0) + end, buffers.Out() + begin);
                  });
      constexpr int64_t kLine = kAlignment / sizeof(float);
      ParallelFor(CeilDiv(n, kLine), picks * kLine, [&](int64_t begin, int64_t end, int) {
        const auto add_rows = Rows().add_rows;
        const Span columns{begin * kLine, std::min(end * kLine, n)};
        for (int64_t i = 0; i < picks; ++i) {
          const float* from = buffers.In(2) + i * n + columns.begin;
          float* to = buffers.Out() + (index(i) + (index(i) < 0 ? rows : 0)) * n + columns.begin;
          n == 1 ? void(*to += *from) : add_rows(from, 1, columns.size(), to);
        }
      });
      return absl::OkStatus();
    }};
  }

  Prepared operator()(const op::Random&) const {
    return Infallible(
        [next_seed = SeedsFor(task), count = task.Elements()](const Buffers& buffers) {
          ParallelFor(count, 4,
                      [seed = next_seed(), y = buffers.Out()](int64_t begin, int64_t end, int) {
                        for (int64_t i = begin; i < end; ++i) y[i] = UniformDraw(seed, i);
                      });
        });
  }
};

}  // namespace

std::optional<Prepared> TrainingPasses(const Task& task) {
  return VisitIfHandled<Prepared>(TrainingPassKernels{task}, task.op);
}

}  // namespace grapnel::cpu
