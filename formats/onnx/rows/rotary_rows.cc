// A rotary embedding takes the numbers of each head in pairs (a, b), and turns each pair by an
// angle that depends on the token's position: (a cos - b sin, a sin + b cos).
#include "formats/onnx/call.h"

namespace grapnel::onnx {
namespace {

using enum BinaryKind;

// The tables have a row for each position, or without `positions`, for each token.
Results RotaryEmbedding(Call& call, int cosines, int sines, int positions) {
  ASSIGN_OR_RETURN(const int rank, call.Rank());
  if (rank != 3 && rank != 4) return Invalid("its operand needs 3 or 4 axes");
  const Dim width = call.shape().dims().back();
  if (!width.known()) return Unsupported("the size of its heads is unknown");
  const int64_t stated_heads = call.Int("num_heads", 0),
                stated_turned = call.Int("rotary_embedding_dim", 0);
  int64_t depth = width.value();
  if (rank == 3 && stated_heads > 0) {
    depth /= stated_heads;
  } else if (rank == 3) {
    // The tables then span a whole head.
    const Dim pairs = call.shape(cosines).rank() > 0 ? call.shape(cosines).dims().back() : Dim();
    if (!pairs.known()) return Unsupported("the size of its heads is unknown");
    depth = 2 * pairs.value();
  }
  const int64_t turned = stated_turned != 0 ? stated_turned : depth;
  if (turned < 2 || turned > depth || turned % 2 != 0)
    return Invalid("it cannot turn ", turned, " numbers of heads of ", depth);

  Builder& build = call.Enclose();
  Value* x = rank == 3 ? call.SplitHeads(call[0], width.value() / depth) : call[0];
  Value* rows = call[positions];
  // ONNX Runtime's form may give only the first position.
  if (rows != nullptr && call.shape(positions).rank() == 1)
    rows =
        call.Add(op::ExpandDims{}, {build.Binary(kAdd, call.Positions(x, 2), rows), call.Index(0)});
  const auto for_each_token = [&](Value* table) {
    if (rows != nullptr) table = call.Add(op::Gather{}, {table, rows, call.Index(0)});
    return call.Add(op::ExpandDims{}, {table, call.Index(1)});
  };
  Value* y = Rotated(call, x, for_each_token(call[cosines]), for_each_token(call[sines]),
                     call.Int("interleaved", 0) != 0, turned / 2, depth);
  return call.Give(rank == 3 ? call.JoinHeads(y) : y);
}

}  // namespace

Value* Rotated(Call& call, Value* x, Value* cosines, Value* sines, bool interleaved, int64_t pairs,
               int64_t depth) {
  using enum BinaryKind;
  Builder& build = call.build();
  const auto columns = [&](Value* of, int64_t begin, int64_t end, int64_t step) {
    return call.Add(
        op::StridedSlice{.ellipsis_mask = 1},
        {of, call.Indices({0, begin}), call.Indices({0, end}), call.Indices({1, step})});
  };
  Value* turned = 2 * pairs == depth ? x : columns(x, 0, 2 * pairs, 1);
  Value* a = interleaved ? columns(turned, 0, 2 * pairs, 2) : columns(turned, 0, pairs, 1);
  Value* b = interleaved ? columns(turned, 1, 2 * pairs, 2) : columns(turned, pairs, 2 * pairs, 1);
  // This is how PyTorch's models spell it, and so what the optimizer looks for.
  const auto join = [&](Value* first, Value* second) {
    if (!interleaved) return call.Add(op::Concat{}, {first, second, call.Index(3)});
    return call.Add(op::Reshape{true},
                    {call.Add(op::Pack{4}, {first, second}), call.Indices({0, 0, 0, 2 * pairs})});
  };
  Value* straight = build.Binary(kMul, turned, join(cosines, cosines));
  Value* swapped = join(build.Unary(UnaryKind::kNeg, b), a);
  Value* y = build.Binary(kAdd, straight, build.Binary(kMul, swapped, join(sines, sines)));
  if (2 * pairs == depth) return y;
  return call.Add(op::Concat{}, {y, columns(x, 2 * pairs, depth, 1), call.Index(3)});
}

void AddRotaryRows(Rows& rows) {
  rows["RotaryEmbedding"] = {3, [](Call& call) {
                               return RotaryEmbedding(call, /*cosines=*/1, /*sines=*/2,
                                                      /*positions=*/3);
                             }};
  rows["com.microsoft.RotaryEmbedding"] = {
      4, [](Call& call) -> Results {
        if (call.Float("scale", 1) != 1 || call.Int("is_packed_batching", 0) != 0)
          return Unsupported("a scale, or packed batches");
        return RotaryEmbedding(call, /*cosines=*/2, /*sines=*/3, /*positions=*/1);
      }};
}

}  // namespace grapnel::onnx
