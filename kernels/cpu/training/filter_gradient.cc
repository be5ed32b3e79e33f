// A filter's gradient, for any rank and for depthwise filters:
//
//   dw[tap][c][k] = sum over output pixels p of x[p under tap][c] * dy[p][k]
//
// The image is read where it lies. Along one line of the output, the inputs under a tap are evenly
// spaced, so a chunk of pixels is a few such lines. Pixels at which the tap meets padding are left
// out. Threads fork once, and claim pieces: a block of the filter times a stretch of the pixels.

#include <algorithm>
#include <array>

#include "kernels/cpu/products/staging.h"
#include "kernels/cpu/training/winograd_gradient.h"
#include "kernels/cpu/vector/column_sums.h"
#include "kernels/cpu/vector/rows.h"
#include "plan/convolution/window_layout.h"

namespace grapnel::cpu {
namespace {

// Neighbouring taps of one row of the window, and output columns at which all of them meet the
// image.
struct TapRun {
  Span taps, columns;
};

// The sums of one call are the rows of a tile: the input channels under one tap. A depthwise filter
// has one row for each tap, and a first layer has three. These take all the taps of a row of the
// window at once, so their columns are grouped by which taps meet the image there.
std::vector<TapRun> TapRunsOf(const Geometry::Axis& width, bool joins_taps) {
  std::vector<TapRun> runs(joins_taps ? 0 : width.size);
  for (int64_t column = 0; column < width.output;) {
    const Span taps{width.FirstTap(column), width.LastTap(column)};
    // Away from the sides, all columns are alike.
    const int64_t end =
        taps.size() == width.size
            ? std::min((width.input - 1 - width.Source(0, width.size - 1)) / width.stride + 1,
                       width.output)
            : column + 1;
    if (joins_taps && taps.size() > 0) runs.push_back({taps, {column, end}});
    for (int64_t tap = taps.begin; tap < taps.end && !joins_taps; ++tap)
      runs[tap] = {{tap, tap + 1},
                   {runs[tap].columns.size() > 0 ? runs[tap].columns.begin : column, end}};
    column = end;
  }
  return runs;
}

class DirectGradient {
 public:
  DirectGradient(const Task& task, const FilterGradientPlan& plan, ScratchLayout& scratch)
      : plan_(plan),
        inputs_(plan.geometry.in_channels),
        outputs_(plan.geometry.out_channels),
        rows_of_tap_(plan.is_depthwise() ? 1 : inputs_),
        stretches_(plan.stretches()),
        runs_(TapRunsOf(
            plan.geometry.axes[2],
            plan.is_depthwise() || (inputs_ <= kFewInputs && plan.geometry.axes[2].dilation == 1))),
        copies_at_(scratch.ReserveFloats((stretches_ - 1) * plan.filter_floats())),
        gradients_at_(scratch.ReserveFloats(task.threads * kChunkFloats)) {}

  void operator()(const Buffers& buffers) const {
    const int64_t input_blocks = plan_.input_blocks(), output_blocks = plan_.output_blocks(),
                  blocks = input_blocks * output_blocks, floats = plan_.filter_floats();
    const auto copy_of = [&](int64_t stretch) {
      return stretch == 0 ? buffers.Out() : buffers.Scratch(copies_at_) + (stretch - 1) * floats;
    };
    const auto sum = [&](int64_t begin, int64_t end, int task) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t stretch = i / blocks, first_output = i % output_blocks * kOutputs;
        SumBlock(buffers, Span{0, plan_.chunks()}.Share(stretch, stretches_),
                 Span{0, rows_of_tap_}.Share(i % blocks / output_blocks, input_blocks, /*unit=*/6),
                 {first_output, std::min(first_output + kOutputs, outputs_)}, copy_of(stretch),
                 buffers.Scratch(gradients_at_) + task * kChunkFloats);
      }
    };
    ParallelFor(stretches_ * blocks,
                SaturatingMul(plan_.pixels(), floats) / 4 / stretches_ / blocks, sum);
    if (stretches_ == 1) return;
    ParallelFor(floats, stretches_, [&](int64_t begin, int64_t end, int) {
      for (int64_t stretch = 1; stretch < stretches_; ++stretch)
        Rows().add_rows(copy_of(stretch) + begin, 1, end - begin, buffers.Out() + begin);
    });
  }

 private:
  static constexpr int64_t kFewInputs = 11, kOutputs = FilterGradientPlan::kOutputsAtOnce,
                           kChunkFloats = FilterGradientPlan::kChunkPixels * kOutputs;

