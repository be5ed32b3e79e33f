#include <algorithm>

#include "base/transposed_copy.h"
#include "kernels/cpu/convolution/packed_filter.h"
#include "kernels/cpu/convolution/running_moments.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/rows.h"

// A dense convolution as a product: each output pixel's inputs are a row, times the packed filter.

namespace grapnel::cpu {
namespace {

class DirectConv {
 public:
  DirectConv(const Task& task, const DirectPlan& plan, PackedFilter filter, ScratchLayout& scratch)
      : plan_(plan),
        loops_(Direct()),
        filter_(std::move(filter)),
        in_bf16_(task.kernel.in_bf16),
        threads_(task.threads),
        x_stride_(task.InPitch(plan.conv.image)),
        y_stride_(task.OutPitch()),
        row_stride_(Staggered(plan.conv.depth())),
        // A block of rows, another for its bf16 form, and the prologue's scale.
        row_floats_(((plan.gathers() + in_bf16_) * plan.block_pixels + 1) * row_stride_),
        thread_floats_(row_floats_ + filter_.SpareFloats(plan.block_pixels)),
        work_at_(scratch.ReserveFloats(thread_floats_ * threads_)),
        fed_at_(scratch.Reserve(filter_.fed_bytes())),
        zeros_(plan.gathers() ? plan.conv.depth() : 0) {
    if (plan.conv.gives_moments) moments_.emplace(task.Channels(), threads_, scratch);
  }

  void operator()(const Buffers& buffers) const {
    plan_.conv.filter_is_fed ? Run(buffers, filter_.Fed(buffers, buffers.scratch + fed_at_))
                             : Run(buffers, filter_);
    if (moments_) moments_->Finish(buffers, buffers.Out(1), buffers.Out(2));
  }

 private:
  void Run(const Buffers& buffers, const PackedFilter& filter) const {
    const ConvStep& conv = plan_.conv;
    const int64_t cost =
        SaturatingMul(conv.pixels(), conv.depth() * conv.geometry.out_channels) / 4 / threads_;
    ParallelFor(threads_, cost, [&](int64_t begin, int64_t end, int part) {
      float* work = buffers.Scratch(work_at_) + part * thread_floats_;
      for (int64_t i = begin; i < end; ++i) {
        const Span run = Span{0, conv.pixels()}.Share(i / plan_.slices, threads_ / plan_.slices);
        const int64_t blocks = CeilDiv(run.size(), plan_.block_pixels);
        if (moments_) moments_->Clear(buffers, i);
        for (int64_t block = 0; block < blocks; ++block) {
          const Span pixels = run.Share(block, blocks, DirectPlan::kPixelsAtOnce);
          if (pixels.size() == 0) continue;
          RunBlock(buffers, filter, pixels, i % plan_.slices, work);
          if (conv.gate >= 0) ApplyGate(buffers, pixels, filter.panels(i % plan_.slices));
          if (moments_)
            moments_->Add(buffers, i, buffers.Out() + pixels.begin * y_stride_, pixels.size());
        }
      }
    });
  }

  void ApplyGate(const Buffers& buffers, Span pixels,
                 const std::vector<PackedFilter::Panel>& panels) const {
    if (panels.empty()) return;
    const int64_t first = panels.front().channels.begin, n = panels.back().channels.end - first;
    const InRows gate{buffers.In(plan_.conv.gate), plan_.conv.geometry.out_channels};
    const auto multiply = Rows().binary;
    for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      float* y = buffers.Out() + pixel * y_stride_ + first;
      multiply(BinaryKind::kMul, 0, y, true, gate.From(pixel, first).data, true, y, n);
    }
  }

  void RunBlock(const Buffers& buffers, const PackedFilter& filter, Span pixels, int64_t slice,
                float* work) const {
    const ConvStep& conv = plan_.conv;
    const InRows image{buffers.In(conv.image), x_stride_};
    InRows x = image.From(pixels.begin);
    OutRows rows{work + row_stride_, row_stride_};
    if (plan_.gathers()) {
      if (plan_.prologue) {
        RunPrologue(buffers, image, pixels, rows, work);
      } else if (conv.image_is_transposed) {
        CopyTransposed(image.data + pixels.begin, conv.pixels(), rows.data, rows.stride,
                       conv.depth(), pixels.size());
      } else {
        Gather(image, pixels, rows);
      }
      x = {rows.data, rows.stride};
      rows = rows.From(plan_.block_pixels);
    }
    filter.MultiplySlice(
        slice, filter.Operands(x, pixels.size(), rows), pixels.size(),
        InRows{buffers.In(conv.side), conv.geometry.out_channels}.From(pixels.begin),
        OutRows{buffers.Out(), y_stride_}.From(pixels.begin), work + row_floats_);
  }

