#include <algorithm>

#include "kernels/cpu/convolution/running_moments.h"
#include "kernels/cpu/convolution/sliding_loops.h"
#include "kernels/cpu/products/packed_filter.h"

// Expand, depthwise and project, depth first. For a band of output rows, each panel of channels is
// expanded and at once filtered, and then the band is projected. A panel's expanded rows go round a
// ring, so the next band finds those that it shares with this one.

namespace grapnel::cpu {
namespace {

class Block {
 public:
  Block(const Task& task, const BlockPlan& plan, PackedFilter expand, PackedFilter project,
        std::shared_ptr<std::byte> grouped_taps, ScratchLayout& scratch)
      : plan_(plan),
        height_(plan.depthwise.geometry.axes[1]),
        width_(plan.depthwise.geometry.axes[2]),
        expand_(std::move(expand)),
        project_(std::move(project)),
        grouped_taps_(std::move(grouped_taps)),
        slide_(SlidingLoopFor(plan.depthwise.geometry)),
        threads_(task.threads),
        x_pitch_(task.InPitch(plan.expand.value_or(plan.depthwise).image)),
        y_pitch_(task.OutPitch()),
        lanes_(Staging().lanes),
        panel_(PanelLayout::WidestPanel(lanes_)),
        channels_(plan.depthwise.geometry.in_channels),
        ring_rows_(plan.ring_rows()),
        ring_floats_(plan.expand ? Staggered(ring_rows_ * width_.input * panel_) : 0),
        filtered_floats_(plan.project ? plan.band_rows * width_.output * Staggered(channels_) : 0),
        narrowed_floats_(
            plan.expand && task.kernel.in_bf16
                ? Staggered(ring_rows_ * width_.input * CeilDiv(plan.expand->depth(), 2))
                : 0),
        spare_floats_(project_.SpareFloats(plan.band_rows * width_.output)),
        thread_floats_(filtered_floats_ + narrowed_floats_ + spare_floats_ +
                       ring_floats_ * (plan.takes_whole_images() ? 1 : CeilDiv(channels_, panel_))),
        work_at_(scratch.ReserveFloats(thread_floats_ * threads_)),
        zeros_(channels_) {
    if (plan.depthwise.gives_moments) moments_.emplace(channels_, threads_, scratch);
  }

  void operator()(const Buffers& buffers) const {
    ParallelFor(
        threads_, plan_.depthwise.pixels() * channels_ * plan_.group_size(),
        [&](int64_t begin, int64_t end, int part) {
          for (int64_t i = begin; i < end; ++i) {
            if (moments_) moments_->Clear(buffers, i);
            const Span run = Span{0, plan_.rows()}.Share(i / plan_.slices, threads_ / plan_.slices);
            for (int64_t row = run.begin; row < run.end;) {
              const int64_t image = row / height_.output, first = row % height_.output;
              const Span rows{first, std::min(height_.output, first + run.end - row)};
              RunRows(buffers, image, rows, i, buffers.Scratch(work_at_) + part * thread_floats_);
              row += rows.size();
            }
          }
        });
    if (moments_) moments_->Finish(buffers, buffers.Out(1), buffers.Out(2));
  }

 private:
  Span InputRowsOf(Span rows) const {
    return {std::max<int64_t>(height_.Source(rows.begin, 0), 0),
            std::min(height_.Source(rows.end - 1, height_.size - 1) + 1, height_.input)};
  }

  void RunRows(const Buffers& buffers, int64_t image, Span rows, int64_t share, float* work) const {
    const int64_t slice = share % plan_.slices;
    const ConvStep &first = plan_.expand ? *plan_.expand : plan_.depthwise,
                   &last = plan_.project ? *plan_.project : plan_.depthwise;
    const InRows x =
        InRows{buffers.In(first.image), x_pitch_}.From(image * height_.input * width_.input);
    int64_t expanded_until = 0;
    for (int64_t top = rows.begin; top < rows.end; top += plan_.band_rows) {
      const Span band{top, std::min(top + plan_.band_rows, rows.end)};
      const int64_t pixel = (image * height_.output + top) * width_.output;
      const OutRows y = OutRows{buffers.Out(), y_pitch_}.From(pixel);
      const InRows side = InRows{buffers.In(last.side), last.geometry.out_channels}.From(pixel),
                   filter_side = plan_.project ? InRows() : side;
      const OutRows filtered = plan_.project ? OutRows{work, Staggered(channels_)} : y;
      if (plan_.expand) {
        Span fresh = InputRowsOf(band);
        fresh.begin = std::max(fresh.begin, std::exchange(expanded_until, fresh.end));
        const BlockWindows inputs =
            expand_.Operands(x.From(fresh.begin * width_.input), fresh.size() * width_.input,
                             {work + filtered_floats_, CeilDiv(first.geometry.in_channels, 2)});
        float* ring = work + filtered_floats_ + narrowed_floats_;
        for (const Panel& panel : SliceOf(expand_.panels(), slice, plan_.slices, lanes_)) {
          Expand(panel, inputs.rows, fresh, ring);
          Filter(buffers, {ring, panel_}, ring_rows_, band,
                 {panel.first_channel, panel.end_channel()}, filter_side, filtered);
          if (!plan_.takes_whole_images()) ring += ring_floats_;
        }
      } else {
        // The weights of a few groups stay in the first cache for the whole band.
        const bool in_groups = plan_.group_size() > 1;
        const Span own =
            Span{0, channels_}.Share(slice, plan_.slices, in_groups ? kGroupedChannels : panel_);
        const int64_t step = in_groups ? kGroupedChannels : own.size();
        for (int64_t channel = own.begin; channel < own.end; channel += step)
          Filter(buffers, x.From(0, channel), height_.input, band,
                 {channel, std::min(channel + step, own.end)}, filter_side, filtered);
        if (moments_) moments_->Add(buffers, share, y.data, band.size() * width_.output);
      }
      if (plan_.project) {
        const int64_t count = band.size() * width_.output;
        // Narrowing in place writes behind where it reads.
        project_.Multiply(project_.own_weights(), project_.panels(),
                          project_.Operands({filtered.data, filtered.stride}, count, filtered),
                          count, side, y, work + thread_floats_ - spare_floats_);
      }
    }
  }

