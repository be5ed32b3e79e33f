#include "kernels/cpu/convolution/packed_filter.h"

#include <algorithm>
#include <ranges>

#include "graph/op_traits.h"

namespace grapnel::cpu {

namespace {

// In bf16, a word holds one channel's weights at two neighbouring depths.
void PackInBf16(const Task& task, const ConvStep& conv, Span channels, float* to) {
  const DirectLoops& loops = Direct();
  const float* filter = task.Constant(conv.filter);
  const int64_t depth = conv.depth(), width = channels.size(), stride = RoundUp(width, loops.lanes),
                depth_step = conv.filter_is_transposed ? 1 : conv.geometry.out_channels,
                channel_step = conv.filter_is_transposed ? depth : 1;
  std::vector<float> pairs(2 * width);
  for (int64_t k = 0; k < depth; k += 2, to += stride) {
    for (int64_t i = 0; i < width; ++i) {
      const float* weight = filter + k * depth_step + (channels.begin + i) * channel_step;
      pairs[2 * i] = *weight, pairs[2 * i + 1] = k + 1 < depth ? weight[depth_step] : 0;
    }
    loops.narrow({pairs.data()}, {to}, 1, 2 * width);
  }
}

// Of the steps that our kernels take together, only one can have a side input.
bool AddsBiasAfterSide(const Op& op) {
  if (const auto* composite = std::get_if<op::Composite>(&op))
    return std::ranges::any_of(*composite->steps, AddsBiasAfterSide, &CompositeStep::op);
  const Epilogue* epilogue = EpilogueOf(op);
  return epilogue != nullptr && epilogue->side && epilogue->bias_last;
}

}  // namespace

absl::StatusOr<PackedFilter> PackedFilter::Of(const Task& task, const ConvStep& conv,
                                              int64_t slices, int64_t shares) {
  const bool in_bf16 = task.kernel.in_bf16;
  const DirectLoops& loops = Direct();
  const int64_t channels = conv.geometry.out_channels, per_word = in_bf16 ? 2 : 1;
  PackedFilter packed;
  packed.conv_ = conv;
  packed.bias_is_last_ = AddsBiasAfterSide(task.op);
  packed.depth_ = CeilDiv(conv.depth(), per_word);
  packed.multiply_ = in_bf16 ? loops.multiply_bf16 : loops.multiply;
  if (in_bf16) packed.narrow_ = loops.narrow;
  PanelLayout& layout = packed.layout_;
  layout = {packed.depth_, channels, loops.lanes, conv.filter_is_transposed};
  layout.Cut(shares);
  for (int64_t slice = 0, i = 0; slice < slices; ++slice) {
    const int64_t end = Span{0, channels}.Share(slice, slices, loops.lanes).end;
    std::vector<Panel>& panels = packed.panels_.emplace_back();
    for (; i < std::ssize(layout.starts) && layout.starts[i] < end; ++i) {
      const int64_t first = layout.starts[i], width = layout.Width(i);
      panels.push_back({{first, first + width}, RoundUp(width, loops.lanes)});
    }
  }

  if (conv.filter_is_fed) return packed;

  if (conv.bias >= 0) {
    packed.constant_bias_ = task.in[conv.bias].constant;
    packed.bias_ = packed.constant_bias_->data<float>();
  }

  const Tensor& filter = *task.in[conv.filter].constant;
  const std::string form = absl::StrCat(in_bf16 ? "bf16 " : "", layout.form());
  const auto pack = [&](std::byte* memory) {
    if (!in_bf16) return layout.Pack(filter, memory);
    std::fill_n(memory, layout.bytes(), std::byte{0});
    for (const Panel& panel : packed.panels_ | std::views::join)
      PackInBf16(task, conv, panel.channels,
                 reinterpret_cast<float*>(memory) + packed.depth_ * panel.channels.begin);
  };
  if (filter.packing() != nullptr && filter.packing()->form == form) {
    packed.memory_ = filter.packing()->memory;
    packed.bytes_ -= filter.type().bytes();
  } else {
    ASSIGN_OR_RETURN(packed.memory_, task.Pack({conv.filter}, form, layout.bytes(), pack));
  }
  packed.bytes_ += layout.bytes();
  packed.weights_ = reinterpret_cast<const float*>(packed.memory_.get());
  return packed;
}

PackedFilter PackedFilter::Fed(const Buffers& buffers, std::byte* scratch) const {
  const float* filter = buffers.In(conv_.filter);
  ParallelFor(std::ssize(layout_.starts), depth_ * layout_.lanes,
              [&](int64_t begin, int64_t end, int) {
                for (int64_t panel = begin; panel < end; ++panel)
                  layout_.PackPanel(panel, reinterpret_cast<const char*>(filter), scratch);
              });
  PackedFilter fed = *this;
  fed.weights_ = reinterpret_cast<const float*>(scratch);
  fed.bias_ = buffers.In(conv_.bias);
  return fed;
}

// Each panel reads all the rows of x again, so those rows, the panel and the one being prefetched
// must stay in the second cache together. A deep product is therefore summed in parts of its depth.
// Each adds the total so far, and only the last applies the epilogue. The total waits in y, unless
// the side input is still there. On an Ice Lake Xeon, parts of 512 to 1,024 words were equally
// fast.
void PackedFilter::MultiplySlice(int64_t slice, InRows x, int64_t rows, InRows side, OutRows y,
                                 float* spare) const {
  const std::vector<Panel>& panels = panels_[slice];
  const int64_t parts = std::max<int64_t>(CeilDiv(depth_, kDeepestPart), 1);
  const OutRows total = side.data == y.data ? OutRows{spare, Staggered(layout_.columns)} : y;
  for (int64_t part = 0; part < parts; ++part) {
    const Span words = Span{0, depth_}.Share(part, parts);
    const bool is_last_part = part + 1 == parts;
    for (size_t i = 0; i < panels.size(); ++i) {
      const Panel& panel = panels[i];
      PanelProduct product = ProductOf(panel, x, rows, words,
                                       (is_last_part ? y : total).From(0, panel.channels.begin));
      if (i + 1 < panels.size()) {
        product.next_weights = WeightsAt(panels[i + 1], words.begin);
      } else if (!is_last_part) {
        product.next_weights = WeightsAt(panels[0], words.end);
      }
      if (part > 0) product.Add({total.data + panel.channels.begin, total.stride});
      if (is_last_part) AddEpilogue(panel, side, product);
      multiply_(product);
    }
  }
}

}  // namespace grapnel::cpu
