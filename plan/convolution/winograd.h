#ifndef GRAPNEL_PLAN_CONVOLUTION_WINOGRAD_H_
#define GRAPNEL_PLAN_CONVOLUTION_WINOGRAD_H_

#include <array>
#include <optional>
#include <vector>

#include "graph/addressing/geometry.h"
#include "graph/types/facts.h"

// Winograd's algorithm computes a tile of outputs with one multiplication per input of the tile.

namespace grapnel {

// F(outputs, taps) along one axis.
struct WinogradAxis {
  int outputs = 1;
  int taps = 1;
  constexpr int points() const { return outputs + taps - 1; }
};

struct WinogradTile {
  WinogradAxis rows, columns;
  constexpr int points() const { return rows.points() * columns.points(); }
  constexpr int taps() const { return rows.taps * columns.taps; }
};

// Rounding error grows fast with the points on an axis, so no tile has more than 6 x 6 or 1 x 8.
inline constexpr std::array<WinogradTile, 7> kWinogradTiles = {{{{4, 3}, {4, 3}},
                                                                {{2, 3}, {2, 3}},
                                                                {{2, 5}, {2, 5}},
                                                                {{1, 1}, {4, 3}},
                                                                {{4, 3}, {1, 1}},
                                                                {{1, 1}, {2, 7}},
                                                                {{2, 7}, {1, 1}}}};

// One way to run a convolution. Threads share out blocks of tiles times slices of output channels.
// Tiles lie along the last two axes, and with a dilation their pixels are that far apart. Each tap
// along a third axis brings another plane of input channels.
struct WinogradPlan {
  static constexpr int64_t kMaxBlockTiles = 48;

  Geometry geometry;  // For an input gradient, of the forward convolution from dy that equals it.
  int tile_index = 0;
  int64_t tile_rows = 0, tile_columns = 0;  // Per plane of the output.
  int64_t blocks = 1, slices = 1;

  const WinogradTile& tile() const { return kWinogradTiles[tile_index]; }
  int64_t tiles() const {
    return geometry.batch * geometry.axes[0].output * tile_rows * tile_columns;
  }
  int64_t inputs() const { return geometry.axes[0].size * geometry.in_channels; }
  int64_t block_tiles() const { return CeilDiv(tiles(), blocks); }
  int64_t filter_bytes() const { return inputs() * geometry.out_channels * tile().points() * 4; }
};

// For a valid op with static types. Empty unless the op is a dense f32 convolution of stride 1 or
// its input gradient.
std::vector<WinogradPlan> WinogradCandidates(const Op& op, const std::vector<Facts>& in,
                                             const std::vector<Type>& out, int threads);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_CONVOLUTION_WINOGRAD_H_
