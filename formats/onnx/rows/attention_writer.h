#ifndef GRAPNEL_FORMATS_ONNX_ROWS_ATTENTION_WRITER_H_
#define GRAPNEL_FORMATS_ONNX_ROWS_ATTENTION_WRITER_H_

#include <string_view>

#include "formats/onnx/call.h"

// What the attention ops share. They are spelled in the plain ops that the attention pass looks
// for.

namespace grapnel::onnx {

// Each is [batch, heads, sequence, depth].
struct Heads {
  Value *q, *k, *v;
};

// Half is computed in float.
class AttentionWriter {
 public:
  AttentionWriter(Call& call, Heads heads);

  // Needs a known depth unless the node states its scale.
  absl::StatusOr<Value*> Scores();

  // All masks join in one bias, which the layers of a model then share.
  void AddBias(Value* more);
  void Allow(Value* is_allowed, double otherwise);
  Value* bias() const { return bias_; }

  // 0, 1, ... as a row for the keys, and as a column for the queries.
  Expr Keys() { return call_.Of(call_.Positions(heads_.k, 2)); }
  Expr Queries() { return call_.Of(call_.Positions(heads_.q, 2)).ExpandDims(1); }

  Value* Weights(Value* scores);
  Value* Mix(Value* weights) { return call_.Add(op::MatMul{}, {weights, heads_.v}); }

 private:
  Value* Repeated(Value* x, int64_t heads, int64_t given);

  Call& call_;
  DType dtype_;
  Heads heads_;
  Value* bias_ = nullptr;
};

double LowestFinite(DType dtype);
// One number for each batch, in a shape that broadcasts against the scores.
Expr ForEachBatch(Expr numbers);
absl::StatusOr<int64_t> HeadCount(Call& call, std::string_view attribute);
// Puts cached keys and values before the new ones, unless both are null.
absl::Status PrependCache(Call& call, Value* keys, Value* values, Heads& heads);
Value* SoftCapped(Call& call, Value* scores);

}  // namespace grapnel::onnx

#endif  // GRAPNEL_FORMATS_ONNX_ROWS_ATTENTION_WRITER_H_
