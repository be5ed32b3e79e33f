// The standard's Attention.
#include <algorithm>
#include <cmath>

#include "formats/onnx/rows/attention_writer.h"

namespace grapnel::onnx {
namespace {

// A mask that is shorter than the keys hides the rest. Opset 23 only says that it broadcasts, so
// there a mask of one column stands for every key.
Expr PaddedMask(Call& call, Expr mask, Expr keys) {
  constexpr int64_t kFirstThatPads = 24;
  const int rank = mask.shape().rank();
  if (rank < 1 || keys.shape().rank() != 4) return mask;
  const Dim given = mask.shape().dims().back(), needed = keys.shape()[2];
  const bool is_known = given.known() && needed.known();
  if ((is_known && given.value() >= needed.value()) ||
      (call.opset() < kFirstThatPads && (!is_known || given == 1)))
    return mask;
  std::vector<Expr::Operand> pads(size_t{2} * rank, 0);
  pads.back() = (keys.Size(2) - mask.Size(-1)).AtLeast(0);
  const double hidden = mask.dtype() == DType::kBool ? 0 : -INFINITY;
  return mask.Then(op::Pad{}, {call.Join(pads).Reshape({rank, 2}), mask.Number(hidden)});
}

// -> y, all keys, all values, the scores at one stage
Results StandardAttention(Call& call) {
  enum { kQ, kK, kV, kMask, kPastKeys, kPastValues, kLengths };
  ASSIGN_OR_RETURN(const int rank, call.Rank());
  const int64_t stage = call.Int("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) return Invalid("qk_matmul_output_mode cannot be ", stage);
  // How far before and after its own position a query sees. -1 is no limit.
  const int64_t left = std::min(call.Int("left_window_size", -1), kMaxElements);
  int64_t right = std::min(call.Int("right_window_size", -1), kMaxElements);
  if (std::min(left, right) < -1) return Invalid("a window cannot be ", std::min(left, right));
  if (call.Int("is_causal", 0) != 0) right = 0;
  for (const char* implied : {"softmax_precision", "q_num_heads", "kv_num_heads"})
    call.Find(implied);
  if (!IsFloat(call.dtype())) return Invalid("its queries are not real");
  call.Enclose();
  Heads heads{call[kQ], call[kK], call[kV]};
  if (rank == 3) {
    ASSIGN_OR_RETURN(const int64_t of_queries, HeadCount(call, "q_num_heads"));
    ASSIGN_OR_RETURN(const int64_t of_keys, HeadCount(call, "kv_num_heads"));
    heads = {call.SplitHeads(call[kQ], of_queries), call.SplitHeads(call[kK], of_keys),
             call.SplitHeads(call[kV], of_keys)};
  }
  RETURN_IF_ERROR(PrependCache(call, call[kPastKeys], call[kPastValues], heads));
  AttentionWriter attention(call, heads);
  ASSIGN_OR_RETURN(Value * scores, attention.Scores());
  const Expr capped = call.Of(SoftCapped(call, scores));

  if (call[kMask] != nullptr) {
    const Expr mask = PaddedMask(call, call.In(kMask), call.Of(heads.k));
    call.dtype(kMask) == DType::kBool ? attention.Allow(mask, -INFINITY) : attention.AddBias(mask);
  }
  Expr kept = capped;
  if (call[kLengths] != nullptr) {
    const Expr is_filled = attention.Keys() < ForEachBatch(call.In(kLengths));
    attention.Allow(is_filled, -INFINITY);
    // The keys past a batch's length may never have been written, and no bias hides a NaN.
    kept = is_filled.Choose(capped, 0);
  }
  const bool may_hide_all_keys = attention.bias() != nullptr || left >= 0;
  if (left >= 0 || right >= 0) {
    // The queries follow the cached keys, or else they end where their batch does.
    Expr own = attention.Queries();
    if (call[kPastKeys] != nullptr) {
      own = own + call.Sizes(call[kPastKeys], 2, 3);
    } else if (call[kLengths] != nullptr) {
      own = own + (ForEachBatch(call.In(kLengths)) - call.Sizes(heads.q, 2, 3));
    }
    if (left >= 0) attention.Allow(attention.Keys() >= own - left, -INFINITY);
    if (right >= 0) attention.Allow(attention.Keys() <= (right > 0 ? own + right : own), -INFINITY);
  }
  const Expr masked = attention.bias() != nullptr ? kept + attention.bias() : kept;
  Expr weights = call.Of(attention.Weights(kept)), y = call.Of(attention.Mix(weights));
  if (may_hide_all_keys) {
    // A query that sees no key gives zeros. To ONNX Runtime the lowest number of the mask's own
    // type hides a key, and to the reference code only -inf does.
    call.DisputeValues();
    const Expr most = call.Of(attention.bias()).Reduce(ReduceKind::kMax, {-1}, /*keep_dims=*/true);
    const Expr sees_some = (most > LowestFinite(call.dtype())).As(y.dtype());
    y = y * sees_some, weights = weights * sees_some;
  }
  return call.GiveAll({call.Cast(rank == 3 ? call.JoinHeads(y) : y, call.dtype()), heads.k, heads.v,
                       call.Cast(Values{scores, capped, masked, weights}[stage], call.dtype())});
}

}  // namespace

void AddAttentionRows(Rows& rows) { rows["Attention"] = {3, StandardAttention}; }

}  // namespace grapnel::onnx
