// ONNX Runtime's ops on weights of a few bits, which have a scale for each block of them.
#include <algorithm>

#include "formats/onnx/rows/quantized_operands.h"
#include "graph/addressing/indexing.h"

namespace grapnel::onnx {
namespace {

bool FillsBytes(int64_t bits) { return bits == 2 || bits == 4 || bits == 8; }

absl::StatusOr<Tensor> UnpackedTensor(const Tensor& packed, int64_t bits) {
  if (bits == 8) return packed.Reshaped({packed.elements()});
  const int64_t each = 8 / bits;
  if (packed.stripped()) return Tensor::Stripped(DType::kU4, {packed.elements() * each});
  ASSIGN_OR_RETURN(Tensor numbers, Tensor::Allocate(DType::kU4, {packed.elements() * each}));
  auto* next = numbers.mutable_data<uint8_t>();
  const int mask = (1 << bits) - 1;
  for (const char byte : packed.bytes().view) {
    for (int64_t shift = 0; shift < 8; shift += bits)
      *next++ = static_cast<uint8_t>(static_cast<uint8_t>(byte) >> shift & mask);
  }
  return numbers;
}

// The numbers in an operand's bytes as one vector, with the low bits of each byte first.
Expr Unpacked(Call& call, int operand, int64_t bits) {
  const Expr bytes = call.In(operand);
  if (call.dtype(operand) != DType::kU8)
    return call.Of(call.Fail(Unsupported("this element type")));
  if (const std::optional<Tensor>& packed = call.facts(operand).constant) {
    const absl::StatusOr<Tensor> numbers = UnpackedTensor(*packed, bits);
    return call.Of(numbers.ok() ? call.Constant("unpacked", *numbers)
                                : call.Fail(numbers.status()));
  }
  // In a body or a function they may yet turn out to be constant. Otherwise each run unpacks them.
  call.Fail(call.OnlyToRun());
  const Expr shifts = (call.Iota(8 / bits) * bits).As(DType::kU8);
  return bytes.Reshape({-1, 1})
      .Apply(BinaryKind::kShiftRight, shifts)
      .Apply(BinaryKind::kBitAnd, (1 << bits) - 1)
      .Reshape({-1});
}

// The same with these sizes. Each run along the last axis may have been padded.
Expr UnpackedAs(Call& call, int operand, int64_t bits, Ints sizes) {
  const int64_t length = std::exchange(sizes.back(), -1);
  const Expr all = Unpacked(call, operand, bits).Then(op::Reshape{}, {call.Indices(sizes)});
  return all.Rank() > 0 && all.shape().dims().back() == length ? all : all.Slice(-1, 0, length);
}

Expr DequantizedBlocks(Expr q, Value* scales, Expr zeros, Granularity granularity) {
  // What is unpacked on each run is in bytes, and a constant is in nibbles.
  if (q.dtype() != zeros.dtype()) q = q.As(DType::kU8), zeros = zeros.As(DType::kU8);
  return q.Then(op::Dequantize{granularity}, {scales, zeros});
}

// GPTQ may give each row of the weights a block of its own choice. If all blocks are still full,
// this is the order of rows in which they follow each other.
std::optional<Ints> OrderOfBlocks(const Facts& groups, int64_t depth, int64_t block) {
  if (!groups.constant || groups.constant->stripped() || groups.constant->elements() != depth)
    return std::nullopt;
  const Ints group = groups.constant->ToInts();
  Ints order = Iota(0, depth);
  std::ranges::stable_sort(order, {}, [&](int64_t row) { return group[row]; });
  for (int64_t i = 0; i < depth; ++i) {
    if (group[order[i]] != i / block) return std::nullopt;
  }
  return order;
}

Results BlockMatMul(Call& call) {
  enum { kX, kWeights, kScales, kZeros, kGroups, kBias };
  const int64_t depth = call.Int("K", 0), columns = call.Int("N", 0), bits = call.Int("bits", 4),
                block = call.Int("block_size", 0);
  constexpr int64_t kAccuracyOfBytes = 4;
  const op::MatMul product{.transpose_b = true,
                           .may_round_a = call.Int("accuracy_level", 0) == kAccuracyOfBytes};
  if (!FillsBytes(bits) || std::min({depth, columns, block}) < 1 ||
      std::max({depth, columns, block}) > INT32_MAX || call.Int("weight_prepacked", 0) != 0)
    return Unsupported("this form of its weights");
  call.DisputeValues();
  const int64_t blocks = CeilDiv(depth, block);
  const auto by_block = [&](int operand) {
    return call.In(operand).As(DType::kF32).Reshape({columns, blocks});
  };
  Expr x = call.In(kX).As(DType::kF32),
       weights = UnpackedAs(call, kWeights, bits, {columns, depth});
  const bool has_real_zeros = call[kZeros] != nullptr && IsFloat(call.dtype(kZeros));
  Expr zeros = call[kZeros] == nullptr ? weights.Number(1 << (bits - 1))
               : has_real_zeros        ? by_block(kZeros)
                                       : UnpackedAs(call, kZeros, bits, {columns, blocks});
  RETURN_IF_ERROR(call.status());
  const std::optional<Ints> order =
      call[kGroups] != nullptr ? OrderOfBlocks(call.facts(kGroups), depth, block) : std::nullopt;
  if (order) {
    x = x.Gather(call.Indices(*order), -1);
    weights = weights.Gather(call.Indices(*order), 1);
  }
  if (call[kGroups] != nullptr && !order) {
    const Expr groups = call.In(kGroups).Slice(0, 0, depth);
    if (zeros.Rank() > 0) zeros = zeros.Gather(groups, 1);
    weights = (WidenedWeights(call, weights) - zeros.As(DType::kF32)) *
              by_block(kScales).Gather(groups, 1);
  } else if (has_real_zeros) {
    const Expr codes = WidenedWeights(call, weights.Pad(1, 0, blocks * block - depth));
    weights = ((codes.Reshape({columns, blocks, block}) - zeros.ExpandDims(2)) *
               by_block(kScales).ExpandDims(2))
                  .Reshape({columns, -1})
                  .Slice(1, 0, depth);
  } else {
    weights = DequantizedBlocks(weights, by_block(kScales), zeros, {1, block});
  }
  const Expr y = x.Rank() == 1 ? x.ExpandDims(0).Then(product, {weights}).Squeeze(0)
                               : x.Then(product, {weights});
  return GiveWithBias(call, y.As(call.dtype()), kBias);
}

// The 16 values of bitsandbytes' two types: a float of 4 bits, and quantiles of a normal
// distribution.
Tensor CodeBook(bool is_normal) {
  if (is_normal) {
    return Tensor::FromReals(
        DType::kF32, {16},
        {-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0,
         0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1});
  }
  std::vector<double> values;
  for (const double sign : {1, -1}) {
    for (const double size : {0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0})
      values.push_back(sign * size / 12);
  }
  return Tensor::FromReals(DType::kF32, {16}, values);
}

// (x, codes, the scale of each block). The blocks run on from one column of the weights to the
// next, and here the high half of a byte comes first.
Results CodeBookMatMul(Call& call) {
  const int64_t depth = call.Int("K", 0), columns = call.Int("N", 0),
                block = call.Int("block_size", 0), type = call.Int("quant_type", -1);
  call.Find("training_mode");
  if (std::min({depth, columns, block}) < 1 || std::max({depth, columns, block}) > INT32_MAX ||
      (type != 0 && type != 1))
    return Unsupported("this form of its weights");
  const int64_t count = depth * columns, padded = CeilDiv(count, block) * block;
  const Expr codes = WidenedWeights(call, Unpacked(call, 1, 4)).As(DType::kI32);
  const Expr values = call.Of(call.Constant("values", CodeBook(/*is_normal=*/type == 1)))
                          .Gather(codes.Reshape({-1, 2}).Reverse(1).Reshape({-1}));
  const Expr weights = (values.Pad(0, 0, call.Index(padded) - values.Size(0)).Reshape({-1, block}) *
                        call.In(2).As(DType::kF32).Reshape({-1, 1}))
                           .Reshape({-1})
                           .Slice(0, 0, count)
                           .Reshape({columns, depth});
  const Expr right = call.Int("transB", 1) != 0 ? weights.Transpose({1, 0}) : weights;
  return call.Give(ProductOfAnyRank(call.In(0).As(DType::kF32), right).As(call.dtype()));
}

// The table is of a 4-bit type, or else of bytes that are packed along its last axis.
Results BlockGather(Call& call) {
  enum { kTable, kIndices, kScales, kZeros };
  const int64_t bits = call.Int("bits", 4), block = call.Int("block_size", 128);
  if (!call.shape(kTable).is_static() || !call.shape(kScales).is_static())
    return Unsupported("the shape of its table is unknown");
  const int rank = call.shape(kTable).rank();
  ASSIGN_OR_RETURN(const int along, ResolveAxis(call.Int("gather_axis", 0), rank));
  ASSIGN_OR_RETURN(int axis, ResolveAxis(call.Int("quantize_axis", 1), rank));
  if (!FillsBytes(bits) || block < 1 || call.shape(kScales).rank() != rank)
    return Unsupported("this form of its table");
  call.DisputeValues();
  const bool is_packed = call.dtype(kTable) == DType::kU8;
  Ints sizes = call.shape(kTable).sizes();
  sizes.back() *= 8 / bits;
  const Expr table = is_packed ? UnpackedAs(call, kTable, bits, sizes) : call.In(kTable);
  const Expr zeros = call[kZeros] == nullptr ? table.Number(is_packed ? 1 << (bits - 1) : 0)
                     : is_packed ? UnpackedAs(call, kZeros, bits, call.shape(kScales).sizes())
                                 : call.In(kZeros);
  RETURN_IF_ERROR(call.status());
  Values parts = {table, call.In(kScales).As(DType::kF32), zeros};
  const Expr indices = call.In(kIndices);
  // Only the rows that are asked for are widened, unless the blocks run across rows.
  const bool gathers_first = axis != along;
  for (Value*& part : parts) {
    if (gathers_first && call.Of(part).Rank() > 0) part = call.Of(part).Gather(indices, along);
  }
  if (axis > along) axis += indices.Rank() - 1;
  const Expr y = DequantizedBlocks(call.Of(parts[0]), parts[1], call.Of(parts[2]), {axis, block});
  return call.Give((gathers_first ? y : y.Gather(indices, along)).As(call.dtype(kScales)));
}

}  // namespace

void AddPackedWeightRows(Rows& rows) {
  rows.insert({{"com.microsoft.MatMulNBits", {3, BlockMatMul}},
               {"com.microsoft.MatMulBnb4", {3, CodeBookMatMul}},
               {"com.microsoft.GatherBlockQuantized", {3, BlockGather}}});
}

}  // namespace grapnel::onnx
