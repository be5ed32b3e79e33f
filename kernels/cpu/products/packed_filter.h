#ifndef GRAPNEL_KERNELS_CPU_PRODUCTS_PACKED_FILTER_H_
#define GRAPNEL_KERNELS_CPU_PRODUCTS_PACKED_FILTER_H_

#include <memory>
#include <optional>

#include "kernels/cpu/products/pieces.h"
#include "plan/convolution/panels.h"

namespace grapnel::cpu {

// Where a product's weights lie in the operand that holds them. All count floats.
struct FilterView {
  Ints taps;  // The first weight of each.
  // From one input to the next and from one output to the next, within a group.
  int64_t input_step, output_step;
  int64_t group_step;
};

// A convolution's weights as floats or in bf16, in panels, in the order that they are read.
class PackedFilter {
 public:
  // The output channels are cut into equal shares, each of which starts a panel of its own. Without
  // a view, the operand is the convolution's own filter.
  static absl::StatusOr<PackedFilter> Of(const Task& task, const ConvStep& conv,
                                         const WindowLayout& layout, int64_t shares,
                                         std::optional<FilterView> view = std::nullopt);

  // What it holds beyond the graph's own constants.
  int64_t bytes() const { return bytes_; }

  struct Weights {
    const float *panels = nullptr, *bias = nullptr;
  };
  // A filter that is fed is packed on each run, into so much scratch memory.
  int64_t fed_bytes() const { return conv_.filter_is_fed ? PackedBytes() : 0; }
  // From now on, a run that passes the operand passes its panels. False, and without effect, unless
  // the operand is held in this form already.
  bool ReadPanelsFromOperand() { return reads_operand_ = is_packed_operand_; }
  Weights own_weights() const { return own_; }
  Weights ForRun(const Buffers& buffers, std::byte* scratch) const;

  Panels panels() const { return panels_; }

  // Rows of floats as Multiply() takes them: themselves, or in bf16 their copy in `spare`.
  BlockWindows Operands(InRows x, int64_t rows, OutRows spare) const {
    if (layout_.dot == Dot::kFloats) return {x, {0, depth_}};
    Staging().narrow(x, spare, rows, conv_.depth());
    return {InRows{spare.data, spare.stride}, {0, depth_}};
  }

  // With the epilogue, and without a side input. `y` starts at the panel's first channel.
  void Multiply(const Panel& panel, const WordRows& x, int64_t rows, OutRows y) const {
    PanelProduct product = ProductOf(own_, panel, x, rows, {0, depth_}, y);
    AddEpilogue(own_, panel, {}, product);
    multiply_(product);
  }
  // `side` and `y` start at channel 0, and may be the same. Their strides count words. `spare` has
  // SpareFloats(rows).
  void Multiply(Weights weights, Panels panels, const BlockWindows& x, int64_t rows, InRows side,
                OutRows y, float* spare) const;
  int64_t SpareFloats(int64_t rows) const {
    const bool needs_totals = conv_.in_bf16.result || (conv_.side >= 0 && depth_ > kDeepestPart);
    return needs_totals ? rows * SpareStride() : 0;
  }

 private:
  static constexpr int64_t kDeepestPart = 768;

  // A shallow product finishes each panel before the next, so one panel's room serves them all.
  int64_t SpareStride() const {
    return depth_ > kDeepestPart ? Staggered(conv_.geometry.out_channels)
                                 : PanelLayout::WidestPanel(layout_.lanes);
  }
  int64_t PackedBytes() const { return depth_ * layout_.padded_outputs() * int64_t{sizeof(float)}; }
  void Pack(const float* filter, std::byte* memory) const;
  void PackPanel(const float* filter, const Panel& panel, float* to) const;

  const float* WeightsAt(Weights weights, const Panel& panel, int64_t word) const {
    return weights.panels + depth_ * panel.first_lane + word * panel.stride;
  }
  PanelProduct ProductOf(Weights weights, const Panel& panel, const WordRows& x, int64_t rows,
                         Span words, OutRows y) const {
    return {.x = x.For(panel, layout_.lanes).FromWord(words.begin),
            .y = y,
            .rows = rows,
            .depth = words.size(),
            .width = panel.channels,
            .weights = WeightsAt(weights, panel, words.begin),
            .next_weights = WeightsAt(weights, panel, depth_)};
  }
  void AddEpilogue(Weights weights, const Panel& panel, InRows side, PanelProduct& product) const {
    const InRows bias = InRows{weights.bias}.From(0, panel.first_channel);
    if (!conv_.bias_last) product.Add(bias);
    product.Add({side.From(0, panel.first_channel >> conv_.in_bf16.side), conv_.side_scale,
                 conv_.in_bf16.side});
    if (conv_.bias_last) product.Add(bias);
    product.activation = conv_.activation;
    product.alpha = conv_.alpha;
  }

  ConvStep conv_;
  WindowLayout layout_;
  FilterView view_{};
  int64_t depth_ = 0;  // In words.
  Multiplier multiply_ = nullptr;
  std::vector<Panel> panels_;
  // Set if the filter is packed as a plain matrix is, which a session may have done already.
  std::optional<PanelLayout> matrix_;
  std::shared_ptr<std::byte> memory_;
  std::optional<Tensor> constant_bias_;
  Weights own_;
  bool is_packed_operand_ = false, reads_operand_ = false;
  int64_t bytes_ = 0;
};

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_PRODUCTS_PACKED_FILTER_H_
