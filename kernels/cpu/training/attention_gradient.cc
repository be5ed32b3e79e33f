#include "kernels/cpu/attention/attention_parts.h"
#include "kernels/cpu/training/loops.h"

// One head and one block of queries at a time, as in the forward kernel. The block's weights P are
// worked out again, so that nothing of the scores' size is ever stored. With dO the result's
// gradient:
//
//   dV += P' dO     dS = the softmax's gradient of dO V'     dQ = dS K     dK += dS' Q

namespace grapnel::cpu {
namespace {

class AttentionGradient {
 public:
  AttentionGradient(const Task& task, AttentionPlan plan, ScratchLayout& scratch)
      : plan_(std::move(plan)), key_elements_(task.Elements(1)), value_elements_(task.Elements(2)) {
    const int64_t block = AttentionPlan::kQueriesAtOnce * Staggered(plan_.keys);
    const Ints floats = {PackedMatrix::Floats(plan_.depth, plan_.keys),
                         PackedMatrix::Floats(plan_.keys, plan_.depth),
                         PackedMatrix::Floats(plan_.value_depth, plan_.keys),
                         block,
                         block,
                         Staggered(plan_.keys * plan_.depth),
                         Staggered(plan_.keys * plan_.value_depth)};
    for (const int64_t count : floats)
      starts_.push_back(std::exchange(thread_floats_, thread_floats_ + count));
    work_at_ = scratch.ReserveFloats(thread_floats_ * task.threads);
    // Heads that share keys add to the same gradients, so one thread must have them all.
    const int64_t groups = plan_.heads / plan_.group_size;
    const bool are_apart = groups * plan_.keys * plan_.depth == key_elements_ &&
                           groups * plan_.keys * plan_.value_depth == value_elements_;
    heads_together_ = are_apart ? plan_.group_size : plan_.heads;
  }

  void operator()(const Buffers& buffers) const {
    for (const auto& [output, count] : {std::pair{1, key_elements_}, {2, value_elements_}}) {
      ParallelFor(count, 1, [data = buffers.Out(output)](int64_t begin, int64_t end, int) {
        std::fill(data + begin, data + end, 0);
      });
    }
    ParallelFor(plan_.heads / heads_together_,
                SaturatingMul(plan_.queries * plan_.keys, plan_.depth),
                [&](int64_t begin, int64_t end, int thread) {
                  for (int64_t head = begin * heads_together_; head < end * heads_together_; ++head)
                    RunHead(buffers, head, buffers.Scratch(work_at_) + thread * thread_floats_);
                });
  }

 private:
  enum Area {
    kKeys,
    kKeyRows,
    kValueColumns,
    kWeights,
    kScoreGradients,
    kKeyGradients,
    kValueGradients
  };

  void RunHead(const Buffers& buffers, int64_t head, float* work) const {
    using enum AttentionBody::Operand;
    const TrainingLoops& loops = Training();
    const float scale = *buffers.In(kScale);
    const int64_t n = plan_.keys;
    const HeadMatrix<float> q(buffers.in[kQ], plan_.q, head), k(buffers.in[kK], plan_.k, head),
        v(buffers.in[kV], plan_.v, head), dy(buffers.in.back(), plan_.result, head);
    const PackedMatrix keys(plan_.depth, n, work + starts_[kKeys]),
        key_rows(n, plan_.depth, work + starts_[kKeyRows]),
        value_columns(plan_.value_depth, n, work + starts_[kValueColumns]);
    keys.Pack(k, scale), key_rows.Pack(k.Transposed(), scale),
        value_columns.Pack(v.Transposed(), 1);
    const OutRows weights{work + starts_[kWeights], Staggered(n)},
        dscores{work + starts_[kScoreGradients], Staggered(n)},
        dk{work + starts_[kKeyGradients], plan_.depth},
        dv{work + starts_[kValueGradients], plan_.value_depth},
        dq{buffers.Out(0) + (q.data - buffers.In(kQ)), q.row_step};
    const int64_t blocks = CeilDiv(plan_.queries, AttentionPlan::kQueriesAtOnce);
    for (int64_t i = 0; i < blocks; ++i) {
      const Span block = Span{0, plan_.queries}.Share(i, blocks);
      const InRows queries{q.Row(block.begin), q.row_step},
          dresult{dy.Row(block.begin), dy.row_step};
      keys.Multiply(queries, block.size(), plan_.depth, n, weights);
      value_columns.Multiply(dresult, block.size(), plan_.value_depth, n, dscores);
      const uint64_t replaced = WeighScores(plan_, buffers, head, block, n, weights);
      for (int64_t row = 0; row < block.size(); ++row) {
        loops.softmax_gradient(weights.From(row).data, dscores.From(row).data, n);
        if ((replaced >> row & 1) != 0) std::fill_n(dscores.From(row).data, n, 0);
      }
      FillMaskedScores(plan_, buffers, head, block, n, dscores, 0);
      key_rows.Multiply({dscores.data, dscores.stride}, block.size(), n, plan_.depth,
                        dq.From(block.begin));
      loops.multiply_outer(
          {{weights.data, weights.stride}, dresult, dv, block.size(), n, plan_.value_depth, i > 0});
      loops.multiply_outer(
          {{dscores.data, dscores.stride}, queries, dk, block.size(), n, plan_.depth, i > 0});
    }
    AddTo(buffers.Out(1) + (k.data - buffers.In(kK)), k.Transposed(), dk, scale);
    AddTo(buffers.Out(2) + (v.data - buffers.In(kV)), v, dv, 1);
  }

  // `gradient` has a row for each key, and `to` is laid out as `like` is.
  void AddTo(float* to, const HeadMatrix<float>& like, OutRows gradient, float scale) const {
    for (int64_t key = 0; key < plan_.keys; ++key, to += like.row_step) {
      const float* row = gradient.From(key).data;
      if (like.column_step == 1) {
        Rows().affine({.uniform_scale = scale, .side = to}, row, to, 1, gradient.stride);
        continue;
      }
      for (int64_t i = 0; i < gradient.stride; ++i) to[i * like.column_step] += row[i] * scale;
    }
  }

  AttentionPlan plan_;
  int64_t key_elements_, value_elements_, thread_floats_ = 0, work_at_ = 0, heads_together_ = 1;
  Ints starts_;  // By area.
};

}  // namespace

Prepared AttentionGradientKernel(const Task& task) {
  ScratchLayout scratch;
  AttentionGradient gradient(task, *AttentionPlan::Of(task.op, task.in), scratch);
  return Infallible(std::move(gradient), scratch.bytes());
}

}  // namespace grapnel::cpu
