#include <algorithm>

#include "graph/addressing/interpolation.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/threads/parallel.h"
#include "kernels/cpu/vector/rows.h"
#include "plan/ops/op_geometry.h"

// Pooling, resampling and morphology, vectorized over channels.

namespace grapnel::cpu {
namespace {

// Per-thread lists of the rows under one window.
class TapLists {
 public:
  TapLists(const Geometry& geometry, ScratchLayout& scratch)
      : capacity_(RoundUp(std::min(geometry.taps(), geometry.input_pixels()) + 1,
                          kAlignment / sizeof(float*))),
        offset_(scratch.Reserve(3 * capacity_ * ThreadCount() * int64_t{sizeof(float*)})) {}

  const float** x(const Buffers& buffers, int part) const {
    return buffers.Scratch<const float*>(offset_) + 3 * capacity_ * part;
  }
  const float** w(const Buffers& buffers, int part) const { return x(buffers, part) + capacity_; }
  float** targets(const Buffers& buffers, int part) const {
    return buffers.Scratch<float*>(offset_) + capacity_ * (3 * part + 2);
  }

 private:
  int64_t capacity_, offset_;
};

enum class Mode { kAverage, kMax, kDilation };

Kernel Forward(const Task& task, const Geometry& geometry, Mode mode) {
  const int64_t x_pitch = task.InPitch(0), y_pitch = task.OutPitch();
  ScratchLayout scratch;
  const TapLists lists(geometry, scratch);
  const auto run = [=](const Buffers& buffers) {
    const int64_t n = geometry.in_channels, pixels = geometry.output_pixels();
    const RowKernels& rows = Rows();
    ParallelFor(
        geometry.batch * pixels, geometry.taps() * n, [&](int64_t begin, int64_t end, int part) {
          const float **x = lists.x(buffers, part),
                      **w = mode == Mode::kDilation ? lists.w(buffers, part) : nullptr;
          const Geometry::Axis& width = geometry.axes[2];
          int64_t count = 0;
          for (int64_t i = begin, column = begin % width.output; i < end; ++i, ++column) {
            if (column == width.output) column = 0;
            // Away from the sides, a window has the taps of the last one, a stride further on.
            if (i > begin && column > 0 && width.Source(column - 1, 0) >= 0 &&
                width.Source(column, width.size - 1) < width.input) {
              for (int64_t tap = 0; tap < count; ++tap) x[tap] += width.stride * x_pitch;
            } else {
              const float* image = buffers.In(0) + i / pixels * geometry.input_pixels() * x_pitch;
              count = 0;
              geometry.ForEachTap(i % pixels, [&](int64_t tap, int64_t pixel) {
                if (w != nullptr) w[count] = buffers.In(1) + tap * n;
                x[count++] = image + pixel * x_pitch;
              });
            }
            if (mode == Mode::kAverage) {
              rows.window_sum({x, w, count}, 1 / static_cast<float>(std::max<int64_t>(count, 1)),
                              buffers.Out() + i * y_pitch, n);
            } else {
              rows.window_max({x, w, count}, buffers.Out() + i * y_pitch, n);
            }
          }
        });
  };
  return Infallible(run, scratch.bytes());
}

// Windows overlap, so threads split the batch and the channels, which they can write apart.
// A filter's gradient is summed per image first.
class Backward {
 public:
  Backward(const Geometry& geometry, Mode mode, bool of_filter, ScratchLayout& scratch)
      : geometry_(geometry),
        mode_(mode),
        of_filter_(of_filter),
        lists_(geometry, scratch),
        slice_(RoundUp(CeilDiv(geometry.in_channels, CeilDiv(ThreadCount(), geometry.batch)),
                       kAlignment / sizeof(float))),
        target_rows_(of_filter ? geometry.taps() : geometry.input_pixels()),
        partial_sums_at_(scratch.ReserveFloats(
            of_filter ? geometry.batch * target_rows_ * geometry.in_channels : 0)),
        shares_at_(scratch.ReserveFloats(slice_ * ThreadCount())) {}