  void RunPrologue(const Buffers& buffers, InRows image, Span pixels, OutRows rows,
                   float* uniform) const {
    const Prologue& prologue = *plan_.prologue;
    const int64_t channels = plan_.conv.depth(), per_image = plan_.conv.geometry.input_pixels();
    const float *scale = buffers.In(prologue.scale),
                *bias = prologue.bias < 0 ? zeros_.data() : buffers.In(prologue.bias);
    if (scale == nullptr || prologue.scale_is_uniform) {
      std::fill_n(uniform, channels, scale != nullptr ? *scale : 1);
      scale = uniform;
    }
    for (int64_t first = pixels.begin, last = 0; first < pixels.end; first = last) {
      const int64_t index = first / per_image;
      last = std::min(pixels.end, (index + 1) * per_image);
      loops_.scale_and_shift(image.From(first), rows.From(first - pixels.begin), last - first,
                             channels, scale + (prologue.scale_is_per_image ? index * channels : 0),
                             bias, prologue.activation, prologue.alpha);
    }
  }

  // Copies the inputs under each pixel's window into its row, a stretch of an output row at a time.
  void Gather(InRows image, Span pixels, OutRows rows) const {
    const Geometry& geometry = plan_.conv.geometry;
    const Geometry::Axis &height = geometry.axes[1], &width = geometry.axes[2];
    const int64_t tap_row = width.size * geometry.in_channels;
    for (int64_t first = pixels.begin; first < pixels.end;) {
      const int64_t line = first / width.output, x = first % width.output, y = line % height.output;
      const Span stretch{x, std::min(width.output, x + pixels.end - first)};
      for (int64_t i = 0; i < height.size; ++i) {
        const OutRows to = rows.From(first - pixels.begin, i * tap_row);
        if (const int64_t source = height.Source(y, i); source < 0 || source >= height.input) {
          loops_.copy({zeros_.data()}, to, stretch.size(), tap_row);
        } else {
          GatherTapRow(image.From((line / height.output * height.input + source) * width.input),
                       stretch, to);
        }
      }
      first += stretch.size();
    }
  }

  void GatherTapRow(InRows line, Span stretch, OutRows to) const {
    const Geometry::Axis& width = plan_.conv.geometry.axes[2];
    const int64_t channels = plan_.conv.geometry.in_channels;
    const bool taps_adjoin = width.dilation == 1 && line.stride == channels;
    const auto copy_taps = [&](int64_t x, int64_t count, int64_t first, int64_t last) {
      for (int64_t tap = first; tap < last; tap += taps_adjoin ? last : 1) {
        loops_.copy({line.From(width.Source(x, tap)).data, width.stride * line.stride},
                    to.From(x - stretch.begin, tap * channels), count,
                    (taps_adjoin ? last - first : 1) * channels);
      }
    };
    const auto is_inside = [&](int64_t x) {
      return width.Source(x, 0) >= 0 && width.Source(x, width.size - 1) < width.input;
    };
    const auto copy_edge = [&](int64_t x) {
      loops_.copy({zeros_.data()}, to.From(x - stretch.begin), 1, width.size * channels);
      copy_taps(x, 1, width.FirstTap(x), width.LastTap(x));
    };
    Span inside = stretch;
    while (inside.size() > 0 && !is_inside(inside.begin)) copy_edge(inside.begin++);
    while (inside.size() > 0 && !is_inside(inside.end - 1)) copy_edge(--inside.end);
    if (inside.size() > 0) copy_taps(inside.begin, inside.size(), 0, width.size);
  }

  DirectPlan plan_;
  DirectLoops loops_;
  PackedFilter filter_;
  bool in_bf16_;
  int64_t threads_, x_stride_, y_stride_, row_stride_, row_floats_, thread_floats_, work_at_,
      fed_at_;
  std::vector<float> zeros_;
  std::optional<RunningMoments> moments_;
};

}  // namespace

Prepared DirectKernel(const Task& task, const DirectPlan& plan) {
  // A wide filter is cut alike for any slices, so that every size of input shares one packing.
  const bool is_wide = PanelLayout::IsWideEnoughToShare(plan.conv.geometry.out_channels,
                                                        Direct().lanes, task.threads);
  const int64_t shares = is_wide && task.threads % plan.slices == 0 ? task.threads : plan.slices;
  ASSIGN_OR_RETURN(PackedFilter filter, PackedFilter::Of(task, plan.conv, plan.slices, shares));
  const int64_t packed_bytes = filter.bytes();
  ScratchLayout scratch;
  DirectConv conv(task, plan, std::move(filter), scratch);
  Kernel kernel = Infallible(std::move(conv), scratch.bytes(), packed_bytes);
  // A composite lists a value once, whatever else it is to the steps.
  const ConvStep& step = plan.conv;
  if (!step.filter_is_fed && !plan.prologue && step.filter != step.image &&
      step.filter != step.side && step.filter != step.gate)
    kernel.unread_operand = step.filter;
  return kernel;
}

}  // namespace grapnel::cpu
