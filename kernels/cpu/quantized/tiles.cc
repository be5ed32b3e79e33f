#include <algorithm>
#include <cstdint>

#include "kernels/cpu/quantized/loops.h"
#include "plan/ops/quantized_products.h"

// Integer products on AMX. One instruction multiplies a tile of x, of 16 rows by 16 words, by a
// tile of weights, of 16 words by 16 columns. Of the eight tile registers, 0 to 3 hold a square of
// sums, 4 and 5 hold x, and 6 and 7 hold weights, so each tile that is loaded is used twice.
//
// The instructions are written out, because GCC's intrinsics do not say which memory they touch.

namespace grapnel::cpu {
#ifdef __x86_64__
namespace {

constexpr int64_t kTileSide = IntegerPlan::kTileSide, kTileRowBytes = 4 * kTileSide;

template <int kTile>
void LoadTile(const void* from, int64_t stride_bytes) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride_bytes), "i"(kTile)
               : "memory");
}

template <int kTile>
void StoreTile(OutRows to, int64_t column) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to.data + column), "r"(4 * to.stride),
               "i"(kTile)
               : "memory");
}

template <int kSums, int kX, int kWeights>
void AddTileProduct() {
  asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kX), "i"(kWeights));
}

void ShapeTiles(int64_t rows, int64_t words) {
  struct alignas(64) {
    uint8_t palette = 1, reserved[15] = {};
    uint16_t row_bytes[16] = {};
    uint8_t rows[16] = {};
  } shapes;
  for (int tile = 0; tile < 8; ++tile) {
    shapes.row_bytes[tile] = tile == 4 || tile == 5 ? 4 * words : kTileRowBytes;
    shapes.rows[tile] = tile < 6 ? rows : words;
  }
  asm volatile("ldtilecfg %0" ::"m"(shapes));
}

// Spreads the reading of the next panel, which follows this one in memory, over this one's steps.
struct Prefetcher {
  const float* next;
  int64_t lines_a_step;

  void Step() {
    for (int64_t i = 0; i < lines_a_step; ++i, next += kTileSide) __builtin_prefetch(next, 0, 2);
  }
};

// The tiles start at rows `upper` and `lower`, and at `column` and the 16 after it.
template <bool kHasLower, bool kHasRight>
void SumTiles(const PanelProduct& p, int64_t upper, int64_t lower, int64_t column,
              int64_t tile_words, Prefetcher& prefetcher) {
  const int64_t width = RoundUp(p.width, kTileSide), right = column + kTileSide;
  // A stride of zero gives every row the same start.
  LoadTile<0>(p.first_sums + column, 0);
  if (kHasRight) LoadTile<1>(p.first_sums + right, 0);
  if (kHasLower) LoadTile<2>(p.first_sums + column, 0);
  if (kHasLower && kHasRight) LoadTile<3>(p.first_sums + right, 0);
  for (int64_t word = 0; word < p.depth; word += tile_words) {
    LoadTile<4>(p.x.Row(upper) + word, 4 * p.x.stride);
    LoadTile<6>(p.weights + word * width + column, 4 * width);
    AddTileProduct<0, 4, 6>();
    if (kHasRight)
      LoadTile<7>(p.weights + word * width + right, 4 * width), AddTileProduct<1, 4, 7>();
    if (kHasLower) LoadTile<5>(p.x.Row(lower) + word, 4 * p.x.stride), AddTileProduct<2, 5, 6>();
    if (kHasLower && kHasRight) AddTileProduct<3, 5, 7>();
    prefetcher.Step();
  }
  StoreTile<0>(p.y.From(upper), column);
  if (kHasRight) StoreTile<1>(p.y.From(upper), right);
  if (kHasLower) StoreTile<2>(p.y.From(lower), column);
  if (kHasLower && kHasRight) StoreTile<3>(p.y.From(lower), right);
}

}  // namespace

void MultiplyInTiles(const PanelProduct& p) {
  constexpr int64_t kSquareSide = 2 * kTileSide;
  const int64_t height = std::min(p.rows, kTileSide), parts = CeilDiv(p.depth, kTileSide),
                tile_words = p.depth / parts, width = RoundUp(p.width, kTileSide);
  const int64_t steps = CeilDiv(p.rows, kSquareSide) * CeilDiv(width, kSquareSide) * parts;
  Prefetcher prefetcher{p.next_weights, CeilDiv(p.depth * width / kTileSide, steps)};
  ShapeTiles(height, tile_words);
  for (int64_t column = 0; column < width; column += kSquareSide) {
    const bool has_right = column + kTileSide < width;
    for (int64_t row = 0; row < p.rows; row += kSquareSide) {
      const auto sum = row + height < p.rows
                           ? (has_right ? SumTiles<true, true> : SumTiles<true, false>)
                           : (has_right ? SumTiles<false, true> : SumTiles<false, false>);
      // All tiles have one height, so the last moves up and repeats rows of the one before.
      sum(p, std::min(row, p.rows - height), std::min(row + height, p.rows - height), column,
          tile_words, prefetcher);
    }
  }
  asm volatile("tilerelease");
}

#else
void MultiplyInTiles(const PanelProduct&) {}  // ClaimTiles() is false, so nothing calls it.
#endif
}  // namespace grapnel::cpu
