#include <algorithm>

#include "base/transposed_copy.h"
#include "kernels/cpu/convolution/running_moments.h"
#include "kernels/cpu/products/packed_filter.h"
#include "kernels/cpu/vector/rows.h"

// A convolution or a matmul of floats, as the product of its windows with the packed filter.

namespace grapnel::cpu {
namespace {

class DirectConv {
 public:
  DirectConv(const Task& task, const DirectPlan& plan, const WindowLayout& layout,
             PackedFilter filter, ScratchLayout& scratch)
      : plan_(plan),
        filter_(std::move(filter)),
        // Moments are sums, which must be made in the same order on every run.
        pieces_(layout, task.threads, plan.slices, /*keeps_order=*/plan.conv.gives_moments),
        threads_(task.threads),
        x_stride_(task.InPitch(plan.conv.image)),
        y_stride_(task.OutPitch() >> plan.conv.in_bf16.result),
        side_stride_(plan.conv.side < 0 ? 0
                                        : task.InPitch(plan.conv.side) >> plan.conv.in_bf16.side),
        row_stride_(Staggered(plan.conv.depth())),
        fed_at_(scratch.Reserve(filter_.fed_bytes())),
        zeros_(plan.prologue ? plan.conv.depth() : 0) {
    ScratchLayout work;
    if (plan.makes_rows()) {
      work.ReserveFloats((layout.block_pixels + 1) * row_stride_);  // After the prologue's scale.
    } else {
      windows_.emplace(layout, x_stride_, work);
    }
    spare_at_ = work.ReserveFloats(filter_.SpareFloats(layout.block_pixels));
    thread_bytes_ = work.bytes();
    work_at_ = scratch.Reserve(thread_bytes_ * threads_);
    if (plan.conv.gives_moments) moments_.emplace(task.Channels(), threads_, scratch);
  }

  void operator()(const Buffers& buffers) const {
    for (int64_t i = 0; moments_ && i < threads_; ++i) moments_->Clear(buffers, i);
    Run(buffers, filter_.ForRun(buffers, buffers.scratch + fed_at_));
    if (moments_) moments_->Finish(buffers, buffers.Out(1), buffers.Out(2));
  }

 private:
  void Run(const Buffers& buffers, PackedFilter::Weights weights) const {
    const ConvStep& conv = plan_.conv;
    const auto work_of = [&](int task) {
      return buffers.scratch + work_at_ + task * thread_bytes_;
    };
    const auto read = [&](Span pixels, int task) {
      return windows_
                 ? windows_->Read({.data = buffers.In(conv.image), .in_bf16 = conv.in_bf16.image},
                                  pixels, work_of(task))
                 : MakeRows(buffers, pixels, reinterpret_cast<float*>(work_of(task)));
    };
    const auto multiply = [&](const ProductPieces::Piece& piece, const BlockWindows& x) {
      const Span pixels = piece.pixels;
      const OutRows y = OutRows{buffers.Out(), y_stride_}.From(pixels.begin);
      const InRows side{buffers.In(conv.side), side_stride_};
      filter_.Multiply(weights, piece.panels, x, pixels.size(), side.From(pixels.begin), y,
                       reinterpret_cast<float*>(work_of(piece.task) + spare_at_));
      if (conv.gate >= 0) ApplyGate(buffers, pixels, piece.panels);
      if (moments_) moments_->Add(buffers, piece.task, y.data, pixels.size());
    };
    pieces_.ForEach(filter_.panels(), read, multiply);
  }

  void ApplyGate(const Buffers& buffers, Span pixels, Panels panels) const {
    const int64_t first = panels.front().first_channel, n = panels.back().end_channel() - first;
    const InRows gate{buffers.In(plan_.conv.gate), plan_.conv.geometry.out_channels};
    const auto multiply = Rows().binary;
    for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      float* y = buffers.Out() + pixel * y_stride_ + first;
      multiply(BinaryKind::kMul, 0, y, true, gate.From(pixel, first).data, true, y, n);
    }
  }

  BlockWindows MakeRows(const Buffers& buffers, Span pixels, float* work) const {
    const ConvStep& conv = plan_.conv;
    const InRows image{buffers.In(conv.image), x_stride_};
    const OutRows rows{work + row_stride_, row_stride_};
    if (plan_.prologue) {
      RunPrologue(buffers, image, pixels, rows, work);
    } else {
      CopyTransposed(image.data + pixels.begin, conv.pixels(), rows.data, rows.stride, conv.depth(),
                     pixels.size());
    }
    // Narrowing in place writes behind where it reads.
    return filter_.Operands({rows.data, rows.stride}, pixels.size(), rows);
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
      Rows().scale_and_shift(image.From(first), rows.From(first - pixels.begin), last - first,
                             channels, scale + (prologue.scale_is_per_image ? index * channels : 0),
                             bias, prologue.activation, prologue.alpha);
    }
  }

  DirectPlan plan_;
  PackedFilter filter_;
  ProductPieces pieces_;
  std::optional<WindowReader> windows_;
  int64_t threads_, x_stride_, y_stride_, side_stride_, row_stride_, fed_at_;
  int64_t spare_at_ = 0, thread_bytes_ = 0, work_at_ = 0;
  std::vector<float> zeros_;
  std::optional<RunningMoments> moments_;
};

}  // namespace

Prepared DirectKernel(const Task& task) {
  const auto& plan = std::get<DirectPlan>(*task.kernel.blocking);
  const WindowLayout layout = plan.conv.Windows(task.kernel.in_bf16, Staging().lanes, plan.slices);
  // A wide filter is cut alike for any slices, so that every size of input shares one packing.
  const bool is_wide =
      PanelLayout::IsWideEnoughToShare(plan.conv.geometry.out_channels, layout.lanes, task.threads);
  const int64_t shares = is_wide && task.threads % plan.slices == 0 ? task.threads : plan.slices;
  // A composite lists a value once, whatever else it is to the steps.
  const ConvStep& step = plan.conv;
  const bool skips_filter = !step.filter_is_fed && !plan.prologue && step.filter != step.image &&
                            step.filter != step.side && step.filter != step.gate;
  ASSIGN_OR_RETURN(PackedFilter filter, PackedFilter::Of(task, plan.conv, layout, shares));
  const bool reads_panels = skips_filter && filter.ReadPanelsFromOperand();
  const int64_t packed_bytes = filter.bytes();
  ScratchLayout scratch;
  DirectConv conv(task, plan, layout, std::move(filter), scratch);
  Kernel kernel = Infallible(std::move(conv), scratch.bytes(), packed_bytes);
  if (skips_filter) kernel.unread_operand = step.filter;
  kernel.takes_other_weights = reads_panels;
  return kernel;
}

}  // namespace grapnel::cpu
