#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "graph/addressing/granules.h"
#include "kernels/cpu/quantized/finisher.h"

// A matmul of floats by quantized or 16-bit weights. One row takes as long as reading the weights
// does, so they stay narrow until they are in registers. Many rows share a part of a panel that is
// widened into the cache.

namespace grapnel::cpu {
namespace {

class NarrowProduct {
 public:
  NarrowProduct(const Task& task, const NarrowPlan& plan, ScratchLayout& scratch)
      : plan_(plan),
        loops_(Quantized()),
        finisher_(task, plan, /*scales_sums=*/false, scratch),
        panels_(CeilDiv(plan.columns(), loops_.panel)),
        thread_floats_((plan.block_rows() + NarrowPlan::kDeepestPart) * loops_.panel),
        work_at_(scratch.ReserveFloats(thread_floats_ * task.threads)) {}

  int64_t packed_bytes() const { return panels_ * loops_.panel * plan_.packed_words() * 4; }

  absl::Status PackHalves(const Task& task) {
    const Tensor& weights = *task.in[plan_.w.values].constant;
    is_bf16_ = weights.dtype() == DType::kBf16;
    const StoredFilter filter(task, plan_);
    const auto pack = [&](std::byte* memory) {
      ParallelFor(panels_, plan_.depth() * loops_.panel, [&](int64_t begin, int64_t end, int) {
        const auto* from = weights.data<uint16_t>();
        auto* to = reinterpret_cast<uint16_t*>(memory) + 2 * PanelOffset(begin);
        for (int64_t first = begin * loops_.panel; first < end * loops_.panel;
             first += loops_.panel) {
          for (int64_t k = 0, depth = plan_.depth(); k < depth; ++k) {
            for (int64_t column = first; column < first + loops_.panel; ++column)
              *to++ = column < plan_.columns() ? from[filter.Position(k, column)] : 0;
          }
        }
      });
    };
    const std::string form = absl::StrCat("halves ", loops_.panel, " ", plan_.columns(), " ",
                                          plan_.filter_is_transposed);
    ASSIGN_OR_RETURN(packed_, task.Pack({plan_.w.values}, form, packed_bytes(), pack));
    return absl::OkStatus();
  }

  // Signed weights and their zero points are shifted to be unsigned.
  absl::Status Pack(const Task& task) {
    if (plan_.bits == 16) return PackHalves(task);
    const StoredFilter filter(task, plan_);
    const int shift = filter.is_signed() ? 1 << (plan_.bits - 1) : 0;
    zero_ = static_cast<float>(filter.Zero(0) + shift);
    const Ints dims = task.InSizes(plan_.w.values);
    const Granules scales(plan_.w.granularity, dims, Product(task.InSizes(plan_.w.scale))),
        zeros(plan_.w.granularity, dims, Product(task.InSizes(plan_.w.zero)));
    const auto pack_column = [&](int64_t column, float* to) {
      const int64_t depth = plan_.depth(), per_word = 32 / plan_.bits;
      const auto append = [&](float word) { *std::exchange(to, to + loops_.panel) = word; };
      for (int64_t k = 0; k < depth; k += per_word) {
        if (k % plan_.block == 0) {
          append(task.Constant(plan_.w.scale)[scales.At(filter.Position(k, column))]);
          if (plan_.has_zeros)
            append(static_cast<float>(filter.Zero(zeros.At(filter.Position(k, column))) + shift));
        }
        uint32_t word = 0;
        for (int64_t i = 0; i < per_word; ++i)
          word |= static_cast<uint32_t>(filter.At(k + i, column) + shift) << (i * plan_.bits);
        append(std::bit_cast<float>(word));
      }
    };
    const auto pack = [&](std::byte* memory) {
      std::fill_n(memory, packed_bytes(), std::byte{0});
      ParallelFor(plan_.columns(), plan_.depth(), [&](int64_t begin, int64_t end, int) {
        for (int64_t column = begin; column < end; ++column)
          pack_column(column, reinterpret_cast<float*>(memory) +
                                  PanelOffset(column / loops_.panel) + column % loops_.panel);
      });
    };
    const std::string form = absl::StrCat("narrow ", loops_.panel, " ", plan_.columns(), " ",
                                          plan_.block, " ", plan_.filter_is_transposed);
    ASSIGN_OR_RETURN(packed_, task.Pack({plan_.w.values, plan_.w.scale, plan_.w.zero}, form,
                                        packed_bytes(), pack));
    return absl::OkStatus();
  }

  void operator()(const Buffers& buffers) const {
    const Finishing finishing = finisher_.Begin(buffers);
    const int64_t blocks = CeilDiv(plan_.rows(), plan_.block_rows());
    ParallelFor(
        blocks * panels_, plan_.block_rows() * plan_.depth() * loops_.panel / 4,
        [&](int64_t begin, int64_t end, int thread) {
          const OutRows sums{buffers.Scratch(work_at_) + thread * thread_floats_, loops_.panel};
          for (int64_t i = begin; i < end; ++i) {
            const Span rows = Span{0, plan_.rows()}.Share(i / panels_, blocks);
            const int64_t panel = i % panels_;
            Multiply(InRows{buffers.In(plan_.x.values), plan_.depth()}.From(rows.begin),
                     rows.size(), panel, sums);
            Finisher::Apply(
                loops_, finishing, sums, rows,
                {panel * loops_.panel, std::min((panel + 1) * loops_.panel, plan_.columns())});
          }
        });
  }

 private:
  int64_t PanelOffset(int64_t panel) const { return panel * loops_.panel * plan_.packed_words(); }

  void Multiply(InRows x, int64_t rows, int64_t index, OutRows sums) const {
    const NarrowPanel panel{reinterpret_cast<const float*>(packed_.get()) + PanelOffset(index),
                            plan_.bits,
                            plan_.depth(),
                            plan_.block,
                            plan_.has_zeros,
                            zero_,
                            is_bf16_};
    if (rows <= NarrowPlan::kRowsInRegisters) {
      for (int64_t row = 0; row < rows; ++row)
        loops_.multiply_row(panel, x.From(row).data, sums.From(row).data);
      return;
    }
    float* widened = sums.From(plan_.block_rows()).data;
    const int64_t parts = CeilDiv(panel.depth, NarrowPlan::kDeepestPart);
    for (int64_t i = 0; i < parts; ++i) {
      const Span part = Span{0, panel.depth}.Share(i, parts, 8);
      loops_.widen(panel, part.begin, part.end, widened);
      PanelProduct product{.x = x.From(0, part.begin),
                           .y = sums,
                           .rows = rows,
                           .depth = part.size(),
                           .width = loops_.panel,
                           .weights = widened,
                           .next_weights = widened};
      if (i > 0) product.Add(InRows{sums.data, sums.stride});
      FloatMultiplier()(product);
    }
  }

  NarrowPlan plan_;
  QuantizedLoops loops_;
  Finisher finisher_;
  int64_t panels_, thread_floats_, work_at_;
  float zero_ = 0;
  bool is_bf16_ = false;
  std::shared_ptr<std::byte> packed_;
};

}  // namespace

Prepared NarrowKernel(const Task& task) {
  return PackedKernel<NarrowProduct>(task, *NarrowPlan::Of(task.op, task.in));
}

}  // namespace grapnel::cpu
