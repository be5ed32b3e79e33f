#include "kernels/cpu/attention/attention_parts.h"
#include "kernels/cpu/decoding/loops.h"

// Attention for a few queries, as when a decoder makes one token. Packing the keys and values would
// take longer than using them, so they are read once where they lie. Threads share out the keys,
// since there may be fewer heads of keys than threads:
//
//   1. Each thread scores its keys for all queries.
//   2. Each query's scores become weights.
//   3. Each thread sums its weighted values for all queries, and the threads' sums are added.
//
// With few keys, passing the scores between threads would take longer than that. Each thread then
// takes some heads through all three steps.

namespace grapnel::cpu {
namespace {

template <typename Cached>
class DecodingAttention {
 public:
  DecodingAttention(const Task& task, AttentionPlan plan, ScratchLayout& scratch)
      : plan_(std::move(plan)),
        rows_(plan_.heads * plan_.queries),
        sum_floats_(RoundUp(rows_ * plan_.value_depth, kAlignment / sizeof(float))),
        scores_at_(scratch.ReserveFloats(rows_ * Staggered(plan_.keys + plan_.body.has_sinks))),
        sums_at_(scratch.ReserveFloats(sum_floats_ * task.threads)) {}

  void operator()(const Buffers& buffers) const {
    const Span heads{0, plan_.heads}, keys{0, plan_.keys};
    float* sums = buffers.Scratch(sums_at_);
    if (plan_.shares_out_heads()) {
      ParallelFor(plan_.heads, 2 * plan_.queries * plan_.keys * plan_.depth,
                  [&](int64_t begin, int64_t end, int) {
                    Score(buffers, {begin, end}, keys);
                    Weigh(buffers, {begin, end});
                    Mix(buffers, {begin, end}, keys, sums);
                    Store(buffers, {begin, end}, sums);
                  });
      return;
    }
    ParallelFor(plan_.keys, rows_ * plan_.depth,
                [&](int64_t begin, int64_t end, int) { Score(buffers, heads, {begin, end}); });
    ParallelFor(plan_.heads, 8 * plan_.queries * plan_.keys,
                [&](int64_t begin, int64_t end, int) { Weigh(buffers, {begin, end}); });
    const int parts = ForEachShare(plan_.keys, rows_ * plan_.value_depth,
                                   [&](int64_t begin, int64_t end, int part) {
                                     Mix(buffers, heads, {begin, end}, sums + part * sum_floats_);
                                   });
    for (int part = 1; part < parts; ++part)
      Rows().binary(BinaryKind::kAdd, 0, sums, true, sums + part * sum_floats_, true, sums,
                    rows_ * plan_.value_depth);
    Store(buffers, heads, sums);
  }

 private:
  using enum AttentionBody::Operand;

  OutRows ScoresOf(const Buffers& buffers, int64_t head) const {
    return OutRows{buffers.Scratch(scores_at_), Staggered(plan_.keys + plan_.body.has_sinks)}.From(
        head * plan_.queries);
  }

  void Score(const Buffers& buffers, Span heads, Span all_keys) const {
    const auto score = Decoding<Cached>().score;
    ForEachStretch(heads, all_keys, plan_.k.strides.back() > plan_.depth,
                   [&](int64_t head, Span keys) {
                     const HeadMatrix<float> q(buffers.in[kQ], plan_.q, head);
                     const HeadMatrix<Cached> k(buffers.in[kK], plan_.k, head);
                     for (int64_t query = 0; query < plan_.queries; ++query)
                       score(q.Row(query), {k.Transposed().Row(keys.begin), k.column_step},
                             keys.size(), plan_.depth, *buffers.In(kScale),
                             ScoresOf(buffers, head).From(query, keys.begin).data);
                   });
  }

  void Weigh(const Buffers& buffers, Span heads) const {
    for (int64_t head = heads.begin; head < heads.end; ++head)
      WeighScores(plan_, buffers, head, {0, plan_.queries}, plan_.keys, ScoresOf(buffers, head));
  }

  // `sums` has a row for each query of all heads.
  void Mix(const Buffers& buffers, Span heads, Span all_keys, float* sums) const {
    const auto mix = Decoding<Cached>().mix;
    const int64_t each = plan_.queries * plan_.value_depth;
    std::fill(sums + heads.begin * each, sums + heads.end * each, 0);
    const bool interleaves = plan_.v.strides.end()[-2] > plan_.value_depth;
    ForEachStretch(heads, all_keys, interleaves, [&](int64_t head, Span keys) {
      const HeadMatrix<Cached> v(buffers.in[kV], plan_.v, head);
      for (int64_t query = 0; query < plan_.queries; ++query)
        mix(ScoresOf(buffers, head).From(query, keys.begin).data, {v.Row(keys.begin), v.row_step},
            keys.size(), plan_.value_depth, sums + head * each + query * plan_.value_depth);
    });
  }

  void Store(const Buffers& buffers, Span heads, const float* sums) const {
    const int64_t each = plan_.queries * plan_.value_depth;
    for (int64_t at = heads.begin * each; at < heads.end * each; at += plan_.value_depth)
      std::copy_n(sums + at, plan_.value_depth, buffers.Out() + plan_.result.At(at));
  }

  // Visits each head with each stretch of keys, in the order of their memory. Heads that share a
  // stretch follow each other, while it is in the first cache.
  void ForEachStretch(Span heads, Span keys, bool heads_interleave, const auto& visit) const {
    constexpr int64_t kStretch = 64;
    const int64_t together = heads_interleave ? plan_.heads : plan_.group_size;
    for (int64_t first = heads.begin, end = 0; first < heads.end; first = end) {
      end = std::min(RoundUp(first + 1, together), heads.end);
      for (int64_t key = keys.begin; key < keys.end; key += kStretch) {
        for (int64_t head = first; head < end; ++head)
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
  const auto kernel = [&](auto attention) {
    return Infallible(std::move(attention), scratch.bytes());
  };
  if (plan.body.widens_cache)
    return kernel(DecodingAttention<_Float16>(task, std::move(plan), scratch));
  return kernel(DecodingAttention<float>(task, std::move(plan), scratch));
}

}  // namespace grapnel::cpu
