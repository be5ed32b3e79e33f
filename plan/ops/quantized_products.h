#ifndef GRAPNEL_PLAN_OPS_QUANTIZED_PRODUCTS_H_
#define GRAPNEL_PLAN_OPS_QUANTIZED_PRODUCTS_H_

#include <optional>
#include <vector>

#include "graph/ops.h"
#include "graph/types/facts.h"
#include "plan/convolution/window_layout.h"

// Products of quantized tensors, as the CPU's kernels take them. Operands are positions among the
// node's, or -1. Each Of() is for a valid op with static types, and is empty if its kernel does not
// take the op.

namespace grapnel {

// Without a scale it is 1, and without a zero point 0.
struct QuantizedOperand {
  int values = -1, scale = -1, zero = -1;
  Granularity granularity;
};

// What follows the sums: activation(sums * scale + bias + side), which may then be quantized.
// Where a file quantizes both terms of a residual sum, the first is rounded as `term` says. Just
// before it is quantized, each column may be multiplied or divided by a constant of its own.
struct QuantizedEpilogue {
  int scale = -1, bias = -1, side_scale = -1;
  QuantizedOperand side, result, term;
  UnaryKind activation = UnaryKind::kIdentity;
  float alpha = 0;
  bool bias_last = false;
  bool side_is_row = false;  // One row serves every row of the result, as a bias does.
  int result_factors = -1;
  bool divides_result = false;
};

struct QuantizedProduct {
  Geometry geometry;  // A matmul is a pointwise convolution of one row of pixels.
  QuantizedOperand x, w;
  bool filter_is_transposed = false;  // A matmul's may be [outputs, depth].
  QuantizedEpilogue epilogue;
  int input_factors = -1;  // For each channel of x, where each has one output.

  int64_t rows() const { return geometry.batch * geometry.output_pixels(); }
  int64_t columns() const { return geometry.out_channels; }
  int64_t depth() const { return geometry.taps() * geometry.in_channels / geometry.groups; }
};

// Whether it multiplies or divides each column of x by a constant, as an epilogue can.
bool ScalesColumns(const op::Binary& binary, const Facts& x, const Facts& factors);

// Bytes by constant bytes, summed exactly in 32 bits.
struct IntegerPlan : QuantizedProduct {
  // An AMX tile has up to kTileSide rows of as many words.
  static constexpr int64_t kTileSide = 16;

  bool x_is_signed = false;

  // Whether it takes the loop that slides along a line, and not the product of its windows.
  bool is_depthwise() const;
  // The pixels of a line that it then takes at once, whose words stay in the first cache.
  int64_t depthwise_stretch() const;
  // Without VNNI, a word of the depth takes two steps where a panel has weights there that are not
  // modest. This estimates the share of such words from the filter's first rows.
  double ShareOfSplitWords(const std::vector<Facts>& in, int64_t lanes) const;
  WindowLayout Windows(const std::vector<Facts>& in, bool has_vnni, int64_t lanes,
                       int threads) const;
  // Threads share out the columns where that reads less twice than sharing out the rows.
  int64_t Slices(int threads) const {
    return columns() > 2 * rows() || rows() < WindowLayout::kRowsAtOnce * threads ? threads : 1;
  }
  // With less, setting up the tiles takes longer than vectors take for the product.
  bool suits_tiles() const {
    return geometry.groups == 1 && rows() >= kTileSide / 2 && geometry.in_channels > kTileSide;
  }
  // Rounds the words of a row up to the fewest equal parts that each fit a tile.
  static int64_t TiledWords(int64_t words) { return RoundUp(words, CeilDiv(words, kTileSide)); }

  static std::optional<IntegerPlan> Of(const Op& op, const std::vector<Facts>& in);
};

// The same for a 3x3 convolution, in tiles of 2x2 outputs. Threads take blocks of tiles times
// slices of the output channels.
struct IntegerWinogradPlan : IntegerPlan {
  static constexpr int64_t kPoints = 16, kMostTilesInBlock = 36;

  int64_t tile_lines() const { return CeilDiv(geometry.axes[1].output, 2); }
  int64_t tiles_in_line() const { return CeilDiv(geometry.axes[2].output, 2); }
  int64_t tiles() const { return geometry.batch * tile_lines() * tiles_in_line(); }
  int64_t words() const { return CeilDiv(geometry.in_channels, 2); }
  // Each slice transforms the inputs again, and each block reads the weights again.
  int64_t Slices(int threads) const { return tiles() < kMostTilesInBlock * threads ? threads : 1; }
  int64_t Blocks(int threads) const {
    return RoundUp(CeilDiv(tiles(), kMostTilesInBlock), threads / Slices(threads));
  }

  static std::optional<IntegerWinogradPlan> Of(const Op& op, const std::vector<Facts>& in);
};

// Floats by constant floats of 16 bits or integers of 8 or 4, which are widened as they are read.
struct NarrowPlan : QuantizedProduct {
  // Up to so many rows, each widens the weights in registers. More share a widened copy.
  static constexpr int64_t kRowsInRegisters = 2;
  static constexpr int64_t kDeepestPart = 512;
  // If the floats may be rounded to bytes, so many of a row share a step.
  static constexpr int64_t kRoundedBlock = 32;

  bool may_round = false;  // The model allows it.
  int bits = 8;
  int64_t block = 0;       // The stretch of the depth that shares a scale.
  bool has_zeros = false;  // Otherwise all blocks have one zero point.

  // Without VNNI, weights of 8 bits multiply no faster in integers than in floats.
  bool GainsFromRounding(bool has_vnni) const {
    return (bits == 4 || (bits == 8 && has_vnni)) && depth() % kRoundedBlock == 0 &&
           block % kRoundedBlock == 0;
  }
  int64_t block_rows() const;
  // For one column, in 32-bit words: each block's scale, its zero point, and its weights.
  int64_t packed_words() const {
    return (bits == 16 ? 0 : CeilDiv(depth(), block) * (1 + has_zeros)) + depth() * bits / 32;
  }

  static std::optional<NarrowPlan> Of(const Op& op, const std::vector<Facts>& in);
};

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_OPS_QUANTIZED_PRODUCTS_H_