  void operator()(const Buffers& buffers) const {
    const int64_t n = geometry_.in_channels, slices = CeilDiv(n, slice_);
    float* results = of_filter_ ? buffers.Scratch(partial_sums_at_) : buffers.Out();
    ParallelFor(geometry_.batch * slices, geometry_.output_pixels() * geometry_.taps() * slice_,
                [&](int64_t begin, int64_t end, int part) {
                  for (int64_t i = begin; i < end; ++i) {
                    const int64_t image = i / slices, first = i % slices * slice_;
                    Route(buffers, part, image, first, std::min(slice_, n - first),
                          results + image * target_rows_ * n + first);
                  }
                });
    if (!of_filter_) return;
    std::fill_n(buffers.Out(), target_rows_ * n, 0);
    Rows().add_rows(results, geometry_.batch, target_rows_ * n, buffers.Out());
  }

 private:
  void Route(const Buffers& buffers, int part, int64_t image, int64_t first, int64_t width,
             float* result) const {
    const RowKernels& rows = Rows();
    const int64_t n = geometry_.in_channels;
    for (int64_t row = 0; row < target_rows_; ++row) std::fill_n(result + row * n, width, 0);
    const float **x = lists_.x(buffers, part),
                **w = mode_ == Mode::kDilation ? lists_.w(buffers, part) : nullptr;
    float** targets = lists_.targets(buffers, part);
    const float* dy =
        buffers.In(std::ssize(buffers.in) - 1) + image * geometry_.output_pixels() * n + first;
    for (int64_t output = 0; output < geometry_.output_pixels(); ++output, dy += n) {
      int64_t count = 0;
      geometry_.ForEachTap(output, [&](int64_t tap, int64_t pixel) {
        if (mode_ != Mode::kAverage)
          x[count] = buffers.In(0) + (image * geometry_.input_pixels() + pixel) * n + first;
        if (w != nullptr) w[count] = buffers.In(1) + tap * n + first;
        targets[count++] = result + (of_filter_ ? tap : pixel) * n;
      });
      if (mode_ == Mode::kAverage) {
        float* share = buffers.Scratch(shares_at_) + part * slice_;
        rows.window_sum({&dy, nullptr, 1}, 1 / static_cast<float>(std::max<int64_t>(count, 1)),
                        share, width);
        for (int64_t tap = 0; tap < count; ++tap) rows.add_rows(share, 1, width, targets[tap]);
        continue;
      }
      targets[count] = count > 0 ? targets[0] : nullptr;
      if (mode_ == Mode::kDilation) {
        const int64_t fallback = of_filter_ ? 0 : geometry_.ClampedOrigin(output);
        targets[count] = fallback < 0 ? nullptr : result + fallback * n;
      }
      rows.route_to_max({x, w, count}, dy, targets, width);
    }
  }

  Geometry geometry_;
  Mode mode_;
  bool of_filter_;
  TapLists lists_;
  int64_t slice_, target_rows_, partial_sums_at_, shares_at_;
};

// Blends along the rows and then between them, in TensorFlow's order, so that an infinite pixel
// spreads as it does there.
void BlendPixels(const float* top, const float* bottom, double row_weight, ResizeSample column,
                 int64_t channels, float* y) {
  const int64_t left = column.low * channels, right = column.high * channels;
  const auto across = static_cast<float>(column.weight), down = static_cast<float>(row_weight);
#pragma omp simd
  for (int64_t c = 0; c < channels; ++c) {
    const float upper = top[left + c] + (top[right + c] - top[left + c]) * across,
                lower = bottom[left + c] + (bottom[right + c] - bottom[left + c]) * across;
    y[c] = upper + (lower - upper) * down;
  }
}

Kernel Resizing(const op::Resize& resize, const Ints& from, const Ints& to) {
  std::vector<ResizeSample> columns(to[2]);
  for (int64_t i = 0; i < to[2]; ++i) columns[i] = SampleAt(resize, i, from[2], to[2]);
  return Infallible([=](const Buffers& buffers) {
    const int64_t channels = to[3], input_row = from[2] * channels, output_row = to[2] * channels;
    ParallelFor(to[0] * to[1], output_row, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        const ResizeSample row = SampleAt(resize, i % to[1], from[1], to[1]);
        const float *image = buffers.In(0) + i / to[1] * from[1] * input_row,
                    *top = image + row.low * input_row, *bottom = image + row.high * input_row;
        float* y = buffers.Out() + i * output_row;
        for (const ResizeSample& column : columns) {
          if (resize.bilinear) {
            BlendPixels(top, bottom, row.weight, column, channels, y);
          } else {
            std::copy_n(top + column.low * channels, channels, y);
          }
          y += channels;
        }
      }
    });
  });
}

