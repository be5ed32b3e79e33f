#include "kernels/cpu/strided.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/transposed_copy.h"
#include "kernels/cpu/products/staging.h"

namespace grapnel::cpu {

PairedViews::PairedViews(const StridedView& first, const StridedView& second)
    : axes_(PairAxes(first, second)),
      elements_(Product(first.dims)),
      first_offset_(first.offset),
      second_offset_(second.offset) {}

constexpr int64_t kTileElements = 1024, kLongestSide = 32;

// One side of a tile, along which one of the views is contiguous. A short axis, such as a filter's
// nine taps, would use a part of each cache line. So it goes on into the axis that follows it in
// that view.
struct TileSide {
  TileSide(const std::vector<PairedAxis>& axes, size_t axis, size_t other_side,
           int64_t PairedAxis::* contiguous, int64_t PairedAxis::* strided, bool may_go_on)
      : axis(axis), size(axes[axis].size), first_size(size), step(axes[axis].*strided) {
    const size_t next = std::ranges::find(axes, size, contiguous) - axes.begin();
    if (!may_go_on || size >= kLongestSide || next == axes.size() || next == other_side) return;
    next_axis = next, size *= axes[next].size, next_step = axes[next].*strided;
  }

  bool goes_on() const { return size > first_size; }
  // In the other view, of so many places from `first` on.
  std::array<int64_t, kLongestSide> Offsets(int64_t first, int64_t count) const {
    std::array<int64_t, kLongestSide> offsets;
    for (int64_t i = 0, near = first % first_size, far = first / first_size; i < count; ++i) {
      offsets[i] = near * step + far * next_step;
      if (++near == first_size) near = 0, ++far;
    }
    return offsets;
  }

  size_t axis, next_axis = axis;
  int64_t size, first_size, step, next_step = 0;
};

// The target runs along the innermost axis, and the source along the axis `across`. Copying tile by
// tile uses each cache line of both whole, where a plain walk would fetch one for each element.
template <typename Word>
void PairedViews::Transpose(const Word* from, Word* to, size_t across) const {
  // An image's three colours, or the groups of a channel shuffle.
  const bool interleaves = axes_[0].size <= 4 && axes_[across].second == axes_[0].size &&
                           (sizeof(Word) == 1 || sizeof(Word) == 4);
  const TileSide inner(axes_, 0, across, &PairedAxis::second, &PairedAxis::first, !interleaves),
      outer(axes_, across, 0, &PairedAxis::first, &PairedAxis::second,
            !inner.goes_on() && !interleaves);
  const int64_t width = std::min(inner.size, kLongestSide),
                height = outer.goes_on() ? kLongestSide : kTileElements / width;
  const int64_t tile_columns = CeilDiv(inner.size, width),
                tiles = tile_columns * CeilDiv(outer.size, height);
  const auto interleave = Staging().interleave;
  const auto copy_tile = [&](int64_t tile) {
    const int64_t column = tile % tile_columns * width, row = tile % tiles / tile_columns * height;
    const Word* source = from + first_offset_ + row;
    Word* target = to + second_offset_ + column;
    int64_t rest = tile / tiles;
    for (size_t axis = 1; axis < axes_.size(); ++axis) {
      if (axis == across || axis == inner.next_axis || axis == outer.next_axis) continue;
      const int64_t index = rest % axes_[axis].size;
      source += index * axes_[axis].first, target += index * axes_[axis].second;
      rest /= axes_[axis].size;
    }
    const int64_t rows = std::min(height, outer.size - row),
                  columns = std::min(width, inner.size - column);
    if (interleaves)
      return interleave(source, inner.step, columns, rows, sizeof(Word), target + row * outer.step);
    // Rows that are a power of two apart share a cache set, so each is visited once, by way of a
    // small copy.
    Word staged[kTileElements], turned[kTileElements];
    const auto starts = inner.Offsets(column, columns);
    for (int64_t j = 0; j < columns; ++j)
      std::memcpy(staged + j * height, source + starts[j], rows * sizeof(Word));
    Word* first_row = outer.goes_on() ? turned : target + row * outer.step;
    const int64_t row_step = outer.goes_on() ? width : outer.step,
                  done = sizeof(Word) == sizeof(float) ? rows / 4 * 4 : 0;
    for (int64_t i = 0; i < done; i += 4)
      CopyTransposed(staged + i, height, first_row + i * row_step, row_step, columns, 4);
    for (int64_t i = done; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) first_row[i * row_step + j] = staged[j * height + i];
    }
    if (!outer.goes_on()) return;
    const auto places = outer.Offsets(row, rows);
    for (int64_t i = 0; i < rows; ++i)
      std::memcpy(target + places[i], turned + i * width, columns * sizeof(Word));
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
