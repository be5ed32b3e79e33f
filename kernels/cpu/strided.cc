#include "kernels/cpu/strided.h"

#include <cstring>

#include "base/transposed_copy.h"
#include "kernels/cpu/products/staging.h"

namespace grapnel::cpu {

PairedViews::PairedViews(const StridedView& first, const StridedView& second)
    : axes_(PairAxes(first, second)),
      elements_(Product(first.dims)),
      first_offset_(first.offset),
      second_offset_(second.offset) {}

// The target runs along the innermost axis, and the source along the axis `across`. Copying tile by
// tile uses each cache line of both whole, where a plain walk would fetch one for each element.
template <typename Word>
void PairedViews::Transpose(const Word* from, Word* to, size_t across) const {
  constexpr int64_t kTileElements = 1024, kLongestSide = 32;
  const PairedAxis &inner = axes_[0], &outer = axes_[across];
  const int64_t width = std::min(inner.size, kLongestSide), height = kTileElements / width;
  const int64_t tile_columns = CeilDiv(inner.size, width),
                tiles = tile_columns * CeilDiv(outer.size, height);
  // An image's three colours, or the groups of a channel shuffle.
  const bool interleaves =
      width <= 4 && outer.second == width && (sizeof(Word) == 1 || sizeof(Word) == 4);
  const auto interleave = Staging().interleave;
  const auto copy_tile = [&](int64_t tile) {
    const int64_t column = tile % tile_columns * width, row = tile % tiles / tile_columns * height;
    const Word* source = from + first_offset_ + column * inner.first + row;
    Word* target = to + second_offset_ + row * outer.second + column;
    int64_t rest = tile / tiles;
    for (size_t axis = 1; axis < axes_.size(); ++axis) {
      if (axis == across) continue;
      const int64_t index = rest % axes_[axis].size;
      source += index * axes_[axis].first, target += index * axes_[axis].second;
      rest /= axes_[axis].size;
    }
    const int64_t rows = std::min(height, outer.size - row),
                  columns = std::min(width, inner.size - column);
    const int64_t source_step = inner.first, target_step = outer.second;
    if (interleaves) return interleave(source, source_step, columns, rows, sizeof(Word), target);
    // Rows that are a power of two apart share a cache set, so each is visited once, by way of a
    // small copy.
    Word staged[kTileElements];
    for (int64_t j = 0; j < columns; ++j)
      std::memcpy(staged + j * height, source + j * source_step, rows * sizeof(Word));
    const int64_t done = sizeof(Word) == sizeof(float) ? rows / 4 * 4 : 0;
    for (int64_t i = 0; i < done; i += 4)
      CopyTransposed(staged + i, height, target + i * target_step, target_step, columns, 4);
    for (int64_t i = done; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) target[i * target_step + j] = staged[j * height + i];
    }
  };
  ParallelFor(elements_ / inner.size / outer.size * tiles, width * std::min(height, outer.size),
              [&](int64_t begin, int64_t end, int) {
                for (int64_t tile = begin; tile < end; ++tile) copy_tile(tile);
              });
}

void PairedViews::Copy(const void* from, void* to, int64_t element_bytes) const {
  const auto copy = [&]<typename Word>(Word) {
    const auto* source = static_cast<const Word*>(from);
    auto* target = static_cast<Word*>(to);
    if (const auto across = AxisToTranspose(axes_); across && elements_ > 0)
      return Transpose(source, target, *across);
    if (second_step() != 1 || (first_step() != 0 && first_step() != 1)) {
      return Convert(source, target, [](Word word) { return word; });
    }
    ForEachRun([&](int64_t, int64_t first, int64_t second, int64_t length) {
      if (first_step() == 1) std::memcpy(target + second, source + first, length * sizeof(Word));
      if (first_step() == 0) std::fill_n(target + second, length, source[first]);
    });
  };
  switch (element_bytes) {
    case 1:
      return copy(uint8_t{});
    case 2:
      return copy(uint16_t{});
    case 4:
      return copy(uint32_t{});
    default:
      return copy(uint64_t{});
  }
}

}  // namespace grapnel::cpu
