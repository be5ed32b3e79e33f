#ifndef GRAPNEL_KERNELS_CPU_ATTENTION_ATTENTION_PARTS_H_
#define GRAPNEL_KERNELS_CPU_ATTENTION_ATTENTION_PARTS_H_

#include <algorithm>
#include <bit>

#include "base/transposed_copy.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/products/product.h"
#include "kernels/cpu/products/staging.h"
#include "kernels/cpu/threads/parallel.h"
#include "kernels/cpu/vector/rows.h"
#include "plan/convolution/panels.h"
#include "plan/ops/attention.h"

// What attention and its gradient share.

namespace grapnel::cpu {

// One head's part of a view.
template <typename T>
struct HeadMatrix {
  HeadMatrix(const void* memory, const StridedView& view, int64_t head)
      : data(static_cast<const T*>(memory) +
             view.At(head * view.dims.end()[-2] * view.dims.back())),
        row_step(view.strides.end()[-2]),
        column_step(view.strides.back()) {}

  HeadMatrix(const T* data, int64_t row_step, int64_t column_step)
      : data(data), row_step(row_step), column_step(column_step) {}

  const T* Row(int64_t row) const { return data + row * row_step; }

  HeadMatrix Transposed() const {
    HeadMatrix other = *this;
    std::swap(other.row_step, other.column_step);
    return other;
  }

  const T* data;
  int64_t row_step, column_step;
};

// A [depth, width] matrix in the panels that PanelProduct reads, as floats or in bf16.
class PackedMatrix {
 public:
  static int64_t Floats(int64_t depth, int64_t width) {
    return RoundUp(depth * RoundUp(width, Staging().lanes), kAlignment / sizeof(float));
  }

  // It needs as much memory in bf16, where each panel is first packed as floats.
  PackedMatrix(int64_t depth, int64_t width, float* memory, bool in_bf16 = false)
      : loops_(Staging()),
        multiply_(in_bf16 ? Bf16Multiplier(Reach::kBroadcast) : FloatMultiplier()),
        in_bf16_(in_bf16),
        depth_(depth),
        width_(width),
        memory_(memory) {}

  void Pack(const HeadMatrix<float>& from, float scale) const {
    for (int64_t first = 0; first < width_; first += WidthAt(first)) {
      const int64_t columns = WidthAt(first), stride = RoundUp(columns, loops_.lanes),
                    floats = depth_ * stride;
      float* panel = PanelAt(first);
      if (columns < stride) std::fill_n(panel, floats, 0);
      const float* source = from.data + first * from.column_step;
      if (from.column_step == 1) {
        loops_.copy({source, from.row_step}, {panel, stride}, depth_, columns);
      } else if (from.row_step == 1) {
        CopyTransposed(source, from.column_step, panel, stride, columns, depth_);
      } else {
        for (int64_t column = 0; column < columns; ++column, source += from.column_step) {
          for (int64_t row = 0; row < depth_; ++row)
            panel[row * stride + column] = source[row * from.row_step];
        }
      }
      if (scale != 1) Rows().binary(BinaryKind::kMul, 0, panel, true, &scale, false, panel, floats);
      if (in_bf16_) loops_.narrow_pairs(panel, depth_, stride);
    }
  }

  // Rows of floats as Multiply() takes them: themselves, or in bf16 their copy in `spare`, which
  // may be the same memory.
  InRows Operands(InRows x, int64_t rows, int64_t depth, OutRows spare) const {
    if (!in_bf16_) return x;
    loops_.narrow(x, spare, rows, depth);
    return {spare.data, spare.stride};
  }

  // y = x * this, with only the first `depth` rows, and the panels of the first `width` columns.
  void Multiply(InRows x, int64_t rows, int64_t depth, int64_t width, OutRows y) const {
    for (int64_t first = 0; first < width; first += WidthAt(first)) {
      const int64_t columns = WidthAt(first);
      multiply_({.x = x,
                 .y = y.From(0, first),
                 .rows = rows,
                 .depth = Words(depth),
                 .width = columns,
                 .weights = PanelAt(first),
                 .next_weights = PanelAt(first + columns)});
    }
  }

  bool IsFinite() const {
    // Adding one to an exponent of all ones carries into the sign bit. This form vectorizes.
    const uint32_t each = in_bf16_ ? 0x00010001 : 0x00010000, exponents = 0x7F80 * each,
                   ones = 0x0080 * each;
    const int64_t floats = Words(depth_) * RoundUp(width_, loops_.lanes);
    uint32_t carries = 0;
#pragma omp simd reduction(| : carries)
    for (int64_t i = 0; i < floats; ++i)
      carries |= (std::bit_cast<uint32_t>(memory_[i]) & exponents) + ones;
    return (carries & 0x8000 * each) == 0;
  }

 private:
  int64_t Words(int64_t depth) const { return in_bf16_ ? CeilDiv(depth, 2) : depth; }
  float* PanelAt(int64_t column) const { return memory_ + Words(depth_) * column; }
  int64_t WidthAt(int64_t column) const {
    return PanelLayout::NextPanel(width_ - column, loops_.lanes);
  }

