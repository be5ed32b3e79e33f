#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "graph/addressing/granules.h"
#include "kernels/cpu/quantized/finisher.h"
#include "kernels/cpu/quantized/rounded_loops.h"
#include "kernels/cpu/threads/team.h"

// A matmul of floats by quantized weights, in integers. Each block of a row of x is rounded to
// signed bytes q with a step s of its own. With weights w of scale t and zero point z, it adds
//
//   s t sum(q (w - z)) = s t (sum(q w) - z sum(q))
//
// to the result. Unlike one scale for a whole tensor, this lets an outlier spoil only its own
// block.

namespace grapnel::cpu {
namespace {

// A half has 13 bits fewer than a float, and steps of 2^-24 at the least.
bool IsHalfExactly(float x) {
  const float steps = std::abs(x) * 0x1p24F;
  return std::abs(x) <= 65504 && std::bit_cast<uint32_t>(x) % (1 << 13) == 0 &&
         steps == static_cast<float>(static_cast<int64_t>(steps));
}

class RoundedProduct {
 public:
  RoundedProduct(const Task& task, const NarrowPlan& plan, ScratchLayout& scratch)
      : plan_(plan),
        loops_(RoundedLoopsFor(plan.bits)),
        finisher_(task, plan, /*scales_sums=*/false, scratch),
        panels_(CeilDiv(plan.columns(), loops_.panel)),
        blocks_(plan.depth() / NarrowPlan::kRoundedBlock),
        scale_rows_(CeilDiv(plan.depth(), plan.block)),
        // With a row or two, each task rounds them for itself. That takes less time than to fetch
        // them from another core.
        rounds_in_tasks_(plan.rows() <= NarrowPlan::kRowsInRegisters),
        rounded_bytes_(RoundUp(plan.rows() * blocks_ * int64_t{sizeof(RoundedBlock)}, kAlignment)),
        rounded_at_(scratch.Reserve(rounded_bytes_ * (rounds_in_tasks_ ? task.threads : 1))),
        sums_at_(scratch.ReserveFloats(kBlockRows * loops_.panel * task.threads)) {}

  int64_t packed_bytes() const { return panels_ * panel_bytes_; }
  std::span<const std::byte> streamed() const {
    return {packed_.get(), rounds_in_tasks_ ? static_cast<size_t>(packed_bytes()) : 0};
  }

  // Reading the weights takes a decoder's time, and scales in f32 would be a fifth of that. The
  // answer is kept like packed weights, since each new size prepares the kernel again.
  absl::Status LayOutPanels(const Task& task) {
    const std::span scales(task.Constant(plan_.w.scale), Product(task.InSizes(plan_.w.scale)));
    const auto check = [&](std::byte* answer) {
      *answer = std::byte{std::ranges::all_of(scales, IsHalfExactly)};
    };
    ASSIGN_OR_RETURN(are_halves_, task.Pack({plan_.w.scale}, "whether in f16", 1, check));
    scales_are_f16_ = *are_halves_ != std::byte{0};
    zeros_at_ = RoundUp(scale_rows_ * loops_.panel * (scales_are_f16_ ? 2 : 4), kAlignment);
    weights_at_ = zeros_at_ + RoundUp(plan_.has_zeros * scale_rows_ * loops_.panel * 4, kAlignment);
    panel_bytes_ = weights_at_ + plan_.depth() * loops_.panel * plan_.bits / 8;
    return absl::OkStatus();
  }

