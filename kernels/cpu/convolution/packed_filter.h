#ifndef GRAPNEL_KERNELS_CPU_CONVOLUTION_PACKED_FILTER_H_
#define GRAPNEL_KERNELS_CPU_CONVOLUTION_PACKED_FILTER_H_

#include <memory>

#include "kernels/cpu/convolution/direct_loops.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/parallel.h"
#include "plan/convolution/panels.h"

namespace grapnel::cpu {

// A dense convolution's bias and weights in panels of output channels, in the order they are read.
class PackedFilter {
 public:
  // The output channels are cut into equal shares, each of which starts a panel of its own. A
  // slice is a whole number of shares.
  static absl::StatusOr<PackedFilter> Of(const Task& task, const ConvStep& conv, int64_t slices,
                                         int64_t shares);

  // What it holds beyond the graph's own constants.
  int64_t bytes() const { return bytes_; }

  // A filter that is fed is packed on each run, into so much scratch memory.
  int64_t fed_bytes() const { return conv_.filter_is_fed ? layout_.bytes() + bias_bytes() : 0; }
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

  // With the epilogue. `y` and `side` start at the panel's first channel.
  void Multiply(const Panel& panel, InRows x, int64_t rows, InRows side, OutRows y) const {
    multiply_(ProductOf(panel, x, rows, side, y));
  }
  // They start at channel 0.
  void MultiplySlice(int64_t slice, InRows x, int64_t rows, InRows side, OutRows y) const;

 private:
  int64_t bias_bytes() const {
    return RoundUp(layout_.columns, layout_.lanes) * int64_t{sizeof(float)};
  }
  // Without a bias, `from` is null.
  void PadBias(const float* from, std::byte* to) const;
  // Every panel but the last is whole vectors wide, so its first channel tells where it starts.
  const float* WeightsAt(const Panel& panel, int64_t word) const {
    return weights_ + depth_ * panel.channels.begin + word * panel.stride;
  }
  PanelProduct ProductOf(const Panel& panel, InRows x, int64_t rows, InRows side, OutRows y) const {
    return {x,
            side,
            y,
            rows,
            depth_,
            panel.channels.size(),
            bias_ + panel.channels.begin,
            WeightsAt(panel, 0),
            WeightsAt(panel, depth_),
            conv_.side_scale,
            conv_.activation,
            conv_.alpha};
  }

  ConvStep conv_;
  int64_t depth_ = 0;  // In words.
  void (*multiply_)(const PanelProduct&) = nullptr;
  void (*narrow_)(InRows, OutRows, int64_t, int64_t) = nullptr;
  PanelLayout layout_;
  std::shared_ptr<std::byte> memory_, bias_memory_;
  const float *weights_ = nullptr, *bias_ = nullptr;
  int64_t bytes_ = 0;
  std::vector<std::vector<Panel>> panels_;
};

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_CONVOLUTION_PACKED_FILTER_H_
