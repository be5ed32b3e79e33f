#include "costs/kernel_memory.h"

#include <algorithm>

#include "base/overloaded.h"
#include "costs/products.h"
#include "graph/op_traits.h"
#include "plan/convolution/panels.h"

namespace grapnel {
namespace {

int64_t FloatBytes(double floats) {
  return floats < 1e18 ? static_cast<int64_t>(floats) * 4 : kSaturated;
}

// In floats.
struct Sizes {
  const Op& op;
  const std::vector<Facts>& in;
  const std::vector<Type>& out;
  const Device& device;

  static double Panels(const WindowLayout& layout) {
    return Real(1 + layout.depth()) * Real(layout.padded_outputs());
  }
  double Panels(const ConvStep& conv) const {
    return Panels(conv.Windows(RunsInBf16(conv, device), device.lanes, 1));
  }
  KernelMemory Of(double packed, double scratch_per_thread) const {
    return {FloatBytes(packed), FloatBytes(scratch_per_thread * device.threads)};
  }

  KernelMemory operator()(const DirectPlan& plan) const {
    const ConvStep& conv = plan.conv;
    const WindowLayout layout = conv.Windows(RunsInBf16(conv, device), device.lanes, plan.slices);
    const double rows = plan.makes_rows()  ? Real(layout.block_pixels + 1) * Real(conv.depth() + 16)
                        : layout.is_staged ? Real(layout.stage_words())
                                           : 0;
    const double fed = conv.filter_is_fed ? Panels(layout) : 0,
                 moments = conv.gives_moments ? 7 * Real(conv.geometry.out_channels) : 0;
    return Of(Panels(layout) - fed, rows + fed / device.threads + moments);
  }
  KernelMemory operator()(const BlockPlan& plan) const {
    const Geometry& geometry = plan.depthwise.geometry;
    const int64_t panel = PanelLayout::WidestPanel(device.lanes);
    const double ring_channels =
        Real(plan.takes_whole_images() ? panel : RoundUp(geometry.in_channels, panel));
    return Of((plan.expand ? Panels(*plan.expand) : 0) +
                  (plan.project ? Panels(*plan.project) : 0) + Real(plan.grouped_bytes()) / 4,
              (plan.expand ? Real(plan.ring_rows() * geometry.axes[2].input) * ring_channels : 0) +
                  (plan.project ? Real(plan.band_rows * geometry.axes[2].output) *
                                      Real(geometry.in_channels + 16)
                                : 0));
  }
  KernelMemory operator()(const WinogradPlan& plan) const {
    const int64_t panel = 2 * int64_t{device.lanes};
    const double points = plan.tile().points(), inputs = Real(plan.inputs());
    const double filter = points * inputs * Real(RoundUp(plan.geometry.out_channels, panel));
    return Of(in[1].constant ? filter : 0,
              points * Real(plan.block_tiles()) * (inputs + 16 + Real(panel)) +
                  (in[1].constant ? 0 : filter / device.threads));
  }

  // A library keeps the filter in blocks of channels. It sums a filter gradient apart on each
  // thread.
  KernelMemory operator()(std::monostate) const {
    if (Holds<op::ConvBackpropFilter>(op))
      return {0, SaturatingMul(out[0].bytes(), device.card ? 1 : std::min(device.threads, 2))};
    if (!Holds<op::Conv, op::ConvBackpropInput, op::MatMul>(op)) return {};
    const bool is_half =
        device.card && device.precision >= Precision::kFp16 && in[1].dtype() == DType::kF32;
    const int64_t bytes = in[1].type.bytes() / (is_half ? 2 : 1);
    if (Holds<op::MatMul>(op)) return {in[1].constant && (!device.card || is_half) ? bytes : 0};
    return in[1].constant ? KernelMemory{bytes} : KernelMemory{0, bytes};
  }
};

}  // namespace

KernelMemory MemoryOf(const BlockingCost& blocking, const Op& op, const std::vector<Facts>& in,
                      const std::vector<Type>& out, const Device& device) {
  return std::visit(Sizes{op, in, out, device}, blocking.plan);
}

}  // namespace grapnel
