#include <optional>

#include "kernels/cpu/attention/attention_parts.h"

// One head at a time: its keys and values are packed as the direct kernel's weights, unless the
// last head had the same. Then each block of queries goes through both products and the softmax
// while its scores are in cache. The scores of a whole head are never stored, and no transpose is
// made. Keys that a mask hides from a whole block are left out, if they come last, which halves the
// work of causal attention.

namespace grapnel::cpu {
namespace {

class Attention {
 public:
  Attention(const Task& task, AttentionPlan plan, ScratchLayout& scratch)
      : plan_(std::move(plan)),
        in_bf16_(task.kernel.in_bf16),
        parts_(plan_.PartsOfHead(task.threads)),
        keys_at_(work_.ReserveFloats(PackedMatrix::Floats(plan_.depth, plan_.keys))),
        values_at_(work_.ReserveFloats(PackedMatrix::Floats(plan_.keys, plan_.value_depth))),
        narrowed_at_(work_.ReserveFloats(
            in_bf16_ ? AttentionPlan::kQueriesAtOnce * Staggered(plan_.depth) : 0)),
        scores_at_(work_.ReserveFloats(AttentionPlan::kQueriesAtOnce * ScoreStride())),
        widened_at_(work_.ReserveFloats(
            plan_.body.widens_cache ? plan_.keys * std::max(plan_.depth, plan_.value_depth) : 0)),
        work_at_(scratch.Reserve(work_.bytes() * task.threads)) {}

  void operator()(const Buffers& buffers) const {
    // Heads mostly share their mask, which each thread then searches once.
    std::vector<std::vector<SeenKeys>> seen_by_thread(ThreadCount());
    const auto pack = [&](int64_t head, int thread) {
      using enum AttentionBody::Operand;
      float* widened = WorkOf(buffers, thread, widened_at_);
      Keys(buffers, thread).Pack(InFloats(buffers, kK, head, widened), *buffers.In(kScale));
      Values(buffers, thread).Pack(InFloats(buffers, kV, head, widened), 1);
      if (plan_.queries >= AttentionPlan::kQueriesAtOnce)
        seen_by_thread[thread].resize(plan_.queries);
    };
    ForEachHeadPart(plan_, parts_, pack, [&](int64_t head, Span queries, int thread) {
      RunHead(buffers, head, queries, thread, seen_by_thread[thread]);
    });
  }

 private:
  // How many keys one query needs under these rows of the masks.
  struct SeenKeys {
    const uint8_t* flags = nullptr;
    const float* bias = nullptr;
    int64_t count = 0;
  };

  int64_t ScoreStride() const { return Staggered(plan_.keys + plan_.body.has_sinks); }
  float* WorkOf(const Buffers& buffers, int thread, int64_t at) const {
    return buffers.Scratch(work_at_ + thread * work_.bytes() + at);
  }
  PackedMatrix Keys(const Buffers& buffers, int thread) const {
    return {plan_.depth, plan_.keys, WorkOf(buffers, thread, keys_at_), in_bf16_};
  }
  PackedMatrix Values(const Buffers& buffers, int thread) const {
    return {plan_.keys, plan_.value_depth, WorkOf(buffers, thread, values_at_), in_bf16_};
  }

  // One head's keys or values: themselves, or for a cache in f16 their copy in `spare`.
  HeadMatrix<float> InFloats(const Buffers& buffers, int operand, int64_t head,
                             float* spare) const {
    const bool are_keys = operand == AttentionBody::kK;
    const StridedView& view = are_keys ? plan_.k : plan_.v;
    if (!plan_.body.widens_cache) return {buffers.in[operand], view, head};
    const HeadMatrix<_Float16> stored(buffers.in[operand], view, head),
        by_key = are_keys ? stored.Transposed() : stored;
    const int64_t depth = are_keys ? plan_.depth : plan_.value_depth;
    const auto widen = Rows().from_f16;
    for (int64_t key = 0; key < plan_.keys; ++key)
      widen(by_key.Row(key), spare + key * depth, depth);
    const HeadMatrix<float> widened(spare, depth, 1);
    return are_keys ? widened.Transposed() : widened;
  }

