// Attention as one op: the standard's, and the three that ONNX Runtime's optimizer writes. Each is
// spelled in the plain ops that the attention pass looks for.
#include <cfloat>
#include <cmath>
#include <ranges>

#include "formats/onnx/call.h"

namespace grapnel::onnx {
namespace {

using enum BinaryKind;

// Each is [batch, heads, sequence, depth]. Half is computed in float.
struct Heads {
  Value *q, *k, *v;
};

class AttentionWriter {
 public:
  // The keys and values start with the cached ones, which `past` is if there are any.
  AttentionWriter(Call& call, Heads heads, Value* past)
      : call_(call),
        build_(call.build()),
        dtype_(IsHalf(call.dtype()) ? DType::kF32 : call.dtype()),
        heads_{build_.Cast(heads.q, dtype_), build_.Cast(heads.k, dtype_),
               build_.Cast(heads.v, dtype_)},
        past_(past) {}

  // Needs a known depth unless the node states its scale.
  absl::StatusOr<Value*> Scores() {
    RETURN_IF_ERROR(build_.status());
    const Shape &q = heads_.q->shape(), &k = heads_.k->shape();
    if (!q.ranked() || !k.ranked()) return Unsupported("the rank of its operand is unknown");
    if (q.rank() != 4 || k.rank() != 4) return Invalid("its queries and keys need 3 or 4 axes");
    const float stated = call_.Float("scale", 0);
    if (!q[1].known() || !k[1].known() || (stated == 0 && !q[3].known()))
      return Unsupported("the sizes of its heads are unknown");
    if (k[1] == 0 || q[1].value() % k[1].value() != 0)
      return Invalid("its ", q[1].value(), " heads cannot share ", k[1].value(), " of keys");
    const double scale = stated != 0 ? stated : 1 / std::sqrt(static_cast<double>(q[3].value()));
    heads_.v = Repeated(heads_.v, q[1].value(), k[1].value());
    Value* keys = Repeated(heads_.k, q[1].value(), k[1].value());
    return call_.Add(op::MatMul{.transpose_b = true}, {build_.Binary(kMul, heads_.q, scale), keys});
  }

  Value* Number(double value) { return build_.Constant("number", Tensor::Scalar(dtype_, value)); }
  double lowest() const { return dtype_ == DType::kF64 ? -DBL_MAX : -FLT_MAX; }

  // All masks join in one bias, which the layers of a model then share.
  void AddBias(Value* more) {
    more = build_.Cast(more, dtype_);
    bias_ = bias_ != nullptr ? build_.Binary(kAdd, bias_, more) : more;
  }
  void Allow(Value* is_allowed, double otherwise) {
    AddBias(call_.Add(op::Select{}, {is_allowed, Number(0), Number(otherwise)}));
  }
  // The first `lengths[i]` keys of each batch.
  void AllowLengths(Value* lengths, double otherwise) {
    Value* limits = build_.Reshape(build_.Cast(lengths, DType::kI64), {-1, 1, 1, 1});
    Allow(build_.Binary(kLess, call_.Positions(heads_.k, 2), limits), otherwise);
  }
  // Query i sees the cached keys, and the new ones up to the ith.
  void AllowEarlierKeys() {
    Value* last = call_.Add(op::ExpandDims{}, {call_.Positions(heads_.q, 2), call_.Index(1)});
    if (past_ != nullptr) last = build_.Binary(kAdd, last, call_.Sizes(past_, 2, 3));
    Allow(build_.Binary(kLessEqual, call_.Positions(heads_.k, 2), last), -INFINITY);
  }
  Value* bias() const { return bias_; }

  // The bias is kept finite, so that a query with no key to see does not give NaN.
  Value* Weights(Value* scores) {
    if (bias_ != nullptr)
      scores = build_.Binary(kAdd, scores, build_.Binary(kMax, bias_, lowest()));
    return call_.Add(op::Softmax{}, {scores});
  }
  Value* Mix(Value* weights) { return call_.Add(op::MatMul{}, {weights, heads_.v}); }

 private:
  // Neighbouring query heads share one head of keys and values.
  Value* Repeated(Value* x, int64_t heads, int64_t given) {
    if (heads == given) return x;
    Value* copies = call_.Add(
        op::BroadcastTo{.mutual = true},
        {call_.Add(op::ExpandDims{}, {x, call_.Index(2)}), call_.Indices({heads / given, 1, 1})});
    return call_.Add(
        op::Reshape{},
        {copies, call_.Join({call_.Sizes(x, 0, 1), call_.Indices({heads}), call_.Sizes(x, 2, 4)})});
  }

