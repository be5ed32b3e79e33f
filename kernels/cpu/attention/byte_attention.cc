#include "plan/ops/byte_attention.h"

#include <cstring>
#include <numeric>

#include "kernels/cpu/attention/attention_parts.h"
#include "kernels/cpu/quantized/finisher.h"

// Quantized attention, a block of queries at a time like the other. Its products take *levels*:
// bytes less their zero point. Those lie within 255 of zero, so bf16 holds them exactly and no zero
// point is left to correct for. Their sums are integers, which floats hold exactly up to 2^24, so
// they are the same whether the processor multiplies bf16 or floats.

namespace grapnel::cpu {
namespace {

class ByteAttention {
 public:
  ByteAttention(const Task& task, ByteAttentionPlan plan, ScratchLayout& scratch)
      : plan_(std::move(plan)),
        loops_(Quantized()),
        in_bf16_(task.kernel.in_bf16),
        parts_(plan_.heads.PartsOfHead(task.threads)) {
    const AttentionPlan& heads = plan_.heads;
    const int64_t staged = std::max(heads.keys, AttentionPlan::kQueriesAtOnce) *
                           std::max(heads.depth + 1, heads.value_depth);
    keys_at_ = work_.ReserveFloats(PackedMatrix::Floats(heads.depth, heads.keys));
    values_at_ = work_.ReserveFloats(PackedMatrix::Floats(heads.keys, heads.value_depth));
    scores_at_ = work_.ReserveFloats(AttentionPlan::kQueriesAtOnce * Staggered(heads.keys));
    levels_at_ = work_.ReserveFloats(staged);
    bytes_at_ = work_.Reserve(staged);
    work_at_ = scratch.Reserve(work_.bytes() * task.threads);
    for (const Facts& operand : task.in) types_.push_back(operand.dtype());
  }

  void operator()(const Buffers& buffers) const {
    const AttentionPlan& heads = plan_.heads;
    const std::array sources = {SourceOf(buffers, plan_.factors[0], heads.q),
                                SourceOf(buffers, plan_.factors[1], heads.k),
                                SourceOf(buffers, plan_.factors[2], heads.v)};
    const auto work_of = [&](int thread) {
      return buffers.scratch + work_at_ + thread * work_.bytes();
    };
    const auto pack = [&](int64_t head, int thread) {
      std::byte* work = work_of(thread);
      Keys(work).Pack(Levels(sources[1], head, {0, heads.depth}, work), 1);
      Values(work).Pack(Levels(sources[2], head, {0, heads.keys}, work), 1);
    };
    ForEachHeadPart(heads, parts_, pack, [&](int64_t head, Span queries, int thread) {
      const int64_t blocks = CeilDiv(queries.size(), AttentionPlan::kQueriesAtOnce);
      for (int64_t block = 0; block < blocks; ++block)
        RunBlock(buffers, sources, head, queries.Share(block, blocks), work_of(thread));
    });
  }

 private:
  // A factor as this run finds it.
  struct Source {
    const void* bytes;
    const StridedView* view;
    ByteCode code;                                  // After any rescaling,
    std::optional<std::array<uint8_t, 256>> table;  // which this does.
  };

  static float* FloatsAt(std::byte* work, int64_t at) {
    return reinterpret_cast<float*>(work + at);
  }
  PackedMatrix Keys(std::byte* work) const {
    return {plan_.heads.depth, plan_.heads.keys, FloatsAt(work, keys_at_), in_bf16_};
  }
  PackedMatrix Values(std::byte* work) const {
    return {plan_.heads.keys, plan_.heads.value_depth, FloatsAt(work, values_at_), in_bf16_};
  }
  ByteCode Code(const Buffers& buffers, ByteAttentionPlan::Code code) const {
    return CodeOf(buffers, code.scale, code.zero, types_[code.zero]);
  }

  Source SourceOf(const Buffers& buffers, const ByteAttentionPlan::Factor& factor,
                  const StridedView& view) const {
    Source source{buffers.in[factor.values], &view, Code(buffers, factor.last_code())};
    if (factor.rescaling.empty()) return source;
    std::array<uint8_t, 256>& table = source.table.emplace();
    std::array<float, 256> reals{};
    std::iota(table.begin(), table.end(), 0);
    loops_.dequantize(table.data(), Code(buffers, factor.code), reals.data(), std::ssize(table));
    const ByteAttentionPlan::Step& step = factor.rescaling[0];
    Rows().binary(step.kind == step.kMultiply ? BinaryKind::kMul : BinaryKind::kDiv, 0,
                  reals.data(), true, buffers.In(step.operand), false, reals.data(),
                  std::ssize(table));
    loops_.quantize(reals.data(), source.code, table.data(), std::ssize(table));
    return source;
  }

