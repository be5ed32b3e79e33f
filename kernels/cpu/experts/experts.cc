#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "kernels/cpu/experts/loops.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/threads/parallel.h"
#include "plan/ops/experts_plan.h"

// The picks are sorted by expert, so that an expert's weights are read once for all its tokens, and
// those of an expert that nobody picked are not read at all. A token is never copied: products take
// a table of rows.
//
// An expert gets few tokens, so reading the weights takes most of the time, and they are most of a
// model. They are therefore not packed, but read as they are stored and widened in registers.

namespace grapnel::cpu {
namespace {

class ExpertsLayer {
 public:
  ExpertsLayer(const Task& task, const ExpertsPlan& plan, ScratchLayout& scratch)
      : plan_(plan),
        loops_(ForExperts()),
        has_long_ids_(task.in[plan.ids].dtype() == DType::kI64),
        picks_(plan.sizes.tokens * plan.sizes.picks),
        thread_floats_(2 * plan.block_rows() * kColumns),
        sums_at_(scratch.ReserveFloats(thread_floats_ * task.threads)),
        units_at_(scratch.ReserveFloats(picks_ * plan.sizes.width)) {}

  absl::Status operator()(const Buffers& buffers) const {
    ASSIGN_OR_RETURN(const SortedPicks sorted, Sort(buffers));
    ComputeUnits(buffers, sorted);
    ComputeResults(buffers, sorted);
    return absl::OkStatus();
  }

 private:
  static constexpr int64_t kColumns = ExpertsPlan::kColumnsAtOnce;

  // Neighbouring rows of one expert.
  struct RowBlock {
    int64_t expert;
    Span rows;
  };
  // Each pick of an expert that this node holds is one row.
  struct SortedPicks {
    Ints picks;
    std::vector<const float*> tokens, units;
    std::vector<RowBlock> blocks;
  };

  absl::StatusOr<SortedPicks> Sort(const Buffers& buffers) const {
    const ExpertsSizes& sizes = plan_.sizes;
    Ints experts(picks_), starts(sizes.held + 1);
    for (int64_t pick = 0; pick < picks_; ++pick) {
      const int64_t id = has_long_ids_ ? static_cast<const int64_t*>(buffers.in[plan_.ids])[pick]
                                       : static_cast<const int32_t*>(buffers.in[plan_.ids])[pick];
      if (id < 0 || id >= sizes.total)
        return Invalid("there is no expert ", id, " among ", sizes.total);
      const int64_t expert = id - plan_.form.first;
      experts[pick] = expert < sizes.held ? expert : -1;
      if (experts[pick] >= 0) ++starts[expert + 1];
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    SortedPicks sorted{Ints(starts.back())};
    for (int64_t expert = 0; expert < sizes.held; ++expert) {
      const Span rows{starts[expert], starts[expert + 1]};
      const int64_t count = CeilDiv(rows.size(), plan_.block_rows());
      for (int64_t i = 0; i < count; ++i)
        sorted.blocks.push_back({expert, rows.Share(i, count, ExpertsPlan::kTileRows)});
    }
    for (int64_t pick = 0; pick < picks_; ++pick) {
      if (experts[pick] >= 0) sorted.picks[starts[experts[pick]]++] = pick;
    }
    for (int64_t row = 0; const int64_t pick : sorted.picks) {
      sorted.tokens.push_back(buffers.In(plan_.x) + pick / sizes.picks * sizes.hidden);
      sorted.units.push_back(buffers.Scratch(units_at_) + row++ * sizes.width);
    }
    return sorted;
  }

  static Span ColumnsOf(int64_t piece, int64_t outputs) {
    return {piece * kColumns, std::min((piece + 1) * kColumns, outputs)};
  }

  void Multiply(const Buffers& buffers, const ExpertsPlan::Matrices& matrices,
                std::span<const float* const> x, const RowBlock& block, Span columns,
                OutRows sums) const {
    const int64_t first = block.expert * matrices.outputs + columns.begin;
    const auto from = [&](int operand, int64_t each) {
      return InRows{buffers.In(operand), each}.From(first).data;
    };
    loops_.multiply({&x[block.rows.begin], block.rows.size(), columns.size(), matrices.depth,
                     static_cast<const char*>(buffers.in[matrices.values]) +
                         first * matrices.depth * SizeOf(matrices.dtype),
                     matrices.dtype, from(matrices.scales, CeilDiv(matrices.depth, matrices.block)),
                     matrices.block, from(matrices.bias, 1), sums});
  }

  OutRows SumsOf(const Buffers& buffers, int thread) const {
    return {buffers.Scratch(sums_at_) + thread * thread_floats_, kColumns};
  }

  void ComputeUnits(const Buffers& buffers, const SortedPicks& sorted) const {
    const int64_t width = plan_.sizes.width, pieces = CeilDiv(width, kColumns);
    const OutRows units{buffers.Scratch(units_at_), width};
    ParallelFor(
        std::ssize(sorted.blocks) * pieces, kColumns * plan_.sizes.hidden,
        [&](int64_t begin, int64_t end, int thread) {
          const OutRows gates = SumsOf(buffers, thread), ups = gates.From(plan_.block_rows());
          for (int64_t i = begin; i < end; ++i) {
            const RowBlock& block = sorted.blocks[i / pieces];
            const Span columns = ColumnsOf(i % pieces, width);
            Multiply(buffers, plan_.layers[0], sorted.tokens, block, columns, gates);
            Multiply(buffers, plan_.layers[1], sorted.tokens, block, columns, ups);
            for (int64_t row = 0; row < block.rows.size(); ++row) {
              loops_.gate(plan_.form, gates.From(row).data, ups.From(row).data,
                          units.From(block.rows.begin + row, columns.begin).data, columns.size());
            }
          }
        });
  }

  // Threads share out the columns and not the experts, so a token's sum has one order on every run.
  void ComputeResults(const Buffers& buffers, const SortedPicks& sorted) const {
    const ExpertsSizes& sizes = plan_.sizes;
    const OutRows y{buffers.Out(), sizes.hidden};
    std::fill_n(y.data, sizes.tokens * sizes.hidden, 0.0F);
    ParallelFor(CeilDiv(sizes.hidden, kColumns), kColumns * sizes.width * std::ssize(sorted.picks),
                [&](int64_t begin, int64_t end, int thread) {
                  const OutRows sums = SumsOf(buffers, thread);
                  for (const RowBlock& block : sorted.blocks) {
                    for (int64_t piece = begin; piece < end; ++piece) {
                      const Span columns = ColumnsOf(piece, sizes.hidden);
                      Multiply(buffers, plan_.layers[2], sorted.units, block, columns, sums);
                      for (int64_t row = 0; row < block.rows.size(); ++row) {
                        const int64_t pick = sorted.picks[block.rows.begin + row];
                        loops_.add_share(buffers.In(plan_.shares)[pick], sums.From(row).data,
                                         y.From(pick / sizes.picks, columns.begin).data,
                                         columns.size());
                      }
                    }
                  }
                });
  }

  ExpertsPlan plan_;
  ExpertLoops loops_;
  bool has_long_ids_;
  int64_t picks_, thread_floats_, sums_at_, units_at_;
};

}  // namespace

Prepared ExpertsKernel(const Task& task) {
  ScratchLayout scratch;
  const ExpertsLayer layer(task, *ExpertsPlan::Of(task.op, task.in), scratch);
  return Kernel{layer, scratch.bytes()};
}

}  // namespace grapnel::cpu