  // Exporters mask with -inf or the lowest float. Beside any key that is not masked, such a key's
  // weight is exactly zero. A query that sees no key needs them all, as its result is their mean or
  // NaN.
  int64_t KeysSeen(const Buffers& buffers, int64_t head, int64_t query, SeenKeys& last) const {
    constexpr float kHidden = -1e37F, kVisible = -1e30F;
    const AttentionBody& body = plan_.body;
    const bool fills = body.fills != body.kNowhere;
    if ((!fills && !body.adds_bias) || body.adds_positions) return plan_.keys;
    const uint8_t* flags =
        fills ? HeadMatrix<uint8_t>(buffers.in[body.condition_operand()], plan_.condition, head)
                    .Row(query)
              : nullptr;
    const float* bias =
        body.adds_bias
            ? HeadMatrix<float>(buffers.in[body.bias_operand()], plan_.bias, head).Row(query)
            : nullptr;
    if (flags == last.flags && bias == last.bias) return last.count;
    const float fill = fills ? *buffers.In(body.condition_operand() + 1) : 0;
    const auto offset = [&](int64_t key) {
      const bool filled = fills && (flags[key * plan_.condition.strides.back()] != 0) ==
                                       (body.fills == body.kWhereTrue);
      return (filled ? fill : 0) + (bias != nullptr ? bias[key * plan_.bias.strides.back()] : 0);
    };
    int64_t count = plan_.keys;
    if (!fills && plan_.bias.strides.back() == 1) {
      constexpr int64_t kStep = 32;
      for (; count >= kStep; count -= kStep) {
        int hidden = 0;
#pragma omp simd reduction(+ : hidden)
        for (int64_t key = 0; key < kStep; ++key) hidden += bias[count - kStep + key] < kHidden;
        if (hidden < kStep) break;
      }
    }
    while (count > 0 && offset(count - 1) < kHidden) --count;
    last = {flags, bias, count > 0 && offset(count - 1) > kVisible ? count : plan_.keys};
    return last.count;
  }

  void RunHead(const Buffers& buffers, int64_t head, Span queries, int thread,
               std::vector<SeenKeys>& seen) const {
    const PackedMatrix keys = Keys(buffers, thread), values = Values(buffers, thread);
    const OutRows scores{WorkOf(buffers, thread, scores_at_), ScoreStride()},
        narrowed{WorkOf(buffers, thread, narrowed_at_), Staggered(plan_.depth)};
    const HeadMatrix<float> q(buffers.in[AttentionBody::kQ], plan_.q, head);
    const OutRows result{buffers.Out() + plan_.result.At(head * plan_.queries * plan_.value_depth),
                         plan_.result.strides.end()[-2]};
    const int64_t blocks = CeilDiv(queries.size(), AttentionPlan::kQueriesAtOnce);
    std::optional<bool> is_finite;
    for (int64_t i = 0; i < blocks; ++i) {
      const Span block = queries.Share(i, blocks);
      int64_t n = seen.empty() ? plan_.keys : 0;
      for (int64_t query = block.end - 1; query >= block.begin && n < plan_.keys; --query)
        n = std::max(n, KeysSeen(buffers, head, query, seen[query]));
      // A weight of zero does not cancel a NaN or an infinity.
      if (n < plan_.keys && !is_finite) is_finite = keys.IsFinite() && values.IsFinite();
      if (!is_finite.value_or(true)) n = plan_.keys;
      keys.Multiply(
          keys.Operands({q.Row(block.begin), q.row_step}, block.size(), plan_.depth, narrowed),
          block.size(), plan_.depth, n, scores);
      WeighScores(plan_, buffers, head, block, n, scores);
      values.Multiply(values.Operands({scores.data, scores.stride}, block.size(), n, scores),
                      block.size(), n, plan_.value_depth, result.From(block.begin));
    }
  }

  AttentionPlan plan_;
  bool in_bf16_;
  int64_t parts_;
  ScratchLayout work_;  // One thread's.
  int64_t keys_at_, values_at_, narrowed_at_, scores_at_, widened_at_, work_at_;
};

}  // namespace

Prepared AttentionKernel(const Task& task) {
  AttentionPlan plan = *AttentionPlan::Of(task.op, task.in);
  if (plan.is_decoding()) return DecodingAttentionKernel(task, std::move(plan));
  ScratchLayout scratch;
  Attention attention(task, std::move(plan), scratch);
  return Infallible(std::move(attention), scratch.bytes());
}

}  // namespace grapnel::cpu