// As AxisTaps::Apply(), in vectors where the rows are long enough.
void Resample(const AxisTaps& taps, const float* x, float* y, Span rows) {
  constexpr int64_t kLeastFloats = 16;
  if (taps.inner < kLeastFloats) return taps.Apply(x, y, rows.begin, rows.end);
  const RowKernels& loops = Rows();
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    float* to = y + row * taps.inner;
    const float* image = x + row / taps.output * taps.input * taps.inner;
    for (int64_t tap = 0, at = row % taps.output * taps.width; tap < taps.width; ++tap, ++at) {
      loops.affine(
          {.uniform_scale = static_cast<float>(taps.weights[at]), .side = tap > 0 ? to : nullptr},
          image + taps.sources[at] * taps.inner, to, 1, taps.inner);
    }
  }
}

struct WindowKernels {
  const Task& task;

  static Kernel Gradient(const Geometry& geometry, Mode mode, bool of_filter = false) {
    ScratchLayout scratch;
    const Backward backward(geometry, mode, of_filter, scratch);
    return Infallible(backward, scratch.bytes());
  }
  Geometry geometry() const { return GeometryOf(task.op, task.in, task.out); }

  Prepared operator()(const op::Pool& pool) const {
    return Forward(task, geometry(), pool.average ? Mode::kAverage : Mode::kMax);
  }
  Prepared operator()(const op::Interpolate& resample) const {
    const std::vector<AxisTaps> passes =
        PlanInterpolation(resample, task.InSizes(0), task.OutSizes(), *task.in[1].constant);
    ScratchLayout scratch;
    Ints offsets;
    for (const AxisTaps& taps : passes)
      offsets.push_back(scratch.ReserveFloats(
          &taps == &passes.back() ? 0 : taps.outer * taps.output * taps.inner));
    const auto run = [=](const Buffers& buffers) {
      const float* x = buffers.In(0);
      for (size_t i = 0; i < passes.size(); ++i) {
        float* y = i + 1 < passes.size() ? buffers.Scratch(offsets[i]) : buffers.Out();
        const AxisTaps& taps = passes[i];
        ParallelFor(taps.outer * taps.output, taps.inner * taps.width,
                    [&](int64_t begin, int64_t end, int) { Resample(taps, x, y, {begin, end}); });
        x = y;
      }
    };
    return Infallible(run, scratch.bytes());
  }
  Prepared operator()(const op::Resize& resize) const {
    return Resizing(resize, task.InSizes(0), task.OutSizes());
  }
  Prepared operator()(const op::PoolGrad& grad) const {
    return Gradient(geometry(), grad.average ? Mode::kAverage : Mode::kMax);
  }
  Prepared operator()(const op::Dilation&) const {
    return Forward(task, geometry(), Mode::kDilation);
  }
  Prepared operator()(const op::DilationGrad& grad) const {
    return Gradient(geometry(), Mode::kDilation, grad.of_filter);
  }
};

}  // namespace

std::optional<Prepared> Windows(const Task& task) {
  return VisitIfHandled<Prepared>(WindowKernels{task}, task.op);
}

}  // namespace grapnel::cpu