  Call& call_;
  Builder& build_;
  DType dtype_;
  Heads heads_;
  Value *past_, *bias_ = nullptr;
};

absl::StatusOr<int64_t> HeadCount(Call& call, std::string_view attribute) {
  const int64_t count = call.Int(attribute, 0);
  if (count < 1 || count > INT32_MAX) return Invalid(attribute, " cannot be ", count);
  return count;
}

// The cached keys are operand `first`, and the values the next.
absl::Status PrependCache(Call& call, int first, Heads& heads) {
  if ((call[first] == nullptr) != (call[first + 1] == nullptr))
    return Invalid("it caches only one of its keys and values");
  if (call[first] == nullptr) return absl::OkStatus();
  heads.k = call.Add(op::Concat{}, {call[first], heads.k, call.Index(2)});
  heads.v = call.Add(op::Concat{}, {call[first + 1], heads.v, call.Index(2)});
  return absl::OkStatus();
}

Value* SoftCapped(Call& call, Value* scores) {
  const double cap = call.Float("softcap", 0);
  return cap > 0 ? (call.Of(scores) / cap).Map(UnaryKind::kTanh) * cap : scores;
}

// A mask that is shorter than the keys hides the rest.
Value* PaddedMask(Call& call, Value* mask, Value* keys) {
  if (!call.build().status().ok() || mask->shape().rank() < 1) return mask;
  const Dim given = mask->shape().dims().back(), needed = keys->shape()[2];
  if (!given.known() || !needed.known() || given.value() >= needed.value()) return mask;
  const int rank = mask->shape().rank();
  Ints pads(size_t{2} * rank);
  pads.back() = needed.value() - given.value();
  Builder& build = call.build();
  const double hidden = mask->dtype() == DType::kBool ? 0 : -INFINITY;
  return call.Add(op::Pad{},
                  {mask, build.Constant("pads", Tensor::FromInts(DType::kI64, {rank, 2}, pads)),
                   build.Constant("hidden", Tensor::Scalar(mask->dtype(), hidden))});
}

// -> y, all keys, all values, the scores at one stage
Results StandardAttention(Call& call) {
  enum { kMask = 3, kPastKeys, kPastValues, kLengths };
  ASSIGN_OR_RETURN(const int rank, call.Rank());
  const int64_t stage = call.Int("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) return Invalid("qk_matmul_output_mode cannot be ", stage);
  const bool is_causal = call.Int("is_causal", 0) != 0;
  if (is_causal && call[kLengths] != nullptr)
    return Unsupported("a causal mask over a padded cache");
  for (const char* implied : {"softmax_precision", "q_num_heads", "kv_num_heads"})
    call.Find(implied);
  Builder& build = call.Enclose();
  Heads heads{call[0], call[1], call[2]};
  if (rank == 3) {
    ASSIGN_OR_RETURN(const int64_t of_queries, HeadCount(call, "q_num_heads"));
    ASSIGN_OR_RETURN(const int64_t of_keys, HeadCount(call, "kv_num_heads"));
    heads = {call.SplitHeads(call[0], of_queries), call.SplitHeads(call[1], of_keys),
             call.SplitHeads(call[2], of_keys)};
  }
  RETURN_IF_ERROR(PrependCache(call, kPastKeys, heads));
  AttentionWriter attention(call, heads, call[kPastKeys]);
  ASSIGN_OR_RETURN(Value * scores, attention.Scores());
  Value* capped = SoftCapped(call, scores);

  if (call[kMask] != nullptr) {
    Value* mask = PaddedMask(call, call[kMask], heads.k);
    call.dtype(kMask) == DType::kBool ? attention.Allow(mask, -INFINITY) : attention.AddBias(mask);
  }
  if (call[kLengths] != nullptr) attention.AllowLengths(call[kLengths], -INFINITY);
  const bool may_hide_all_keys = attention.bias() != nullptr;
  if (is_causal) attention.AllowEarlierKeys();
  Value* masked =
      attention.bias() != nullptr ? build.Binary(kAdd, capped, attention.bias()) : capped;
  Value* weights = attention.Weights(capped);
  Value* y = attention.Mix(weights);
  if (may_hide_all_keys && build.status().ok()) {
    // A query that sees no key gives zeros in ONNX Runtime, and NaN in the reference code.
    call.DisputeValues();
    Value* most =
        call.Add(op::Reduce{ReduceKind::kMax, true}, {attention.bias(), call.Indices({-1})});
    Value* sees_some = build.Cast(build.Binary(kGreater, most, attention.lowest()), y->dtype());
    y = build.Binary(kMul, y, sees_some);
    weights = build.Binary(kMul, weights, sees_some);
  }
  y = build.Cast(rank == 3 ? call.JoinHeads(y) : y, call.dtype());
  Value* shown = build.Cast(Values{scores, capped, masked, weights}[stage], call.dtype());
  return call.GiveAll({y, heads.k, heads.v, shown});
}

// What ONNX Runtime's two forms share. Its padding mask only lowers a score, by a stated amount.
absl::StatusOr<Value*> VendorAttention(Call& call, Heads heads, int mask, int bias, Value* past) {
  Builder& build = call.build();
  AttentionWriter attention(call, heads, past);
  ASSIGN_OR_RETURN(Value * scores, attention.Scores());
  const float lowered = call.Float("mask_filter_value", -10000);
  if (call[mask] != nullptr) {
    const Shape& shape = call.shape(mask);
    if (shape.rank() == 2 || shape.rank() == 3) {
      Value* flags = build.Binary(kGreater, call[mask], 0.0);
      for (int rank = shape.rank(); rank < 4; ++rank)
        flags = call.Add(op::ExpandDims{}, {flags, call.Index(1)});
      attention.Allow(flags, lowered);
    } else if (shape.rank() == 1 && shape[0] == call.shape()[0]) {
      attention.AllowLengths(call[mask], lowered);
    } else {
      return Unsupported("this form of mask");
    }
  }
  if (call[bias] != nullptr) attention.AddBias(call[bias]);
  if (call.Int("unidirectional", 0) != 0) attention.AllowEarlierKeys();
  return build.Cast(call.JoinHeads(attention.Mix(attention.Weights(scores))), call.dtype());
}

// It projects its one input to queries, keys and values itself.
Results SelfAttention(Call& call) {
  enum { kX, kWeights, kBias, kMask, kPast, kScoreBias };
  ASSIGN_OR_RETURN(const int64_t count, HeadCount(call, "num_heads"));
  if (call[kPast] != nullptr || call.Int("do_rotary", 0) != 0 ||
      call.Int("past_present_share_buffer", 0) != 0)
    return Unsupported("a cache, or a rotary embedding");
  const std::optional<Ints> widths = call.List("qkv_hidden_sizes");
  Builder& build = call.Enclose();
  const auto thirds = [&](Value* x) {
    return widths ? call.Give(op::Split{3, true}, {x, call.Indices(*widths), call.Index(-1)})
                  : call.Give(op::Split{3}, {call.Index(-1), x});
  };
  // Splitting the constants, and not the product, leaves nothing to copy at run time.
  ASSIGN_OR_RETURN(Values parts, thirds(call[kWeights]));
  for (Value*& part : parts) part = call.Add(op::MatMul{}, {call[kX], part});
  if (call[kBias] != nullptr) {
    ASSIGN_OR_RETURN(const Values biases, thirds(call[kBias]));
    for (const int i : {0, 1, 2}) parts[i] = build.Binary(kAdd, parts[i], biases[i]);
  }
  for (Value*& part : parts) part = call.SplitHeads(part, count);
  ASSIGN_OR_RETURN(
      Value * y, VendorAttention(call, {parts[0], parts[1], parts[2]}, kMask, kScoreBias, nullptr));
  return call.Give(y);
}

// -> y, all keys, all values
Results MultiHeadAttention(Call& call) {
  enum { kQ, kK, kV, kBias, kMask, kScoreBias, kPastKeys, kPastValues, kOperandCount };
  ASSIGN_OR_RETURN(const int64_t count, HeadCount(call, "num_heads"));
  if (call.size() > kOperandCount || call[kK] == nullptr || call[kV] == nullptr ||
      call.shape(kQ).rank() != 3 || call.shape(kK).rank() != 3 || call.shape(kV).rank() != 3)
    return Unsupported("packed operands, or a shared cache");
  Builder& build = call.Enclose();
  Values parts = {call[kQ], call[kK], call[kV]};
  if (call[kBias] != nullptr) {
    Value* widths = call.Join(
        {call.Sizes(call[kQ], 2, 3), call.Sizes(call[kK], 2, 3), call.Sizes(call[kV], 2, 3)});
    ASSIGN_OR_RETURN(const Values biases,
                     call.Give(op::Split{3, true}, {call[kBias], widths, call.Index(0)}));
    for (const int i : {0, 1, 2}) parts[i] = build.Binary(kAdd, parts[i], biases[i]);
  }
  Heads heads{call.SplitHeads(parts[0], count), call.SplitHeads(parts[1], count),
              call.SplitHeads(parts[2], count)};
  RETURN_IF_ERROR(PrependCache(call, kPastKeys, heads));
  ASSIGN_OR_RETURN(Value * y, VendorAttention(call, heads, kMask, kScoreBias, call[kPastKeys]));
  return call.GiveAll({y, heads.k, heads.v});
}

// A cache as long as `length`, with each batch's new rows at its own positions, which are
// [batch, sequence]. Rows that were never written are zeros.
Value* UpdatedCache(Call& call, Value* past, Expr fresh, Expr positions, Expr length) {
  if (past == nullptr) return fresh.Pad(2, 0, length - fresh.Size(2));
  const Expr cache = call.Of(past).Pad(2, 0, length - call.Of(past).Size(2));
  const Expr lines =
      call.Iota(fresh.Size(0) * fresh.Size(1)).Reshape({fresh.Size(0), fresh.Size(1), 1});
  const Expr rows = (lines * length + positions.ExpandDims(1)).Reshape({-1, 1});
  return cache.Reshape({-1, fresh.Size(3)})
      .Then(op::ScatterNd{}, {rows, fresh.Reshape({-1, fresh.Size(3)})})
      .Reshape({cache.Sizes()});
}

// Causal attention for decoders. Each batch has a length of its own within one padded cache.
// -> y, all keys, all values
Results GroupQueryAttention(Call& call) {
  enum { kQ, kK, kV, kPastKeys, kPastValues, kLastPositions, kTotal, kCosines, kSines, kCount };
  ASSIGN_OR_RETURN(const int64_t of_queries, HeadCount(call, "num_heads"));
  ASSIGN_OR_RETURN(const int64_t of_keys, HeadCount(call, "kv_num_heads"));
  const bool rotates = call.Int("do_rotary", 0) != 0, is_packed = call[kK] == nullptr;
  const bool has_extras =
      std::ranges::any_of(call.operands() | std::views::drop(kCount), std::identity());
  if (has_extras || call.Int("smooth_softmax", 0) > 0 || call.Int("qk_output", 0) != 0)
    return Unsupported("given positions, a bias, sinks or scores");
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
  const Expr positions = (lengths - sequence).AtLeast(0) + call.In(kQ).Positions(1);
  if (rotates) {
    const bool interleaved = call.Int("rotary_interleaved", 0) != 0;
    const Expr cosines = call.In(kCosines).Gather(positions).ExpandDims(1),
               sines = call.In(kSines).Gather(positions).ExpandDims(1);
    for (Value** x : {&heads.q, &heads.k})
      *x = Rotated(call, *x, cosines, sines, interleaved, pairs.value(), depth);
  }
  call.Find("rotary_interleaved");
  const Expr length =
      call[kPastKeys] != nullptr ? total.AtLeast(call.In(kPastKeys).Size(2)) : total;
  heads.k = UpdatedCache(call, call[kPastKeys], call.Of(heads.k), positions, length);
  heads.v = UpdatedCache(call, call[kPastValues], call.Of(heads.v), positions, length);

  AttentionWriter attention(call, heads, nullptr);
  ASSIGN_OR_RETURN(Value * scores, attention.Scores());
  const Expr ages = positions.ExpandDims(1).ExpandDims(3) - call.Iota(length);
  const int64_t window = call.Int("local_window_size", -1);
  attention.Allow(window < 0 ? ages >= 0 : (ages >= 0).And(ages < window), -INFINITY);
  Value* y = call.JoinHeads(attention.Mix(attention.Weights(SoftCapped(call, scores))));
  return call.GiveAll({build.Cast(y, call.dtype()), heads.k, heads.v});
}

}  // namespace

void AddAttentionRows(Rows& rows) {
  rows["com.microsoft.GroupQueryAttention"] = {1, GroupQueryAttention};
  rows["Attention"] = {3, StandardAttention};
  rows["com.microsoft.Attention"] = {2, SelfAttention};
  rows["com.microsoft.MultiHeadAttention"] = {1, MultiHeadAttention};
}

}  // namespace grapnel::onnx
