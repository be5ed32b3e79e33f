#ifndef GRAPNEL_KERNELS_CPU_CONVOLUTION_PACKED_FILTER_H_
#define GRAPNEL_KERNELS_CPU_CONVOLUTION_PACKED_FILTER_H_

#include <memory>
#include <optional>

#include "kernels/cpu/convolution/direct_loops.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/parallel.h"
#include "plan/convolution/panels.h"

namespace grapnel::cpu {

// A dense convolution's weights in panels of output channels, in the order they are read.
class PackedFilter {
 public:
  // The output channels are cut into equal shares, each of which starts a panel of its own. A
  // slice is a whole number of shares.
  static absl::StatusOr<PackedFilter> Of(const Task& task, const ConvStep& conv, int64_t slices,
                                         int64_t shares);

  // What it holds beyond the graph's own constants.
  int64_t bytes() const { return bytes_; }

  // A filter that is fed is packed on each run, into so much scratch memory.
  int64_t fed_bytes() const { return conv_.filter_is_fed ? layout_.bytes() : 0; }
  PackedFilter Fed(const Buffers& buffers, std::byte* scratch) const;

  struct Panel {
    Span channels;
    int64_t stride;  // From one row to the next.
  };
  const std::vector<Panel>& panels(int64_t slice) const { return panels_[slice]; }

  // What Multiply() takes: `x` itself, or in bf16 its narrowed copy in `spare`.
  InRows Operands(InRows x, int64_t rows, OutRows spare) const {
    if (narrow_ == nullptr) return x;
    narrow_(x, spare, rows, conv_.depth());
    return {spare.data, spare.stride};
  }

  // With the epilogue, and without a side input. `y` starts at the panel's first channel.
  void Multiply(const Panel& panel, InRows x, int64_t rows, OutRows y) const {
    PanelProduct product = ProductOf(panel, x, rows, {0, depth_}, y);
    AddEpilogue(panel, {}, product);
    multiply_(product);
  }
  // `side` and `y` start at channel 0, and may be the same. `spare` has SpareFloats(rows).
  void MultiplySlice(int64_t slice, InRows x, int64_t rows, InRows side, OutRows y,
                     float* spare) const;
  int64_t SpareFloats(int64_t rows) const {
    return conv_.side >= 0 && depth_ > kDeepestPart ? rows * Staggered(layout_.columns) : 0;
  }

 private:
  static constexpr int64_t kDeepestPart = 768;

  // Every panel but the last is whole vectors wide, so its first channel tells where it starts.
  const float* WeightsAt(const Panel& panel, int64_t word) const {
    return weights_ + depth_ * panel.channels.begin + word * panel.stride;
  }
  PanelProduct ProductOf(const Panel& panel, InRows x, int64_t rows, Span words, OutRows y) const {
    return {.x = x.From(0, words.begin),
            .y = y,
            .rows = rows,
            .depth = words.size(),
            .width = panel.channels.size(),
            .weights = WeightsAt(panel, words.begin),
            .next_weights = WeightsAt(panel, depth_)};
  }
  void AddEpilogue(const Panel& panel, InRows side, PanelProduct& product) const {
    const InRows bias = InRows{bias_}.From(0, panel.channels.begin);
    if (!bias_is_last_) product.Add(bias);
    product.Add(side.From(0, panel.channels.begin), conv_.side_scale);
    if (bias_is_last_) product.Add(bias);
    product.activation = conv_.activation;
    product.alpha = conv_.alpha;
  }

  ConvStep conv_;
  bool bias_is_last_ = false;
  int64_t depth_ = 0;  // In words.
  void (*multiply_)(const PanelProduct&) = nullptr;
  void (*narrow_)(InRows, OutRows, int64_t, int64_t) = nullptr;
  PanelLayout layout_;
  std::shared_ptr<std::byte> memory_;
  std::optional<Tensor> constant_bias_;
  const float *weights_ = nullptr, *bias_ = nullptr;
  int64_t bytes_ = 0;
  std::vector<std::vector<Panel>> panels_;
};

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_CONVOLUTION_PACKED_FILTER_H_
