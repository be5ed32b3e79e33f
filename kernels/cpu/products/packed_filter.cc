#include "kernels/cpu/products/packed_filter.h"

#include <algorithm>

namespace grapnel::cpu {

absl::StatusOr<PackedFilter> PackedFilter::Of(const Task& task, const ConvStep& conv,
                                              const WindowLayout& layout, int64_t shares) {
  PackedFilter packed;
  packed.conv_ = conv;
  packed.layout_ = layout;
  packed.depth_ = layout.depth();
  packed.multiply_ = (layout.dot == Dot::kFloats ? FloatMultiplier : Bf16Multiplier)(layout.reach);
  packed.panels_ = layout.Panels(shares);
  if (layout.dot == Dot::kFloats && conv.geometry.groups == 1 && packed.depth_ == conv.depth()) {
    packed.matrix_ = {packed.depth_, conv.geometry.out_channels, layout.lanes,
                      conv.filter_is_transposed};
    packed.matrix_->Cut(shares);
  }
  if (conv.filter_is_fed) return packed;

  if (conv.bias >= 0) {
    packed.constant_bias_ = task.in[conv.bias].constant;
    packed.bias_ = packed.constant_bias_->data<float>();
  }

  const Tensor& filter = *task.in[conv.filter].constant;
  const std::string form = packed.matrix_
                               ? packed.matrix_->form()
                               : absl::StrCat(layout.form(), " in ", shares,
                                              conv.filter_is_transposed ? " flipped" : "");
  const auto pack = [&](std::byte* memory) {
    packed.matrix_ ? packed.matrix_->Pack(filter, memory)
                   : packed.Pack(task.Constant(conv.filter), memory);
  };
  if (filter.packing() != nullptr && filter.packing()->form == form) {
    packed.memory_ = filter.packing()->memory;
    packed.bytes_ -= filter.type().bytes();
  } else {
    ASSIGN_OR_RETURN(packed.memory_, task.Pack({conv.filter}, form, packed.PackedBytes(), pack));
  }
  packed.bytes_ += packed.PackedBytes();
  packed.weights_ = reinterpret_cast<const float*>(packed.memory_.get());
  return packed;
}

PackedFilter PackedFilter::Fed(const Buffers& buffers, std::byte* scratch) const {
  Pack(buffers.In(conv_.filter), scratch);
  PackedFilter fed = *this;
  fed.weights_ = reinterpret_cast<const float*>(scratch);
  fed.bias_ = buffers.In(conv_.bias);
  return fed;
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
  const int64_t in_word = ElementsInWord(layout_.dot),
                row_step = conv_.filter_is_transposed ? 1 : conv_.geometry.out_channels,
                channel_step = conv_.filter_is_transposed ? conv_.depth() : 1;
  const auto convert = layout_.dot == Dot::kFloats ? Staging().copy : Staging().narrow;
  std::vector<float> elements(in_word * panel.stride);
  for (int64_t word = 0; word < depth_; ++word, to += panel.stride) {
    for (int64_t element = 0; element < in_word; ++element) {
      const int64_t row = layout_.FilterRow(word, element);
      for (int64_t i = 0; i < panel.channels; ++i) {
        elements[i * in_word + element] =
            row < 0 ? 0 : filter[row * row_step + (panel.first_channel + i) * channel_step];
      }
    }
    convert({elements.data()}, {to}, 1, std::ssize(elements));
  }
}

// Each panel reads all the rows of x again, so those rows, the panel and the one being prefetched
// must stay in the second cache together. A deep product is therefore summed in parts of its depth.
// Each adds the total so far, and only the last applies the epilogue. The total waits in y, unless
// the side input is still there. On an Ice Lake Xeon, parts of 512 to 1,024 words were equally
// fast. Their bounds do not depend on the block, so leaving out its padding changes no sum.
void PackedFilter::Multiply(Panels panels, const BlockWindows& x, int64_t rows, InRows side,
                            OutRows y, float* spare) const {
  const int64_t parts = CeilDiv(depth_, kDeepestPart);
  const OutRows total =
      side.data == y.data ? OutRows{spare, Staggered(conv_.geometry.out_channels)} : y;
  for (int64_t part = 0; part < parts; ++part) {
    const Span whole = Span{0, depth_}.Share(part, parts),
               words{std::max(whole.begin, x.live_words.begin),
                     std::min(whole.end, x.live_words.end)};
    const bool is_last_part = words.end == x.live_words.end;
    for (size_t i = 0; i < panels.size() && words.size() > 0; ++i) {
      const Panel& panel = panels[i];
      PanelProduct product = ProductOf(panel, x.rows, rows, words,
                                       (is_last_part ? y : total).From(0, panel.first_channel));
      if (i + 1 < panels.size()) {
        product.next_weights = WeightsAt(panels[i + 1], words.begin);
      } else if (!is_last_part) {
        product.next_weights = WeightsAt(panels[0], words.end);
      }
      if (words.begin > x.live_words.begin)
        product.Add({total.data + panel.first_channel, total.stride});
      if (is_last_part) AddEpilogue(panel, side, product);
      multiply_(product);
    }
  }
}

}  // namespace grapnel::cpu
