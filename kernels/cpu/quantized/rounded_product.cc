#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "graph/addressing/granules.h"
#include "kernels/cpu/quantized/finisher.h"
#include "kernels/cpu/quantized/rounded_loops.h"

// A matmul of floats by quantized weights, in integers. Each block of a row of x is rounded to
// signed bytes q with a step s of its own. With weights w of scale t and zero point z, it adds
//
//   s t sum(q (w - z)) = s t (sum(q w) - z sum(q))
//
// to the result. Unlike one scale for a whole tensor, this lets an outlier spoil only its own
// block.

namespace grapnel::cpu {
namespace {

class RoundedProduct {
 public:
  RoundedProduct(const Task& task, const NarrowPlan& plan, ScratchLayout& scratch)
      : plan_(plan),
        loops_(RoundedLoopsFor(plan.bits)),
        finisher_(task, plan, /*scales_sums=*/false, scratch),
        panels_(CeilDiv(plan.columns(), loops_.panel)),
        blocks_(plan.depth() / NarrowPlan::kRoundedBlock),
        scale_rows_(CeilDiv(plan.depth(), plan.block)),
        rounded_at_(scratch.Reserve(plan.rows() * blocks_ * int64_t{sizeof(RoundedBlock)})),
        sums_at_(scratch.ReserveFloats(kBlockRows * loops_.panel * task.threads)) {
    // Reading the weights takes a decoder's time, and scales in f32 would be a fifth of that.
    const float* scales = task.Constant(plan.w.scale);
    scales_are_f16_ =
        std::all_of(scales, scales + Product(task.InSizes(plan.w.scale)),
                    [](float scale) { return static_cast<_Float16>(scale) == scale; });
    zeros_at_ = RoundUp(scale_rows_ * loops_.panel * (scales_are_f16_ ? 2 : 4), kAlignment);
    weights_at_ = zeros_at_ + RoundUp(plan.has_zeros * scale_rows_ * loops_.panel * 4, kAlignment);
    panel_bytes_ = weights_at_ + plan.depth() * loops_.panel * plan.bits / 8;
  }

  int64_t packed_bytes() const { return panels_ * panel_bytes_; }

  // Signed weights and their zero points are shifted to be unsigned.
  absl::Status Pack(const Task& task) {
    const StoredFilter filter(task, plan_);
    const int shift = filter.is_signed() ? 1 << (plan_.bits - 1) : 0;
    offset_factor_ = plan_.has_zeros ? -1 : -(filter.Zero(0) + shift);
    const Ints dims = task.InSizes(plan_.w.values);
    const Granules scales(plan_.w.granularity, dims, Product(task.InSizes(plan_.w.scale))),
        zeros(plan_.w.granularity, dims, Product(task.InSizes(plan_.w.zero)));
    const auto pack_column = [&](int64_t column, std::byte* panel) {
      const int64_t lane = column % loops_.panel;
      for (int64_t row = 0; row < scale_rows_; ++row) {
        const int64_t position = filter.Position(row * plan_.block, column),
                      at = row * loops_.panel + lane;
        const float scale = task.Constant(plan_.w.scale)[scales.At(position)];
        if (scales_are_f16_) reinterpret_cast<_Float16*>(panel)[at] = static_cast<_Float16>(scale);
        if (!scales_are_f16_) reinterpret_cast<float*>(panel)[at] = scale;
        if (plan_.has_zeros)
          reinterpret_cast<int32_t*>(panel + zeros_at_)[at] =
              filter.Zero(zeros.At(position)) + shift;
      }
      auto* word = reinterpret_cast<uint32_t*>(panel + weights_at_) + lane;
      for (int64_t k = 0, each = 32 / plan_.bits, depth = plan_.depth(); k < depth;
           k += each, word += loops_.panel) {
        for (int64_t i = 0; i < each; ++i)
          *word |= static_cast<uint32_t>(filter.At(k + i, column) + shift)
                   << (i % 4 * 8 + i / 4 * 4);
      }
    };
    const auto pack = [&](std::byte* memory) {
      std::fill_n(memory, packed_bytes(), std::byte{0});
      ParallelFor(plan_.columns(), plan_.depth(), [&](int64_t begin, int64_t end, int) {
        for (int64_t column = begin; column < end; ++column)
          pack_column(column, memory + column / loops_.panel * panel_bytes_);
      });
    };
    const std::string form = absl::StrCat("rounded ", loops_.panel, " ", plan_.columns(), " ",
                                          plan_.block, " ", plan_.filter_is_transposed);
    ASSIGN_OR_RETURN(packed_, task.Pack({plan_.w.values, plan_.w.scale, plan_.w.zero}, form,
                                        packed_bytes(), pack));
    return absl::OkStatus();
  }

  void operator()(const Buffers& buffers) const {
    auto* rounded = buffers.Scratch<RoundedBlock>(rounded_at_);
    ParallelFor(plan_.rows(), plan_.depth(), [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        loops_.round(buffers.In(plan_.x.values) + row * plan_.depth(), blocks_, offset_factor_,
                     rounded + row * blocks_);
      }
    });
    const Finishing finishing = finisher_.Begin(buffers);
    const int64_t row_blocks = CeilDiv(plan_.rows(), kBlockRows);
    const auto multiply = [&](int64_t begin, int64_t end, int task) {
      const QuantizedLoops& finishing_loops = Quantized();
      const OutRows sums{buffers.Scratch(sums_at_) + task * kBlockRows * loops_.panel,
                         loops_.panel};
      for (int64_t i = begin; i < end; ++i) {
        // Twelve rows are whole tiles with any instruction set.
        const Span rows = Span{0, plan_.rows()}.Share(i / panels_, row_blocks, 12);
        const int64_t panel = i % panels_;
        const Span columns{panel * loops_.panel,
                           std::min((panel + 1) * loops_.panel, plan_.columns())};
        Finisher::Prefetch(finishing, rows, columns);
        loops_.multiply(PanelAt(panel), {rounded + rows.begin * blocks_, blocks_}, rows.size(),
                        sums);
        Finisher::Apply(finishing_loops, finishing, sums, rows, columns);
      }
    };
    ParallelFor(row_blocks * panels_,
                std::min(plan_.rows(), kBlockRows) * plan_.depth() * loops_.panel / 4, multiply);
  }

 private:
  static constexpr int64_t kBlockRows = 96;

  RoundedPanel PanelAt(int64_t index) const {
    const std::byte* panel = packed_.get() + index * panel_bytes_;
    return {panel,
            plan_.has_zeros ? reinterpret_cast<const int32_t*>(panel + zeros_at_) : nullptr,
            reinterpret_cast<const uint8_t*>(panel + weights_at_),
            scales_are_f16_,
            blocks_,
            plan_.block / NarrowPlan::kRoundedBlock};
  }

  NarrowPlan plan_;
  RoundedLoops loops_;
  Finisher finisher_;
  int64_t panels_, blocks_, scale_rows_, rounded_at_, sums_at_;
  bool scales_are_f16_ = false;
  int64_t zeros_at_ = 0, weights_at_ = 0, panel_bytes_ = 0;  // Within a panel.
  int32_t offset_factor_ = 0;
  std::shared_ptr<std::byte> packed_;
};

}  // namespace

Prepared RoundedKernel(const Task& task) {
  return PackedKernel<RoundedProduct>(task, *NarrowPlan::Of(task.op, task.in));
}

}  // namespace grapnel::cpu