  // Signed weights and their zero points are shifted to be unsigned.
  absl::Status Pack(const Task& task) {
    RETURN_IF_ERROR(LayOutPanels(task));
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
    const float* x = buffers.In(plan_.x.values);
    std::byte* scratch = buffers.scratch;
    const Finishing finishing = finisher_.Begin(buffers);
    if (rounds_in_tasks_) {
      // These are copied, so that another thread finds them together, and not behind references.
      const auto multiply = [this, x, scratch, finishing, next = buffers.streamed_next,
                             threads = ThreadCount()](int64_t begin, int64_t end, int task) {
        MultiplyFewRows(x, scratch, finishing, {begin, end}, task);
        // Between two products the memory would be idle. This much stays in the second cache.
        constexpr size_t kMostAhead = 256 << 10;
        const size_t share = next.size() / threads;
        ReadAheadWhileWaiting(next.subspan(task * share, std::min(share, kMostAhead)));
      };
      ParallelFor(panels_, plan_.depth() * loops_.panel / 4, multiply);
      return;
    }
    auto* rounded = buffers.Scratch<RoundedBlock>(rounded_at_);
    ParallelFor(plan_.rows(), plan_.depth(), [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row)
        loops_.round(x + row * plan_.depth(), blocks_, offset_factor_, rounded + row * blocks_);
    });
    const int64_t row_blocks = CeilDiv(plan_.rows(), kBlockRows);
    const auto multiply = [&](int64_t begin, int64_t end, int task) {
      const OutRows sums{SumsOf(scratch, task), loops_.panel};
      for (int64_t i = begin; i < end; ++i) {
        // Twelve rows are whole tiles with any instruction set.
        const Span rows = Span{0, plan_.rows()}.Share(i / panels_, row_blocks, 12);
        const int64_t panel = i % panels_;
        const Span columns = ColumnsOf({panel, panel + 1});
        Finisher::Prefetch(finishing, rows, columns);
        loops_.multiply(PanelAt(panel), {rounded + rows.begin * blocks_, blocks_}, rows.size(),
                        sums);
        Finisher::Apply(finishing_loops_, finishing, sums, rows, columns);
      }
    };
    ParallelFor(row_blocks * panels_,
                std::min(plan_.rows(), kBlockRows) * plan_.depth() * loops_.panel / 4, multiply);
  }

 private:
  static constexpr int64_t kBlockRows = 96;

  float* SumsOf(std::byte* scratch, int task) const {
    return reinterpret_cast<float*>(scratch + sums_at_) + task * kBlockRows * loops_.panel;
  }
  Span ColumnsOf(Span panels) const {
    return {panels.begin * loops_.panel, std::min(panels.end * loops_.panel, plan_.columns())};
  }

  // This takes as long as reading the weights does, so nothing else should interrupt that. They are
  // asked for before the input is, and many panels are finished at once.
  void MultiplyFewRows(const float* x, std::byte* scratch, const Finishing& finishing, Span panels,
                       int task) const {
    for (int64_t at = 0; at < RoundedPanel::kPrefetchedBytes; at += kAlignment)
      __builtin_prefetch(packed_.get() + panels.begin * panel_bytes_ + at, 0, 2);
    const Span rows{0, plan_.rows()};
    auto* rounded = reinterpret_cast<RoundedBlock*>(scratch + rounded_at_ + task * rounded_bytes_);
    loops_.round(x, rows.size() * blocks_, offset_factor_, rounded);
    const int64_t together = kBlockRows / rows.size();
    const OutRows sums{SumsOf(scratch, task), together * loops_.panel};
    for (int64_t first = panels.begin; first < panels.end; first += together) {
      const Span group{first, std::min(first + together, panels.end)};
      Finisher::Prefetch(finishing, rows, ColumnsOf(group));
      for (int64_t panel = group.begin; panel < group.end; ++panel)
        loops_.multiply(PanelAt(panel), {rounded, blocks_}, rows.size(),
                        sums.From(0, (panel - first) * loops_.panel));
      Finisher::Apply(finishing_loops_, finishing, sums, rows, ColumnsOf(group));
    }
  }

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
  const QuantizedLoops& finishing_loops_ = Quantized();
  int64_t panels_, blocks_, scale_rows_;
  bool rounds_in_tasks_;
  int64_t rounded_bytes_, rounded_at_, sums_at_;
  bool scales_are_f16_ = false;
  int64_t zeros_at_ = 0, weights_at_ = 0, panel_bytes_ = 0;  // Within a panel.
  int32_t offset_factor_ = 0;
  std::shared_ptr<std::byte> packed_, are_halves_;
};

}  // namespace

Prepared RoundedKernel(const Task& task) {
  return PackedKernel<RoundedProduct>(task, *NarrowPlan::Of(task.op, task.in));
}

}  // namespace grapnel::cpu