  const StagingLoops& loops_;
  Multiplier multiply_;
  bool in_bf16_;
  int64_t depth_, width_;
  float* memory_;
};

// Shares the heads out among the threads, in parts if they are few. A thread calls pack(head,
// thread) unless its last head had the same keys and values, and then run(head, queries, thread).
void ForEachHeadPart(const AttentionPlan& plan, int64_t parts, auto pack, auto run) {
  const int64_t cost = SaturatingMul(plan.queries * plan.keys, plan.depth) / 4 / parts;
  ParallelFor(plan.heads * parts, cost, [&](int64_t begin, int64_t end, int thread) {
    for (int64_t i = begin; i < end; ++i) {
      if (i == begin || i % (parts * plan.group_size) == 0) pack(i / parts, thread);
      run(i / parts, Span{0, plan.queries}.Share(i % parts, parts), thread);
    }
  });
}

// A mask of -100, as Swin's, would give subnormal weights, which multiply a hundred times slower.
// Weights under 2e-35 of the largest cannot show in a sum of floats, and are taken as zero.
inline constexpr float kLeastExponent = -80;

inline void AddToScores(const HeadMatrix<float>& addend, Span queries, int64_t n, OutRows scores) {
  for (int64_t i = 0; i < queries.size(); ++i) {
    float* row = scores.From(i).data;
    Rows().binary(BinaryKind::kAdd, 0, row, true, addend.Row(queries.begin + i),
                  addend.column_step != 0, row, n);
  }
}

// Where the body's condition says so.
inline void FillMaskedScores(const AttentionPlan& plan, const Buffers& buffers, int64_t head,
                             Span queries, int64_t n, OutRows scores, float fill) {
  const AttentionBody& body = plan.body;
  if (body.fills == body.kNowhere) return;
  const HeadMatrix<uint8_t> condition(buffers.in[body.condition_operand()], plan.condition, head);
  const bool filled = body.fills == body.kWhereTrue;
  for (int64_t i = 0; i < queries.size(); ++i) {
    const uint8_t* flags = condition.Row(queries.begin + i);
    float* row = scores.From(i).data;
    if (condition.column_step == 1) Rows().fill_where(flags, filled, fill, row, n);
    for (int64_t key = 0; key < n && condition.column_step != 1; ++key)
      row[key] = (flags[key * condition.column_step] != 0) == filled ? fill : row[key];
  }
}

// Turns the first n scores of each query in a block into its weights. The result has a bit for each
// row whose NaN was replaced.
inline uint64_t WeighScores(const AttentionPlan& plan, const Buffers& buffers, int64_t head,
                            Span queries, int64_t n, OutRows scores) {
  static_assert(AttentionPlan::kQueriesAtOnce <= 64);
  const AttentionBody& body = plan.body;
  const RowKernels& rows = Rows();
  for (int64_t i = 0; body.caps && i < queries.size(); ++i) {
    float* row = scores.From(i).data;
    rows.unary(UnaryKind::kTanh, 0, row, row, n);
    rows.binary(BinaryKind::kMul, 0, row, true, buffers.In(body.cap_operand()), false, row, n);
  }
  const auto add = [&](int operand, const StridedView& view) {
    AddToScores({buffers.in[operand], view, head}, queries, n, scores);
  };
  if (body.adds_positions) add(body.positions_operand(), plan.positions);
  if (body.fills != body.kNowhere)
    FillMaskedScores(plan, buffers, head, queries, n, scores,
                     *buffers.In(body.condition_operand() + 1));
  // The softmax adds a bias as it reads the scores, unless that has one number for a whole row.
  InRows addend;
  if (body.adds_bias && plan.bias.strides.back() != 0 && !body.has_sinks) {
    const HeadMatrix<float> bias(buffers.in[body.bias_operand()], plan.bias, head);
    addend = {bias.Row(queries.begin), bias.row_step};
  } else if (body.adds_bias) {
    add(body.bias_operand(), plan.bias);
  }
  // A sink takes part as one more score, in the place after the last. Rows have room for it.
  for (int64_t i = 0; body.has_sinks && i < queries.size(); ++i) {
    *scores.From(i, n).data = *HeadMatrix<float>(buffers.in[body.sinks_operand()], plan.sinks, head)
                                   .Row(queries.begin + i);
  }
  const uint64_t nan_rows = rows.softmax({scores.data, scores.stride}, addend, scores,
                                         queries.size(), n + body.has_sinks, kLeastExponent);
  const uint64_t replaced = body.replaces_nan ? nan_rows : 0;
  for (int64_t i = 0; i < queries.size(); ++i) {
    if ((replaced >> i & 1) != 0)
      std::fill_n(scores.From(i).data, n, *buffers.In(body.replacement_operand()));
  }
  return replaced;
}

Prepared DecodingAttentionKernel(const Task& task, AttentionPlan plan);

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_ATTENTION_ATTENTION_PARTS_H_