  // `x` starts at the first of `rows`.
  void Expand(const Panel& panel, WordRows x, Span rows, float* ring) const {
    while (rows.size() > 0) {
      const int64_t slot = rows.begin % ring_rows_,
                    count = std::min(rows.size(), ring_rows_ - slot);
      expand_.Multiply(panel, x, count * width_.input,
                       OutRows{ring, panel_}.From(slot * width_.input));
      rows.begin += count;
      x = x.FromRow(count * width_.input);
    }
  }

  // One row for each tap, from this channel on.
  InRows TapsFrom(const Buffers& buffers, int64_t channel) const {
    const ConvStep& conv = plan_.depthwise;
    if (grouped_taps_ != nullptr)
      return {reinterpret_cast<const float*>(grouped_taps_.get()) + channel * conv.depth(),
              plan_.group_size() * kGroupedChannels};
    const InRows taps = InRows{buffers.In(conv.filter), channels_}.From(0, channel);
    return conv.taps_are_reversed ? InRows{taps.From(conv.depth() - 1).data, -channels_} : taps;
  }

  // `x` holds input row r at r % held_rows, from the first of `channels`.
  void Filter(const Buffers& buffers, InRows x, int64_t held_rows, Span band, Span channels,
              InRows side, OutRows y) const {
    const ConvStep& conv = plan_.depthwise;
    const InRows taps = TapsFrom(buffers, channels.begin);
    FloatLine row{{.x_stride = x.stride,
                   .input_width = width_.input,
                   .before = width_.before,
                   .output_width = width_.output,
                   .channels = channels.size()},
                  plan_.group_size(),
                  (conv.bias < 0 ? zeros_.data() : buffers.In(conv.bias)) + channels.begin,
                  conv.activation,
                  conv.alpha,
                  /*side=*/{},
                  conv.side_scale,
                  conv.bias_last};
    for (int64_t output = band.begin; output < band.end; ++output) {
      const Span inputs = InputRowsOf({output, output + 1});
      row.tap_rows = inputs.size();
      for (int64_t i = 0, slot = inputs.begin % held_rows; i < inputs.size();
           ++i, slot = slot + 1 < held_rows ? slot + 1 : 0)
        row.x[i] = x.From(slot * width_.input).data;
      row.weights = taps.From((inputs.begin - height_.Source(output, 0)) * width_.size);
      row.y = y.From((output - band.begin) * width_.output, channels.begin);
      row.side = side.From((output - band.begin) * width_.output, channels.begin);
      slide_(row);
    }
  }

  BlockPlan plan_;
  Geometry::Axis height_, width_;
  PackedFilter expand_, project_;
  std::shared_ptr<std::byte> grouped_taps_;  // Null for a depthwise filter.
  SlidingLoop slide_;
  int64_t threads_, x_pitch_, y_pitch_, lanes_, panel_, channels_, ring_rows_, ring_floats_,
      filtered_floats_, narrowed_floats_, spare_floats_, thread_floats_, work_at_;
  std::vector<float> zeros_;
  std::optional<RunningMoments> moments_;
};

}  // namespace

Prepared BlockKernel(const Task& task) {
  const auto& plan = std::get<BlockPlan>(*task.kernel.blocking);
  const auto pack = [&](const std::optional<ConvStep>& conv) -> absl::StatusOr<PackedFilter> {
    if (!conv) return PackedFilter();
    return PackedFilter::Of(
        task, *conv, conv->Windows(task.kernel.in_bf16, Staging().lanes, plan.slices), plan.slices);
  };
  ASSIGN_OR_RETURN(PackedFilter expand, pack(plan.expand));
  ASSIGN_OR_RETURN(PackedFilter project, pack(plan.project));
  int64_t packed_bytes = expand.bytes() + project.bytes();
  std::shared_ptr<std::byte> grouped_taps;
  if (plan.group_size() > 1) {
    const ConvStep& conv = plan.depthwise;
    const int64_t depth = conv.depth(), channels = conv.geometry.out_channels;
    const auto pack_groups = [&](std::byte* memory) {
      std::fill_n(memory, plan.grouped_bytes(), std::byte{0});
      for (int64_t first = 0; first < channels; first += kGroupedChannels)
        Staging().copy({task.Constant(conv.filter) + first, channels},
                       {reinterpret_cast<float*>(memory) + first * depth, kGroupedChannels}, depth,
                       std::min(kGroupedChannels, channels - first));
    };
    ASSIGN_OR_RETURN(grouped_taps, task.Pack({conv.filter}, absl::StrCat("groups of ", channels),
                                             plan.grouped_bytes(), pack_groups));
    packed_bytes += plan.grouped_bytes();
  }
  ScratchLayout scratch;
  Block block(task, plan, std::move(expand), std::move(project), std::move(grouped_taps), scratch);
  return Infallible(std::move(block), scratch.bytes(), packed_bytes);
}

}  // namespace grapnel::cpu
