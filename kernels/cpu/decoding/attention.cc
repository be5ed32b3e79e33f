#include "kernels/cpu/attention/attention_parts.h"
#include "kernels/cpu/decoding/loops.h"

// Attention for a few queries, as when a decoder makes one token. Packing the keys and values would
// take longer than using them, so they are read once where they lie. Threads share out the keys,
// since there may be fewer heads of keys than threads:
//
//   1. Each thread scores its keys for all queries.
//   2. Each query's scores become weights.
//   3. Each thread sums its weighted values for all queries, and the threads' sums are added.

namespace grapnel::cpu {
namespace {

class DecodingAttention {
 public:
  DecodingAttention(const Task& task, AttentionPlan plan, ScratchLayout& scratch)
      : plan_(std::move(plan)),
        rows_(plan_.heads * plan_.queries),
        sum_floats_(RoundUp(rows_ * plan_.value_depth, kAlignment / sizeof(float))),
        scores_at_(scratch.ReserveFloats(rows_ * Staggered(plan_.keys + plan_.body.has_sinks))),
        sums_at_(scratch.ReserveFloats(sum_floats_ * task.threads)) {}

  void operator()(const Buffers& buffers) const {
    using enum AttentionBody::Operand;
    const DecodingLoops& loops = Decoding();
    const OutRows scores{buffers.Scratch(scores_at_), Staggered(plan_.keys + plan_.body.has_sinks)};
    float* sums = buffers.Scratch(sums_at_);
    ParallelFor(plan_.keys, rows_ * plan_.depth, [&](int64_t begin, int64_t end, int) {
      ForEachStretch({begin, end}, plan_.k.strides.back() > plan_.depth,
                     [&](int64_t head, Span keys) {
                       const HeadMatrix<float> q(buffers.in[kQ], plan_.q, head),
                           k(buffers.in[kK], plan_.k, head);
                       for (int64_t query = 0; query < plan_.queries; ++query)
                         loops.score(q.Row(query), {k.Transposed().Row(keys.begin), k.column_step},
                                     keys.size(), plan_.depth, *buffers.In(kScale),
                                     scores.From(head * plan_.queries + query, keys.begin).data);
                     });
    });
    ParallelFor(plan_.heads, 8 * plan_.queries * plan_.keys, [&](int64_t begin, int64_t end, int) {
      for (int64_t head = begin; head < end; ++head)
        WeighScores(plan_, buffers, head, {0, plan_.queries}, plan_.keys,
                    scores.From(head * plan_.queries));
    });
    const int parts = ForEachShare(
        plan_.keys, rows_ * plan_.value_depth, [&](int64_t begin, int64_t end, int part) {
          float* own = sums + part * sum_floats_;
          std::fill_n(own, sum_floats_, 0);
          const bool interleaves = plan_.v.strides.end()[-2] > plan_.value_depth;
          ForEachStretch({begin, end}, interleaves, [&](int64_t head, Span keys) {
            const HeadMatrix<float> v(buffers.in[kV], plan_.v, head);
            for (int64_t row = head * plan_.queries; row < (head + 1) * plan_.queries; ++row)
              loops.mix(scores.From(row, keys.begin).data, {v.Row(keys.begin), v.row_step},
                        keys.size(), plan_.value_depth, own + row * plan_.value_depth);
          });
        });
    for (int part = 1; part < parts; ++part)
      Rows().binary(BinaryKind::kAdd, 0, sums, true, sums + part * sum_floats_, true, sums,
                    rows_ * plan_.value_depth);
    for (int64_t at = 0; at < rows_ * plan_.value_depth; at += plan_.value_depth)
      std::copy_n(sums + at, plan_.value_depth, buffers.Out() + plan_.result.At(at));
  }

 private:
  // Visits each head with each stretch of keys, in the order of their memory. Heads that share a
  // stretch follow each other, while it is in the first cache.
  void ForEachStretch(Span keys, bool heads_interleave, const auto& visit) const {
    constexpr int64_t kStretch = 64;
    const int64_t together = heads_interleave ? plan_.heads : plan_.group_size;
    for (int64_t first = 0; first < plan_.heads; first += together) {
      for (int64_t key = keys.begin; key < keys.end; key += kStretch) {
        for (int64_t head = first; head < first + together; ++head)
          visit(head, Span{key, std::min(key + kStretch, keys.end)});
      }
    }
  }

  AttentionPlan plan_;
  int64_t rows_, sum_floats_, scores_at_, sums_at_;
};

}  // namespace

Prepared DecodingAttentionKernel(const Task& task, AttentionPlan plan) {
  ScratchLayout scratch;
  DecodingAttention attention(task, std::move(plan), scratch);
  return Infallible(std::move(attention), scratch.bytes());
}

}  // namespace grapnel::cpu
