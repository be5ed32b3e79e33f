#include "kernels/cpu/products/packed_filter.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/transposed_copy.h"

namespace grapnel::cpu {

static FilterView ViewOfOwnFilter(const ConvStep& conv) {
  const Geometry& geometry = conv.geometry;
  if (conv.filter_is_transposed) return {{0}, 1, conv.depth(), 0};
  FilterView view{{}, geometry.out_channels, 1, geometry.out_channels / geometry.groups};
  for (int64_t tap = 0; tap < geometry.taps(); ++tap)
    view.taps.push_back(tap * geometry.in_channels / geometry.groups * geometry.out_channels);
  return view;
}

absl::StatusOr<PackedFilter> PackedFilter::Of(const Task& task, const ConvStep& conv,
                                              const WindowLayout& layout, int64_t shares,
                                              std::optional<FilterView> view) {
  PackedFilter packed;
  packed.conv_ = conv;
  packed.layout_ = layout;
  packed.depth_ = layout.depth();
  packed.multiply_ = (layout.dot == Dot::kFloats ? FloatMultiplier : Bf16Multiplier)(layout.reach);
  packed.panels_ = layout.Panels(shares);
  if (!view && layout.dot == Dot::kFloats && conv.geometry.groups == 1 &&
      packed.depth_ == conv.depth()) {
    packed.matrix_ = {packed.depth_, conv.geometry.out_channels, layout.lanes,
                      conv.filter_is_transposed};
    packed.matrix_->Cut(shares);
  } else {
    packed.view_ = view ? *std::move(view) : ViewOfOwnFilter(conv);
  }
  if (conv.filter_is_fed) return packed;

  if (conv.bias >= 0) {
    packed.constant_bias_ = task.in[conv.bias].constant;
    packed.own_.bias = packed.constant_bias_->data<float>();
  }

  const Tensor& filter = *task.in[conv.filter].constant;
  const std::string form =
      packed.matrix_ ? packed.matrix_->form()
                     : absl::StrCat(layout.form(), " in ", shares, " by ", packed.view_.input_step,
                                    " from ", absl::StrJoin(packed.view_.taps, ","));
  const auto pack = [&](std::byte* memory) {
    packed.matrix_ ? packed.matrix_->Pack(filter, memory)
                   : packed.Pack(task.Constant(conv.filter), memory);
  };
  if (filter.packing() != nullptr && filter.packing()->form == form) {
    packed.memory_ = filter.packing()->memory;
    packed.is_packed_operand_ = true;
    packed.bytes_ -= filter.type().bytes();
  } else {
    ASSIGN_OR_RETURN(packed.memory_, task.Pack({conv.filter}, form, packed.PackedBytes(), pack));
  }
  packed.bytes_ += packed.PackedBytes();
  packed.own_.panels = reinterpret_cast<const float*>(packed.memory_.get());
  return packed;
}

PackedFilter::Weights PackedFilter::ForRun(const Buffers& buffers, std::byte* scratch) const {
  const float* operand = buffers.In(conv_.filter);
  if (reads_operand_ && operand != nullptr) return {operand, buffers.In(conv_.bias)};
  if (!conv_.filter_is_fed) return own_;
  Pack(operand, scratch);
  return {reinterpret_cast<const float*>(scratch), buffers.In(conv_.bias)};
}

void PackedFilter::Pack(const float* filter, std::byte* memory) const {
  ParallelFor(std::ssize(panels_), depth_ * layout_.lanes, [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) {
      matrix_ ? matrix_->PackPanel(i, reinterpret_cast<const char*>(filter), memory)
              : PackPanel(filter, panels_[i],
                          reinterpret_cast<float*>(memory) + depth_ * panels_[i].first_lane);
    }
  });
}

