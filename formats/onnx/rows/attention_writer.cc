#include "formats/onnx/rows/attention_writer.h"

#include <cfloat>
#include <cmath>

namespace grapnel::onnx {

AttentionWriter::AttentionWriter(Call& call, Heads heads)
    : call_(call),
      dtype_(call.Of(heads.q).dtype() == DType::kF64 ? DType::kF64 : DType::kF32),
      heads_{call.Cast(heads.q, dtype_), call.Cast(heads.k, dtype_), call.Cast(heads.v, dtype_)} {}

absl::StatusOr<Value*> AttentionWriter::Scores() {
  RETURN_IF_ERROR(call_.status());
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
  return (call_.Of(heads_.q) * scale).MatMul(keys, /*transposes_other=*/true);
}

void AttentionWriter::AddBias(Value* more) {
  more = call_.Cast(more, dtype_);
  bias_ = bias_ != nullptr ? call_.Of(bias_) + more : more;
}

void AttentionWriter::Allow(Value* is_allowed, double otherwise) {
  AddBias(call_.Of(is_allowed).Choose(call_.Scalar(dtype_, 0), otherwise));
}

// The bias is kept finite, so that a query with no key to see does not give NaN.
Value* AttentionWriter::Weights(Value* scores) {
  if (bias_ != nullptr) scores = call_.Of(scores) + call_.Of(bias_).AtLeast(LowestFinite(dtype_));
  return call_.Add(op::Softmax{}, {scores});
}

// Neighbouring query heads share one head of keys and values.
Value* AttentionWriter::Repeated(Value* x, int64_t heads, int64_t given) {
  if (heads == given) return x;
  Value* copies = call_.Add(op::BroadcastTo{.mutual = true},
                            {call_.Of(x).ExpandDims(2), call_.Indices({heads / given, 1, 1})});
  return call_.Of(copies).Reshape(
      {call_.Sizes(x, 0, 1), call_.Indices({heads}), call_.Sizes(x, 2, 4)});
}

double LowestFinite(DType dtype) {
  return dtype == DType::kF16    ? -0x1.ffcp15
         : dtype == DType::kBf16 ? -0x1.fep127
         : dtype == DType::kF64  ? -DBL_MAX
                                 : -FLT_MAX;
}

Expr ForEachBatch(Expr numbers) { return numbers.As(DType::kI64).Reshape({-1, 1, 1, 1}); }

absl::StatusOr<int64_t> HeadCount(Call& call, std::string_view attribute) {
  const int64_t count = call.Int(attribute, 0);
  if (count < 1 || count > INT32_MAX) return Invalid(attribute, " cannot be ", count);
  return count;
}

absl::Status PrependCache(Call& call, Value* keys, Value* values, Heads& heads) {
  RETURN_IF_ERROR(call.status());
  if ((keys == nullptr) != (values == nullptr))
    return Invalid("it caches only one of its keys and values");
  if (keys == nullptr) return absl::OkStatus();
  heads.k = call.Of(keys).Concat(heads.k, 2);
  heads.v = call.Of(values).Concat(heads.v, 2);
  return absl::OkStatus();
}

Value* SoftCapped(Call& call, Value* scores) {
  const double cap = call.Float("softcap", 0);
  return cap > 0 ? (call.Of(scores) / cap).Map(UnaryKind::kTanh) * cap : scores;
}

}  // namespace grapnel::onnx
