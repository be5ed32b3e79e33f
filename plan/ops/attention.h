#ifndef GRAPNEL_PLAN_OPS_ATTENTION_H_
#define GRAPNEL_PLAN_OPS_ATTENTION_H_

#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

#include "base/arithmetic.h"
#include "graph/addressing/indexing.h"
#include "graph/standard_bodies.h"

namespace grapnel {

// Attention as the CPU's kernel takes it. A head is one position on the axes before the last two.
struct AttentionPlan {
  // Their scores stay in cache between the two products.
  static constexpr int64_t kQueriesAtOnce = 48;

  AttentionBody body;
  // Each ends in the two axes of one head's matrix. The last four are spread over the scores.
  StridedView q, k, v, result, condition, bias, positions, sinks;
  int64_t heads = 0, queries = 0, keys = 0, depth = 0, value_depth = 0;
  int64_t group_size = 1;  // So many heads in a row share their keys and values.
  bool holds_bytes = false;

  // Where heads do not go evenly among the threads, each head's queries are shared out too.
  int64_t PartsOfHead(int threads) const {
    const int64_t even = threads / std::gcd<int64_t>(heads, threads);
    return queries >= even * kQueriesAtOnce ? even : std::min(CeilDiv(threads, heads), queries);
  }

  // Whether the numbers of each key lie together, and those of each value.
  bool has_dense_cache_rows() const { return k.strides.end()[-2] == 1 && v.strides.back() == 1; }
  // With so few queries for each key, the keys and values are read where they lie, and not packed.
  bool is_decoding() const {
    return !holds_bytes && queries <= 2 && queries * group_size <= 16 && keys > 0 &&
           has_dense_cache_rows();
  }

  // For decoding. Otherwise threads share out the keys.
  bool shares_out_heads() const { return keys <= 256; }

  // Sets the sizes from q, k, v and the result. False unless those agree, and the rows of q and of
  // the result are contiguous.
  bool FindHeads();

  // For static types. Empty if the kernel does not take the op.
  static std::optional<AttentionPlan> Of(const op::Composite& composite,
                                         const std::vector<Facts>& in);
  // For attention, or for its gradient.
  static std::optional<AttentionPlan> Of(const Op& op, const std::vector<Facts>& in) {
    const auto* grad = std::get_if<op::AttentionGrad>(&op);
    if (grad == nullptr) return Of(std::get<op::Composite>(op), in);
    return Of(op::Composite{CompositeKind::kAttention, grad->steps}, {in.begin(), in.end() - 1});
  }
};

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_OPS_ATTENTION_H_
