// The attention ops that ONNX Runtime's optimizer and quantizer write.
#include <algorithm>
#include <cmath>
#include <ranges>

#include "formats/onnx/rows/attention_writer.h"
#include "formats/onnx/rows/quantized_operands.h"

namespace grapnel::onnx {
namespace {

// A padding mask only lowers a score, by a stated amount. It is a flag for each key, or else where
// each batch's keys end, perhaps followed by where they start.
absl::Status AddPaddingMask(Call& call, AttentionWriter& attention, int operand) {
  const float lowered = call.Float("mask_filter_value", -10000);
  if (call[operand] == nullptr) return absl::OkStatus();
  const Shape& shape = call.shape(operand);
  const Expr mask = call.In(operand);
  if (shape.rank() == 2 || shape.rank() == 3) {
    const Expr flags = (mask > 0).ExpandDims(1);
    attention.Allow(shape.rank() == 2 ? flags.ExpandDims(1) : flags, lowered);
  } else if (shape.rank() != 1) {
    return Unsupported("this form of mask");
  } else if (call.shape().rank() > 0 && shape[0] == call.shape()[0]) {
    attention.Allow(attention.Keys() < ForEachBatch(mask), lowered);
  } else {
    const Expr batch = call.In(0).Size(0), keys = attention.Keys(),
               bounds = mask.Pad(0, 0, batch * 2 - mask.Size(0)).Reshape({2, batch});
    attention.Allow(
        (keys < ForEachBatch(bounds.Gather(0))).And(keys >= ForEachBatch(bounds.Gather(1))),
        lowered);
  }
  return absl::OkStatus();
}

// The keys and values of `heads` start with `cached` ones, unless that size is null.
absl::StatusOr<Value*> VendorAttention(Call& call, Heads heads, int mask, Value* bias,
                                       Value* cached) {
  AttentionWriter attention(call, heads);
  ASSIGN_OR_RETURN(Value * scores, attention.Scores());
  RETURN_IF_ERROR(AddPaddingMask(call, attention, mask));
  if (bias != nullptr) attention.AddBias(bias);
  if (call.Int("unidirectional", 0) != 0) {
    // Query i sees the cached keys, and the new ones up to the ith. But the last sees them all.
    const Expr queries = attention.Queries(), is_last = queries >= call.Of(heads.q).Size(2) - 1;
    const Expr limit =
        is_last.Choose(call.Of(heads.k).Size(2), cached != nullptr ? queries + cached : queries);
    attention.Allow(attention.Keys() <= limit, -INFINITY);
  }
  return call.Cast(call.JoinHeads(attention.Mix(attention.Weights(scores))),
                   call.Of(heads.q).dtype());
}

// The parts of its last axis that are for the queries, the keys and the values.
Values InThirds(Call& call, Value* x) {
  const std::optional<Ints> widths = call.List("qkv_hidden_sizes");
  return widths ? call.AddAll(op::Split{3, true}, {x, call.Indices(*widths), call.Index(-1)}, 3)
                : call.AddAll(op::Split{3}, {call.Index(-1), x}, 3);
}

// `past` has the keys and then the values on its first axis. -> y, and all of them likewise
Results AttendToProjections(Call& call, Values parts, int mask, Value* bias, Value* past) {
  ASSIGN_OR_RETURN(const int64_t count, HeadCount(call, "num_heads"));
  if (call.Int("do_rotary", 0) != 0 || call.Int("past_present_share_buffer", 0) != 0)
    return Unsupported("a rotary embedding, or a shared cache");
  call.Find("rotary_embedding_dim");
  for (Value*& part : parts) part = call.SplitHeads(part, count);
  Heads heads{parts[0], parts[1], parts[2]};
  Value* cached = nullptr;
  if (past != nullptr) {
    cached = call.Sizes(past, 3, 4);
    RETURN_IF_ERROR(PrependCache(call, call.Of(past).Gather(0), call.Of(past).Gather(1), heads));
  }
  ASSIGN_OR_RETURN(Value * y, VendorAttention(call, heads, mask, bias, cached));
  if (!call.Gives(1)) return call.Give(y);
  return call.GiveAll({y, call.Add(op::Pack{0}, {heads.k, heads.v})});
}

// It projects its one input to queries, keys and values itself.
Results SelfAttention(Call& call) {
  enum { kX, kWeights, kBias, kMask, kPast, kScoreBias };
  // Splitting the constants, and not the product, leaves nothing to copy at run time.
  Values parts = InThirds(call, call.In(kWeights));
  for (Value*& part : parts) part = call.In(kX).MatMul(part);
  if (call[kBias] != nullptr) {
    const Values biases = InThirds(call, call[kBias]);
    for (const int i : {0, 1, 2}) parts[i] = call.Of(parts[i]) + biases[i];
  }
  return AttendToProjections(call, parts, kMask, call[kScoreBias], call[kPast]);
}

// The same, with a projection of integers.
Results QuantizedSelfAttention(Call& call) {
  enum { kX, kWeights, kBias, kXScale, kWeightScale, kMask, kXZero, kWeightZero, kPast };
  const Expr x = ToReals(call, call.In(kX), call.In(kXScale), kXZero);
  const Expr weights = ToReals(call, call.In(kWeights), call.In(kWeightScale), kWeightZero, {-1});
  return AttendToProjections(call, InThirds(call, x.MatMul(weights) + call.In(kBias)), kMask,
                             nullptr, call[kPast]);
}

// -> y, all keys, all values
Results MultiHeadAttention(Call& call) {
  enum { kQ, kK, kV, kBias, kMask, kScoreBias, kPastKeys, kPastValues, kOperandCount };
  ASSIGN_OR_RETURN(const int64_t count, HeadCount(call, "num_heads"));
  if (std::ranges::any_of(call.operands() | std::views::drop(kOperandCount), std::identity()) ||
      call[kK] == nullptr || call[kV] == nullptr || call.shape(kQ).rank() != 3 ||
      call.shape(kK).rank() != call.shape(kV).rank() ||
      (call.shape(kK).rank() != 3 && call.shape(kK).rank() != 4))
    return Unsupported("packed operands, or a shared cache");
  // A decoder keeps an encoder's keys and values in heads, with their biases added.
  const int to_split = call.shape(kK).rank() == 4 ? 1 : 3;
  Values parts = {call.In(kQ), call.In(kK), call.In(kV)};
  Expr start = call.Index(0);
  for (int i = 0; i < to_split; ++i) {
    if (call[kBias] != nullptr) {
      const Expr end = start + call.In(i).Size(2);
      parts[i] = call.In(i) + call.In(kBias).Slice(0, std::exchange(start, end), end);
    }
    parts[i] = call.SplitHeads(parts[i], count);
  }
  Heads heads{parts[0], parts[1], parts[2]};
  RETURN_IF_ERROR(PrependCache(call, call[kPastKeys], call[kPastValues], heads));
  Value* cached = call[kPastKeys] != nullptr ? call.Sizes(call[kPastKeys], 2, 3) : nullptr;
  ASSIGN_OR_RETURN(Value * y, VendorAttention(call, heads, kMask, call[kScoreBias], cached));
  return call.GiveAll({y, heads.k, heads.v});
}

// Where a step's tokens lie in a cache that the batches share, each with a length of its own.
struct CacheLayout {
  Expr size;       // Of the new cache.
  Expr starts;     // [batch, 1]: how many rows it held before.
  Expr lengths;    // [batch, 1]: how many count now. A prompt's padding lies past them.
  Expr positions;  // [batch, sequence]
};

// A row that does not count gets no weight, but zero times NaN is NaN. So what the old cache holds
// past its start becomes zeros, as do the numbers in a prompt's padding that are not finite.
Value* UpdatedCache(Call& call, Value* past, Expr fresh, const CacheLayout& layout) {
  const Expr counts = (layout.positions < layout.lengths).ExpandDims(1).ExpandDims(3);
  fresh = counts.Apply(BinaryKind::kOr, fresh.Map(UnaryKind::kAbs) < INFINITY).Choose(fresh, 0);
  if (past == nullptr) return fresh.Pad(2, 0, layout.size - fresh.Size(2));
  // Each head's rows are picked from its old ones, its fresh ones, and one of zeros.
  const Expr old = call.Of(past), rows = old.Concat(fresh.Pad(2, 0, 1), 2);
  const Expr place = call.Iota(layout.size), since = place - layout.starts;
  const Expr picked = (since < 0).Choose(place, since.AtMost(fresh.Size(2)) + old.Size(2));
  const Expr heads = call.Iota(old.Size(0) * old.Size(1)).Reshape({old.Sizes(0, 2), 1});
  return rows.Reshape({-1, old.Size(3)}).Gather(heads * rows.Size(2) + picked.ExpandDims(1));
}

// -> [batch, sequence, heads * depth]
absl::StatusOr<Value*> AttendToCache(Call& call, Heads heads, const CacheLayout& layout) {
  const bool is_causal = call.Int("causal", 1) != 0;
  const int64_t window = std::min(call.Int("local_window_size", -1), kMaxElements);
  if (!is_causal && window >= 0) return Unsupported("a window that is not causal");
  AttentionWriter attention(call, heads);
  ASSIGN_OR_RETURN(Value * scores, attention.Scores());
  const Expr keys = call.Iota(layout.size),
             ages = layout.positions.ExpandDims(1).ExpandDims(3) - keys;
  Expr is_seen = keys < ForEachBatch(layout.lengths);
  if (is_causal) is_seen = is_seen.And(ages >= 0);
  attention.Allow(window < 0 ? is_seen : is_seen.And(ages < window), -INFINITY);
  const Expr y =
      call.Of(call.JoinHeads(attention.Mix(attention.Weights(SoftCapped(call, scores)))));
  if (window < 0) return y;
  // A query gives zeros if even the youngest key that counts is too old for it.
  const Expr least_age = (layout.positions - layout.lengths + 1).AtLeast(0);
  return y * (least_age < window).As(y.dtype()).ExpandDims(2);
}

// Whether it uses a part of the op that has no spelling here. Files may state the defaults.
bool HasRareFeatures(Call& call, int plain_operands) {
  for (const char* of_extras : {"qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"})
    call.Find(of_extras);
  return std::ranges::any_of(call.operands() | std::views::drop(plain_operands), std::identity()) ||
         call.Int("smooth_softmax", 0) > 0 || call.Int("qk_output", 0) != 0 ||
         call.Int("sliding_window_cache", 0) != 0 || call.Int("kv_cache_bit_width", 0) != 0 ||
         call.Text("k_quant_type", "NONE") != "NONE" || call.Text("v_quant_type", "NONE") != "NONE";
}

// Causal attention for decoders. Each batch has a length of its own within one padded cache.
// -> y, all keys, all values
Results GroupQueryAttention(Call& call) {
  enum { kQ, kK, kV, kPastKeys, kPastValues, kLastPositions, kTotal, kCosines, kSines, kCount };
  ASSIGN_OR_RETURN(const int64_t of_queries, HeadCount(call, "num_heads"));
  ASSIGN_OR_RETURN(const int64_t of_keys, HeadCount(call, "kv_num_heads"));
  const bool rotates = call.Int("do_rotary", 0) != 0, is_packed = call[kK] == nullptr;
  if (HasRareFeatures(call, kCount))
    return Unsupported("given positions, a bias, sinks, norms, scores, or a special cache");
  if (call[kLastPositions] == nullptr || call[kTotal] == nullptr ||
      is_packed != (call[kV] == nullptr) ||
      (call[kPastKeys] == nullptr) != (call[kPastValues] == nullptr) ||
      (rotates && (call[kCosines] == nullptr || call[kSines] == nullptr)))
    return Invalid("it lacks an operand");
  const Dim width = call.shape(kQ)[std::max(call.shape(kQ).rank() - 1, 0)];
  const Dim pairs = rotates && call.shape(kCosines).rank() == 2 ? call.shape(kCosines)[1] : Dim();
  if (call.shape(kQ).rank() != 3 || !width.known() || (rotates && !pairs.known()))
    return Unsupported("the sizes of its heads are unknown");
  const int64_t depth = width.value() / (of_queries + (is_packed ? 2 * of_keys : 0));

  ArrayBuilder& build = call.Enclose();
  Values parts = {call[kQ], call[kK], call[kV]};
  if (is_packed) {
    const Expr widths = call.Indices({of_queries * depth, of_keys * depth, of_keys * depth});
    ASSIGN_OR_RETURN(parts, call.Give(op::Split{3, true}, {call[kQ], widths, call.Index(2)}));
  }
  Heads heads{call.SplitHeads(parts[0], of_queries), call.SplitHeads(parts[1], of_keys),
              call.SplitHeads(parts[2], of_keys)};
  // A prompt starts at 0, even in a batch that is shorter than its padding.
  const Expr sequence = call.In(kQ).Size(1),
             total = call.In(kTotal).As(DType::kI64).Reshape({1}).Squeeze(0);
  const Expr lengths = call.In(kLastPositions).As(DType::kI64).Reshape({-1, 1}) + 1;
  const Expr starts = (lengths - sequence).AtLeast(0),
             positions = starts + call.In(kQ).Positions(1);
  if (rotates) {
    const bool interleaved = call.Int("rotary_interleaved", 0) != 0;
    const Expr cosines = call.In(kCosines).Gather(positions).ExpandDims(1),
               sines = call.In(kSines).Gather(positions).ExpandDims(1);
    for (Value** x : {&heads.q, &heads.k})
      *x = Rotated(call, *x, cosines, sines, interleaved, pairs.value(), depth);
  }
  call.Find("rotary_interleaved");
  const CacheLayout layout{
      call[kPastKeys] != nullptr ? total.AtLeast(call.In(kPastKeys).Size(2)) : total, starts,
      lengths, positions};
  heads.k = UpdatedCache(call, call[kPastKeys], call.Of(heads.k), layout);
  heads.v = UpdatedCache(call, call[kPastValues], call.Of(heads.v), layout);
  ASSIGN_OR_RETURN(Value * y, AttendToCache(call, heads, layout));
  return call.GiveAll({build.Cast(y, call.dtype()), heads.k, heads.v});
}

}  // namespace

void AddVendorAttentionRows(Rows& rows) {
  rows.insert({{"com.microsoft.Attention", {2, SelfAttention}},
               {"com.microsoft.QAttention", {5, QuantizedSelfAttention}},
               {"com.microsoft.MultiHeadAttention", {1, MultiHeadAttention}},
               {"com.microsoft.GroupQueryAttention", {1, GroupQueryAttention}}});
}

}  // namespace grapnel::onnx