  void SumBlock(const Buffers& buffers, Span chunks, Span inputs, Span outputs, float* filter,
                float* gradients) const {
    const Geometry::Axis& width = plan_.geometry.axes[2];
    const OutRows block = OutRows{filter, outputs_}.From(inputs.begin, outputs.begin);
    // Each chunk of a pointwise one sets every sum, so its first need not add.
    const bool is_pointwise = IsPointwise(plan_.geometry);
    for (int64_t tap = 0; tap < plan_.geometry.taps() && !is_pointwise; ++tap) {
      for (int64_t row = 0; row < inputs.size(); ++row)
        std::fill_n(block.From(tap * rows_of_tap_ + row).data, outputs.size(), 0);
    }
    const int64_t cuts = plan_.cuts();
    for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      const Span lines = Span{0, plan_.lines()}.Share(chunk / cuts, plan_.chunks() / cuts),
                 columns = Span{0, width.output}.Share(chunk % cuts, cuts);
      // Every tile reads these again, and rows that lie far apart would share sets of the cache.
      const InRows dy = InRows{buffers.In(2), outputs_}.From(
          lines.begin * width.output + columns.begin, outputs.begin);
      Staging().copy(dy, {gradients, kOutputs}, lines.size() * columns.size(), outputs.size());
      const InRows x{buffers.In(0) + (plan_.is_depthwise() ? outputs.begin : inputs.begin),
                     width.stride * inputs_};
      // A block reads a short piece of each pixel, which the processor does not foresee.
      const bool reads_ahead = is_pointwise && chunk + 1 < chunks.end;
      AddChunk({.x = x,
                .y = {gradients, kOutputs},
                .sums = block,
                .rows = inputs.size(),
                .columns = outputs.size(),
                .adds = !is_pointwise || chunk > chunks.begin,
                .lane_step = plan_.is_depthwise() ? width.dilation * inputs_ : 0,
                .next_x = x.From(columns.end),
                .next_y = reads_ahead ? dy.From(columns.size()) : InRows()},
               lines, columns);
    }
  }

  // `whole` has the image's first pixel, the chunk's first, and the filter's first tap.
  void AddChunk(const OuterProducts& whole, Span lines, Span columns) const {
    const auto& [depth, height, width] = plan_.geometry.axes;
    std::array<OuterProducts::Line, FilterGradientPlan::kChunkPixels> inside;
    for (int64_t row = 0; row < depth.size * height.size; ++row) {
      size_t count = 0;
      for (int64_t line = lines.begin; line < lines.end; ++line) {
        const int64_t plane = line / height.output, image = plane / depth.output,
                      z = depth.Source(plane % depth.output, row / height.size),
                      y = height.Source(line % height.output, row % height.size);
        if (z >= 0 && z < depth.input && y >= 0 && y < height.input)
          inside[count++] = {((image * depth.input + z) * height.input + y) * width.input * inputs_,
                             (line - lines.begin) * columns.size() * kOutputs};
      }
      for (const TapRun& run : runs_) {
        const Span shared{std::max(run.columns.begin, columns.begin),
                          std::min(run.columns.end, columns.end)};
        if (count == 0 || shared.size() <= 0) continue;
        OuterProducts products = whole;
        products.x.data += width.Source(shared.begin, run.taps.begin) * inputs_;
        products.y = whole.y.From(shared.begin - columns.begin);
        products.sums = whole.sums.From((row * width.size + run.taps.begin) * rows_of_tap_);
        products.depth = shared.size();
        products.rows = whole.rows * run.taps.size();
        products.lines = {inside.data(), count};
        Training().multiply_outer(products);
      }
    }
  }

  FilterGradientPlan plan_;
  int64_t inputs_, outputs_, rows_of_tap_, stretches_;
  std::vector<TapRun> runs_;
  int64_t copies_at_, gradients_at_;
};

}  // namespace

Prepared FilterGradientKernel(const Task& task) {
  const auto plan_of = [&](bool is_winograd) {
    return *FilterGradientPlan::Of(task.op, task.in, task.out, is_winograd);
  };
  const FilterGradientPlan plan = plan_of(/*is_winograd=*/false);
  const int64_t outputs = plan.geometry.out_channels;
  // The three take turns in the same memory.
  ScratchLayout bias_scratch, direct_scratch, tiled_scratch;
  const ColumnSums bias(plan.gives_bias ? outputs : 0, bias_scratch);
  const DirectGradient direct(task, plan, direct_scratch);
  std::optional<WinogradGradient> tiled;
  if (task.kernel.id == KernelId::kWinogradGradient)
    tiled.emplace(task, plan_of(/*is_winograd=*/true), tiled_scratch);
  const auto run = [=](const Buffers& buffers) {
    if (plan.gives_bias) {
      const double* totals =
          bias.OnAllThreads(plan.pixels(), buffers, [&](int64_t row, int64_t rows, float* sums) {
            Rows().add_rows(buffers.In(2) + row * outputs, rows, outputs, sums);
          });
      std::transform(totals, totals + outputs, buffers.Out(1),
                     [](double total) { return static_cast<float>(total); });
    }
    if (tiled) (*tiled)(buffers);
    if (!tiled || !tiled->IsAccurate(buffers)) direct(buffers);
  };
  return Infallible(
      run, std::max({bias_scratch.bytes(), direct_scratch.bytes(), tiled_scratch.bytes()}));
}

}  // namespace grapnel::cpu
