#include <algorithm>
#include <cmath>

#include "graph/standard_bodies.h"
#include "kernels/cpu/column_sums.h"
#include "kernels/cpu/epilogue.h"

namespace grapnel::cpu {
namespace {

// Writes the mean and the biased variance. One pass is accurate because it sums deviations from
// the mean of a few evenly spaced rows, which is near the true mean however far that is from zero.
void MeasureBatch(const ColumnSums& columns, const Buffers& buffers, int64_t rows, int64_t n,
                  float* mean, float* variance) {
  const float* x = buffers.In(0);
  const int64_t samples = std::min<int64_t>(rows, 32);
  const double* sampled =
      columns.OnThread(0, 0, samples, buffers, [&](int64_t, int64_t, double* sums) {
        for (int64_t i = 0; i < samples; ++i)
          Rows().add_rows_in_double(x + (2 * i + 1) * rows / (2 * samples) * n, 1, n, sums);
      });
  for (int64_t c = 0; c < n; ++c) mean[c] = static_cast<float>(sampled[c] / samples);
  const double* totals =
      columns.OnAllThreads(rows, buffers, [&](int64_t row, int64_t count, float* sums) {
        Rows().add_moments(x + row * n, mean, count, n, sums, sums + n);
      });
  for (int64_t c = 0; c < n; ++c) {
    const double shift = totals[c] / rows;
    mean[c] = static_cast<float>(mean[c] + shift);
    variance[c] = static_cast<float>(std::max(totals[n + c] / rows - shift * shift, 0.0));
  }
}

struct NormalizationKernels {
  const Task& task;

  Prepared operator()(op::Lrn lrn) const {
    const int64_t n = task.Channels(), rows = task.Elements() / n;
    lrn.radius = std::min(lrn.radius, n);
    const int64_t padded = RoundUp(n + 2 * lrn.radius, kAlignment / sizeof(float));
    ScratchLayout scratch;
    const int64_t squares_at = scratch.ReserveFloats(padded * task.threads);
    const auto run = [=](const Buffers& buffers) {
      ParallelFor(rows, n * (2 * lrn.radius + 1), [&](int64_t begin, int64_t end, int part) {
        const RowKernels& loops = Rows();
        for (int64_t row = begin; row < end; ++row)
          loops.local_response(lrn, buffers.In(0) + row * n, buffers.Out() + row * n, n,
                               buffers.Scratch(squares_at) + part * padded);
      });
    };
    return Infallible(run, scratch.bytes());
  }

  Prepared operator()(const op::BatchNorm& norm) const {
    const int64_t n = task.Channels(), rows = task.Elements() / n;
    ScratchLayout scratch;
    const ColumnSums columns(2 * n, scratch);
    const int64_t factors_at = scratch.ReserveFloats(n);
    const auto run = [=, pass = EpiloguePass(task)](const Buffers& buffers) -> absl::Status {
      float *mean = buffers.Out(3), *variance = buffers.Out(4),
            *factors = buffers.Scratch(factors_at);
      if (norm.training) {
        MeasureBatch(columns, buffers, rows, n, mean, variance);
      } else {
        std::copy_n(buffers.In(3), n, mean);
        std::copy_n(buffers.In(4), n, variance);
      }
      const float weight = norm.training ? norm.average_factor : 1;
      const double unbias =
          norm.training ? static_cast<double>(rows) / std::max<int64_t>(rows - 1, 1) : 1;
      for (int64_t c = 0; c < n; ++c) {
        const auto blend = [&](int old, double now) {
          return weight == 1 ? now : (1 - weight) * buffers.In(old)[c] + weight * now;
        };
        buffers.Out(1)[c] = static_cast<float>(blend(3, mean[c]));
        buffers.Out(2)[c] = static_cast<float>(blend(4, variance[c] * unbias));
        factors[c] = buffers.In(1)[c] / std::sqrt(variance[c] + norm.epsilon);
      }
      ASSIGN_OR_RETURN(AffineTerms terms, pass.Terms(buffers));
      terms.center = mean;
      terms.scale = factors;
      terms.bias = buffers.In(2);
      ApplyAffine(terms, buffers.In(0), buffers.Out(), rows, n);
      return absl::OkStatus();
    };
    return Kernel{run, scratch.bytes()};
  }

  Prepared operator()(const op::BatchNormGrad& grad) const {
    const int64_t n = task.Channels(), rows = task.Elements() / n;
    ScratchLayout scratch;
    const ColumnSums columns(2 * n, scratch);
    const int64_t factors_at = scratch.ReserveFloats(3 * n);
    const auto run = [=](const Buffers& buffers) {
      const float* mask = grad.relu ? buffers.In(std::ssize(buffers.in) - 1) : nullptr;
      float* masked = grad.emits_masked ? buffers.Out(op::BatchNormGrad::kMaskedOutput) : nullptr;
      const auto rows_from = [&](int64_t row, const float* dy, const float* y) {
        return GradientRows{dy + row * n, y ? y + row * n : nullptr, buffers.In(1) + row * n,
                            buffers.In(3)};
      };
      const double* totals =
          columns.OnAllThreads(rows, buffers, [&](int64_t row, int64_t count, float* sums) {
            Rows().add_gradient_moments(rows_from(row, buffers.In(0), mask),
                                        masked ? masked + row * n : nullptr, count, n, sums,
                                        sums + n);
          });
      float *a = buffers.Scratch(factors_at), *b = a + n, *c = b + n;
      for (int64_t i = 0; i < n; ++i) {
        const double inverse_deviation = 1 / std::sqrt(double{buffers.In(4)[i]} + grad.epsilon);
        const double slope = buffers.In(2)[i] * inverse_deviation,
                     dscale = totals[n + i] * inverse_deviation;
        buffers.Out(1)[i] = static_cast<float>(dscale);
        buffers.Out(2)[i] = static_cast<float>(totals[i]);
        a[i] = static_cast<float>(slope);
        b[i] = static_cast<float>(-slope * dscale * inverse_deviation / rows);
        c[i] = static_cast<float>(-slope * totals[i] / rows);
      }
      ParallelFor(rows, n, [&](int64_t begin, int64_t end, int) {
        const GradientRows in =
            masked ? rows_from(begin, masked, nullptr) : rows_from(begin, buffers.In(0), mask);
        Rows().combine_gradient(in, a, grad.training ? b : nullptr, c, buffers.Out() + begin * n,
                                end - begin, n);
      });
    };
    return Infallible(run, scratch.bytes());
  }
};

}  // namespace

Prepared RowNormKernel(const Task& task) {
  using enum NormBody::Operand;
  const NormBody body = *NormBody::Of(std::get<op::Composite>(task.op));
  const int64_t n = task.Channels(), rows = task.Elements() / n;
  return Infallible([=](const Buffers& buffers) {
    const NormTerms terms{body.centers, *buffers.In(kEpsilon), buffers.In(kScale),
                          buffers.In(kBias)};
    ParallelFor(rows, n, [&](int64_t begin, int64_t end, int) {
      const RowKernels& loops = Rows();
      for (int64_t row = begin; row < end; ++row) {
        const float* x = buffers.In(kX) + row * n;
        float* y = buffers.Out() + row * n;
        if (body.adds_residual)
          loops.binary(BinaryKind::kAdd, 0, x, true, buffers.In(NormBody::kResidual) + row * n,
                       true, y, n);
        loops.normalize(terms, body.adds_residual ? y : x, y, n);
      }
    });
  });
}

std::optional<Prepared> Normalization(const Task& task) {
  return VisitIfHandled<Prepared>(NormalizationKernels{task}, task.op);
}

}  // namespace grapnel::cpu
