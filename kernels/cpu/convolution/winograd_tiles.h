#ifndef GRAPNEL_KERNELS_CPU_CONVOLUTION_WINOGRAD_TILES_H_
#define GRAPNEL_KERNELS_CPU_CONVOLUTION_WINOGRAD_TILES_H_

#include <cstdint>

#include "kernels/cpu/vector/rows.h"

// The vector loops of one Winograd tile shape. Transformed data is one plane per point, `plane`
// floats apart, and output channels go in panels of two vectors.

namespace grapnel::cpu {

inline constexpr int kMaxWinogradPoints = 36;
inline constexpr int kMaxWinogradPanel = 32;

// Where one panel of one tile's outputs goes.
struct OutputTile {
  int64_t offset;  // Of its first pixel and channel, in the output and the side input.
  int64_t row_stride, column_stride;
  int64_t rows, columns;  // Fewer than the tile's at the image's edges.
  int64_t first_channel, channels;
};

// A pixel's energy is the sum over its channels of its square times that channel's gain.
struct TileEnergy {
  float total;
  // The least among the pixels at the centres of the windows in even rows and columns. Each window
  // of the tile holds one of those, so no window has less.
  float least_center;
};

struct WinogradLoops {
  int64_t panel;
  // `taps` is one panel per tap. Gives the sum of their squares.
  float (*transform_filter)(const float* taps, float* u, int64_t plane);
  // `pixels` has one pointer per point, each to `channels` floats.
  void (*transform_input)(const float* const* pixels, int64_t channels, float* v, int64_t plane);
  TileEnergy (*transform_and_measure)(const float* const* pixels, int64_t channels, float* v,
                                      int64_t plane, const float* gains, const OutputTile& tile);
  float (*pixel_energy)(const float* pixel, const float* gains, int64_t channels);
  // m[tiles, panel] = v[tiles, depth] * u[depth, panel], while prefetching as much again after u.
  void (*multiply)(const float* v, int64_t v_stride, int64_t tiles, const float* u, int64_t depth,
                   float* m);
  // Applies `terms`, whose activation is Relu or none.
  void (*transform_output)(const float* m, int64_t plane, const OutputTile& tile,
                           const AffineTerms& terms, float* y);
};

// For an entry of kWinogradTiles, and the widest vectors that this processor has.
const WinogradLoops& WinogradLoopsFor(int tile_index);

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_CONVOLUTION_WINOGRAD_TILES_H_