// In bf16, a word holds one channel's weights at two neighbouring depths.
void PackedFilter::PackPanel(const float* filter, const Panel& panel, float* to) const {
  const int64_t in_word = ElementsInWord(layout_.dot), inputs = layout_.group_inputs(),
                outputs = layout_.group_outputs();
  const auto row_at = [&](int64_t row) {
    return filter + view_.taps[row / inputs] + row % inputs * view_.input_step;
  };
  Ints channels(panel.channels);
  for (int64_t channel = panel.first_channel; int64_t& at : channels) {
    at = channel % outputs * view_.output_step + channel / outputs * view_.group_step;
    ++channel;
  }
  // A training step packs its filters for the backward pass on every run.
  if (in_word == 1 && view_.input_step == 1 && !layout_.is_lanewise()) {
    if (panel.channels < panel.stride) std::fill_n(to, depth_ * panel.stride, 0);
    for (int64_t word = 0; word < depth_; word += inputs) {
      CopyTransposed(row_at(layout_.FilterRow(word, 0)) + channels[0], view_.output_step,
                     to + word * panel.stride, panel.stride, panel.channels, inputs);
    }
    return;
  }
  const auto convert = layout_.dot == Dot::kFloats ? Staging().copy : Staging().narrow;
  std::vector<float> elements(in_word * panel.stride);
  for (int64_t word = 0; word < depth_; ++word, to += panel.stride) {
    for (int64_t element = 0; element < in_word; ++element) {
      const int64_t row = layout_.FilterRow(word, element);
      const float* weights = row < 0 ? nullptr : row_at(row);
      for (int64_t i = 0; i < panel.channels; ++i)
        elements[i * in_word + element] = row < 0 ? 0 : weights[channels[i]];
    }
    convert({elements.data()}, {to}, 1, std::ssize(elements));
  }
}

// Each panel reads all the rows of x again, so those rows, the panel and the one being prefetched
// must stay in the second cache together. A deep product is therefore summed in parts of its depth.
// Each adds the total so far, and only the last applies the epilogue. The total waits in y, unless
// the side input is still there or y is in bf16. On an Ice Lake Xeon, parts of 512 to 1,024 words
// were equally fast. Their bounds do not depend on the block, so leaving out its padding changes no
// sum.
void PackedFilter::Multiply(Weights weights, Panels panels, const BlockWindows& x, int64_t rows,
                            InRows side, OutRows y, float* spare) const {
  const int64_t parts = CeilDiv(depth_, kDeepestPart);
  const bool narrows = conv_.in_bf16.result,
             // The tile's own activations are clamps. Others work on floats that it has stored.
      narrows_after = narrows && !IsClamp(conv_.activation);
  const auto total_of = [&](const Panel& panel) {
    if (!narrows && side.data != y.data) return y.From(0, panel.first_channel);
    return OutRows{spare, SpareStride()}.From(0, parts > 1 ? panel.first_channel : 0);
  };
  for (int64_t part = 0; part < parts; ++part) {
    const Span whole = Span{0, depth_}.Share(part, parts),
               words{std::max(whole.begin, x.live_words.begin),
                     std::min(whole.end, x.live_words.end)};
    const bool is_last_part = words.end == x.live_words.end;
    for (size_t i = 0; i < panels.size() && words.size() > 0; ++i) {
      const Panel& panel = panels[i];
      const OutRows total = total_of(panel), result = y.From(0, panel.first_channel >> narrows);
      const bool stores_result = is_last_part && !narrows_after;
      PanelProduct product =
          ProductOf(weights, panel, x.rows, rows, words, stores_result ? result : total);
      product.y_in_bf16 = stores_result && narrows;
      if (i + 1 < panels.size()) {
        product.next_weights = WeightsAt(weights, panels[i + 1], words.begin);
      } else if (!is_last_part) {
        product.next_weights = WeightsAt(weights, panels[0], words.end);
      }
      if (words.begin > x.live_words.begin) product.Add(InRows{total.data, total.stride});
      if (is_last_part) AddEpilogue(weights, panel, side, product);
      multiply_(product);
      if (is_last_part && narrows_after)
        Staging().narrow({total.data, total.stride}, result, rows, panel.channels);
    }
  }
}

}  // namespace grapnel::cpu
