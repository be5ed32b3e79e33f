// Norms that take their statistics from the tensor itself.
#include <algorithm>
#include <array>

#include "formats/onnx/call.h"
#include "graph/addressing/indexing.h"

namespace grapnel::onnx {
namespace {

using enum BinaryKind;

// Sums and statistics of 16-bit floats would overflow.
Value* Widened(Call& call, Value* x) {
  return x != nullptr && IsHalf(x->dtype()) ? call.build().Cast(x, DType::kF32) : x;
}

// x over its deviation along `axes`, its mean, and one over that deviation. Half is computed in
// float.
Values Normalize(Call& call, Value* x, const Ints& axes, bool centers = true,
                 float standard_epsilon = 1e-5F) {
  Builder& build = call.Enclose();
  call.Find("stash_type");
  const auto mean_of = [&](Value* value) {
    return call.Add(op::Reduce{ReduceKind::kMean, true}, {value, call.Indices(axes)});
  };
  const DType dtype = x != nullptr ? x->dtype() : DType::kUnknown;
  x = Widened(call, x);
  Value* mean = centers ? mean_of(x) : nullptr;
  if (centers) x = build.Binary(kSub, x, mean);
  Value* inverse =
      build.Unary(UnaryKind::kRsqrt, build.Binary(kAdd, mean_of(build.Unary(UnaryKind::kSquare, x)),
                                                  call.Float("epsilon", standard_epsilon)));
  return {build.Cast(build.Binary(kMul, x, inverse), dtype), mean, inverse};
}

Results LayerNorm(Call& call, bool centers) {
  ASSIGN_OR_RETURN(const int rank, call.Rank());
  ASSIGN_OR_RETURN(const int axis, ResolveAxis(call.Int("axis", -1), rank));
  Builder& build = call.Enclose();
  const Values parts = Normalize(call, call[0], Iota(axis, rank), centers);
  Value* y = build.Binary(kMul, build.Cast(parts[0], call.dtype(1)), call[1]);
  if (call[2] != nullptr) y = build.Binary(kAdd, y, call[2]);
  if (!centers || call.node().output_size() == 1) return call.Give(y);
  return call.GiveAll({y, build.Cast(parts[1], DType::kF32), build.Cast(parts[2], DType::kF32)});
}

// ONNX Runtime's fused norms are over the last axis, and have BERT's epsilon. They round to 16 bits
// only at the end.
Value* NormOfSum(Call& call, Value* sum, bool centers, Value* scale, Value* bias) {
  Builder& build = call.build();
  Value* unit = Normalize(call, sum, {-1}, centers, 1e-12F)[0];
  Value* y = build.Binary(kMul, unit, Widened(call, scale));
  return bias != nullptr ? build.Binary(kAdd, y, Widened(call, bias)) : y;
}

// (x, skip, scale, [bias, if it centers], [bias of the sum]) -> y, mean, inverse deviation, sum
Results SkipNorm(Call& call, bool centers) {
  for (const int statistic : {1, 2}) {
    if (statistic < call.node().output_size() && !call.node().output(statistic).empty())
      return Unsupported("ONNX Runtime gives no statistics on the CPU");
  }
  Builder& build = call.Enclose();
  Value* x = Widened(call, call[0]);
  Value* sum = build.Binary(kAdd, x, Widened(call, call[1]));
  if (Value* bias = call[centers ? 4 : 3]) sum = build.Binary(kAdd, sum, Widened(call, bias));
  Value* unread = call.Number(0, 0);
  Value* y = NormOfSum(call, sum, centers, call[2], centers ? call[3] : nullptr);
  return call.GiveAll({build.Cast(y, call.dtype()), unread, unread, build.Cast(sum, call.dtype())});
}

// -> y, the count of each row's tokens, the sum of the embeddings
Results EmbedAndNormalize(Call& call) {
  enum {
    kTokens,
    kSegments,
    kTokenTable,
    kPositionTable,
    kSegmentTable,
    kScale,
    kBias,
    kMask,
    kPositions
  };
  if (std::ranges::any_of(std::array{kTokenTable, kPositionTable, kScale, kBias},
                          [&](int operand) { return call[operand] == nullptr; }) ||
      (call[kSegments] == nullptr) != (call[kSegmentTable] == nullptr))
    return Invalid("it lacks an operand");
  call.Find("mask_index_type");
  Builder& build = call.Enclose();
  const auto look_up = [&](int table, Value* rows) {
    return Widened(call, call.Add(op::Gather{}, {call[table], rows, call.Index(0)}));
  };
  Value* positions =
      call[kPositions] != nullptr ? call[kPositions] : call.Positions(call[kTokens], 1);
  Value* sum =
      build.Binary(kAdd, look_up(kTokenTable, call[kTokens]), look_up(kPositionTable, positions));
  if (call[kSegments] != nullptr)
    sum = build.Binary(kAdd, sum, look_up(kSegmentTable, call[kSegments]));
  Value* mask = call[kMask] != nullptr ? call[kMask] : call.Add(op::FillLike{}, {call[kTokens]});
  Value* counts =
      call.Add(op::Reduce{ReduceKind::kSum},
               {build.Cast(build.Binary(kEqual, mask, 1.0), DType::kI32), call.Indices({1})});
  Value* y = NormOfSum(call, sum, /*centers=*/true, call[kScale], call[kBias]);
  const DType dtype = call.dtype(kTokenTable);
  return call.GiveAll({build.Cast(y, dtype), counts, build.Cast(sum, dtype)});
}

Results ChannelNorm(Call& call, bool in_groups) {
  ASSIGN_OR_RETURN(const int rank, call.Rank());
  if (rank < 2) return Unsupported("this form");
  // Before opset 21 it has one scale and bias for each group.
  const bool scales_groups = in_groups && call.opset() < 21;
  Builder& build = call.Enclose();
  Value* x = call[0];
  if (in_groups)
    x = call.Add(op::Reshape{true}, {x, call.Indices({0, call.Int("num_groups", 1), -1})});
  Value* y = Normalize(call, x, Iota(2, in_groups ? 3 : rank))[0];
  if (scales_groups)
    return call.Give(call.ReshapeLike(
        call.Of(y) * call.In(1).ExpandDims(1) + call.In(2).ExpandDims(1), call[0]));
  if (in_groups) y = call.ReshapeLike(y, call[0]);
  Ints column(rank - 1, 1);
  column[0] = -1;
  return call.Give(build.Binary(kAdd, build.Binary(kMul, y, build.Reshape(call[1], column)),
                                build.Reshape(call[2], column)));
}

Results MeanVarianceNorm(Call& call) {
  const Ints axes = call.List("axes").value_or(Ints{0, 2, 3});
  const Expr x = IsHalf(call.dtype()) ? call.In(0).As(DType::kF32) : call.In(0);
  const Expr centered = x - x.Reduce(ReduceKind::kMean, axes, true);
  const Expr variance = centered.Map(UnaryKind::kSquare).Reduce(ReduceKind::kMean, axes, true);
  return call.Give((centered / (variance.Map(UnaryKind::kSqrt) + 1e-9)).As(call.dtype()));
}

Results LpNorm(Call& call) {
  const bool squares = call.Int("p", 2) == 2;
  Builder& build = call.Enclose();
  Value* norm = call.Add(op::Reduce{ReduceKind::kSum, true},
                         {build.Unary(squares ? UnaryKind::kSquare : UnaryKind::kAbs, call[0]),
                          call.Indices({call.Int("axis", -1)})});
  return call.Give(
      build.Binary(kDivNoNan, call[0], squares ? build.Unary(UnaryKind::kSqrt, norm) : norm));
}

}  // namespace

void AddNormRows(Rows& rows) {
  rows["LayerNormalization"] = {2, [](Call& call) { return LayerNorm(call, /*centers=*/true); }};
  rows["RMSNormalization"] = {2, [](Call& call) { return LayerNorm(call, /*centers=*/false); }};
  rows["GroupNormalization"] = {3, [](Call& call) { return ChannelNorm(call, true); }};
  rows["InstanceNormalization"] = {3, [](Call& call) { return ChannelNorm(call, false); }};
  rows["LpNormalization"] = {1, LpNorm};
  rows["MeanVarianceNormalization"] = {1, MeanVarianceNorm};
  // ONNX Runtime's name for it, which it puts in the standard domain.
  rows["SimplifiedLayerNormalization"] = Row(rows["RMSNormalization"]);
  rows["com.microsoft.SkipLayerNormalization"] = {
      3, [](Call& call) { return SkipNorm(call, /*centers=*/true); }};
  rows["com.microsoft.SkipSimplifiedLayerNormalization"] = {
      3, [](Call& call) { return SkipNorm(call, /*centers=*/false); }};
  rows["com.microsoft.EmbedLayerNormalization"] = {1, EmbedAndNormalize};
}

}  // namespace grapnel::onnx
