#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/standard_bodies.h"
#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/vector/column_sums.h"

namespace grapnel::cpu {
namespace {

// Calls found(column, mean, biased variance), and overwrites a row of `centers`. One pass is
// accurate because it sums deviations from the mean of a few evenly spaced rows, which is near the
// true mean however far that is from zero.
void MeasureColumns(const ColumnSums& columns, const Buffers& buffers, const float* x, int64_t rows,
                    int64_t n, float* centers, auto found) {
  const int64_t samples = std::min<int64_t>(rows, 32);
  const double* sampled =
      columns.OnThread(0, 0, samples, buffers, [&](int64_t, int64_t, double* sums) {
        for (int64_t i = 0; i < samples; ++i)
          Rows().add_rows_in_double(x + (2 * i + 1) * rows / (2 * samples) * n, 1, n, sums);
      });
  for (int64_t c = 0; c < n; ++c) centers[c] = static_cast<float>(sampled[c] / samples);
  const double* totals =
      columns.OnAllThreads(rows, buffers, [&](int64_t row, int64_t count, float* sums) {
        Rows().add_moments(x + row * n, centers, count, n, sums, sums + n);
      });
  for (int64_t c = 0; c < n; ++c) {
    const double shift = totals[c] / rows;
    found(c, centers[c] + shift, std::max(totals[n + c] / rows - shift * shift, 0.0));
  }
}

// Each channel's moments are measured over the pixels. A group's variance is then the mean of its
// channels' variances, plus the variance of their means.
Kernel GroupNormKernel(const Task& task) {
  using enum NormBody::Operand;
  const Ints sizes = task.OutSizes();
  const int64_t pixels = sizes[1], members = sizes[3], n = sizes[2] * members;
  ScratchLayout scratch;
  const ColumnSums columns(2 * n, scratch);
  const int64_t moments_at = scratch.Reserve(2 * n * int64_t{sizeof(double)}),
                terms_at = scratch.ReserveFloats(3 * n);
  const auto run = [=](const Buffers& buffers) {
    double *means = buffers.Scratch<double>(moments_at), *variances = means + n;
    float *centers = buffers.Scratch(terms_at), *factors = centers + n, *shifts = factors + n;
    for (int64_t image = 0; image < sizes[0]; ++image) {
      const float* x = buffers.In(kX) + image * pixels * n;
      MeasureColumns(columns, buffers, x, pixels, n, centers,
                     [&](int64_t c, double mean, double variance) {
                       means[c] = mean, variances[c] = variance;
                     });
      for (int64_t first = 0, last = members; first < n; first = last, last += members) {
        const double mean = std::accumulate(means + first, means + last, 0.0) / members;
        double squares = 0;
        for (int64_t c = first; c < last; ++c)
          squares += variances[c] + (means[c] - mean) * (means[c] - mean);
        const double inverse_deviation = 1 / std::sqrt(squares / members + *buffers.In(kEpsilon));
        for (int64_t c = first; c < last; ++c) {
          const double factor = buffers.In(kScale)[c] * inverse_deviation;
          centers[c] = static_cast<float>(mean), factors[c] = static_cast<float>(factor);
          // This makes up for what the mean lost as a float.
          shifts[c] = static_cast<float>(buffers.In(kBias)[c] - (mean - centers[c]) * factor);
        }
      }
      ApplyAffine({.center = centers, .scale = factors, .bias = shifts}, x,
                  buffers.Out() + image * pixels * n, pixels, n);
    }
  };
  return Infallible(run, scratch.bytes());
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
        MeasureColumns(columns, buffers, buffers.In(0), rows, n, mean,
                       [&](int64_t c, double center, double spread) {
                         mean[c] = static_cast<float>(center);
                         variance[c] = static_cast<float>(spread);
                       });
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
  if (task.InSizes(kScale).size() == 2) return GroupNormKernel(task);
  const NormBody body = *NormBody::Of(std::get<op::Composite>(task.op));
  const int64_t n = task.Channels(), rows = task.Elements() / n;
  Kernel kernel = Infallible([=](const Buffers& buffers) {
    const NormTerms terms{body.centers, *buffers.In(kEpsilon), buffers.In(kScale),
                          buffers.In(kBias)};
    ParallelFor(rows, n, [&](int64_t begin, int64_t end, int) {
      const RowKernels& loops = Rows();
      // The sums with the residual are normalized while they are in the first cache.
      const int64_t at_once = CeilDiv(2048, n);
      for (int64_t row = begin; row < end; row += at_once) {
        const int64_t count = std::min(at_once, end - row);
        const float* x = buffers.In(kX) + row * n;
        float* y = buffers.Out() + row * n;
        if (body.adds_residual)
          loops.binary(BinaryKind::kAdd, 0, x, true, buffers.In(NormBody::kResidual) + row * n,
                       true, y, count * n);
        loops.normalize(terms, body.adds_residual ? y : x, y, count, n);
      }
    });
  });
  kernel.takes_other_weights = true;
  return kernel;
}

std::optional<Prepared> Normalization(const Task& task) {
  return VisitIfHandled<Prepared>(NormalizationKernels{task}, task.op);
}

}  // namespace grapnel::cpu