  // Some rows of one head's matrix, in the order that they have in memory.
  HeadMatrix<float> Levels(const Source& source, int64_t head, Span rows, std::byte* work) const {
    const HeadMatrix<uint8_t> matrix(source.bytes, *source.view, head);
    const bool by_rows = matrix.column_step == 1;
    const int64_t columns = source.view->dims.back(), lines = by_rows ? rows.size() : columns,
                  length = by_rows ? columns : rows.size(),
                  step = by_rows ? matrix.row_step : matrix.column_step;
    auto* bytes = reinterpret_cast<uint8_t*>(work + bytes_at_);
    for (int64_t line = 0; line < lines; ++line)
      std::memcpy(bytes + line * length, matrix.Row(rows.begin) + line * step, length);
    if (source.table) loops_.look_up(source.table->data(), bytes, bytes, lines * length);
    float* levels = FloatsAt(work, levels_at_);
    loops_.dequantize(bytes, {1, source.code.zero, source.code.is_signed}, levels, lines * length);
    return {levels, by_rows ? length : 1, by_rows ? 1 : length};
  }

  // From sums of levels, each of which stands for `factor`, to what the softmax reads.
  void FinishScores(const Buffers& buffers, int64_t head, Span queries, float factor,
                    OutRows scores) const {
    const int64_t keys = plan_.heads.keys;
    const auto apply_factor = [&] {
      for (int64_t i = 0; factor != 1 && i < queries.size(); ++i) {
        float* row = scores.From(i).data;
        Rows().binary(BinaryKind::kMul, 0, row, true, &factor, false, row, keys);
      }
      factor = 1;
    };
    for (const ByteAttentionPlan::Step& step : plan_.on_scores) {
      if (step.kind == step.kMultiply) factor *= *buffers.In(step.operand);
      if (step.kind == step.kDivide) factor /= *buffers.In(step.operand);
      if (step.kind == step.kRound) {
        const ByteCode code = Code(buffers, step.code);
        loops_.round(scores, queries.size(), keys, std::exchange(factor, 1), code, code.scale);
      }
      if (step.kind == step.kAdd) {
        apply_factor();
        AddToScores({buffers.in[step.operand], step.addend, head}, queries, keys, scores);
      }
    }
    apply_factor();
  }

  void RunBlock(const Buffers& buffers, const std::array<Source, 3>& sources, int64_t head,
                Span queries, std::byte* work) const {
    const PackedMatrix keys = Keys(work), values = Values(work);
    const AttentionPlan& heads = plan_.heads;
    const int64_t rows = queries.size(), width = heads.value_depth;
    const OutRows scores{FloatsAt(work, scores_at_), Staggered(heads.keys)},
        mixed{FloatsAt(work, levels_at_), width};
    const InRows q{Levels(sources[0], head, queries, work).data, heads.depth},
        weights{scores.data, scores.stride};
    keys.Multiply(keys.Operands(q, rows, heads.depth, {mixed.data, CeilDiv(heads.depth, 2)}), rows,
                  heads.depth, heads.keys, scores);
    FinishScores(buffers, head, queries, sources[0].code.scale * sources[1].code.scale, scores);
    Rows().softmax(weights, {}, scores, rows, heads.keys, kLeastExponent);
    const ByteCode code = Code(buffers, plan_.weights);
    loops_.round(scores, rows, heads.keys, 1, code, 1);
    values.Multiply(values.Operands(weights, rows, heads.keys, scores), rows, heads.keys, width,
                    mixed);

    const float factor = code.scale * sources[2].code.scale;
    Rows().binary(BinaryKind::kMul, 0, mixed.data, true, &factor, false, mixed.data, rows * width);
    const int64_t stride = heads.result.strides.end()[-2],
                  first = heads.result.At((head * heads.queries + queries.begin) * width);
    if (plan_.result.scale < 0)
      return Staging().copy({mixed.data, width}, {buffers.Out() + first, stride}, rows, width);
    const ByteCode result = Code(buffers, plan_.result);
    for (int64_t i = 0; i < rows; ++i)
      loops_.quantize(mixed.From(i).data, result,
                      static_cast<uint8_t*>(buffers.out[0]) + first + i * stride, width);
  }

  ByteAttentionPlan plan_;
  QuantizedLoops loops_;
  bool in_bf16_;
  int64_t parts_;
  ScratchLayout work_;  // One thread's.
  int64_t keys_at_ = 0, values_at_ = 0, scores_at_ = 0, levels_at_ = 0, bytes_at_ = 0, work_at_ = 0;
  std::vector<DType> types_;
};

}  // namespace

Prepared ByteAttentionKernel(const Task& task) {
  ScratchLayout scratch;
  ByteAttention attention(task, *ByteAttentionPlan::Of(task.op, task.in), scratch);
  return Infallible(std::move(attention), scratch.bytes());
}

}  // namespace grapnel::cpu
