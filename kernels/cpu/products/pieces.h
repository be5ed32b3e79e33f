#ifndef GRAPNEL_KERNELS_CPU_PRODUCTS_PIECES_H_
#define GRAPNEL_KERNELS_CPU_PRODUCTS_PIECES_H_

#include <algorithm>
#include <vector>

#include "absl/container/fixed_array.h"
#include "absl/types/span.h"
#include "kernels/cpu/products/window_reader.h"
#include "kernels/cpu/threads/parallel.h"

namespace grapnel::cpu {

using Panels = absl::Span<const Panel>;

// One of so many nearly equal slices of the output channels.
inline Panels SliceOf(Panels panels, int64_t slice, int64_t slices, int64_t lanes) {
  const Span share =
      Span{0, panels.back().first_lane + panels.back().stride}.Share(slice, slices, lanes);
  const auto from = [&](int64_t lane) {
    return std::ranges::lower_bound(panels, lane, {}, &Panel::first_lane);
  };
  return {from(share.begin), static_cast<size_t>(from(share.end) - from(share.begin))};
}

// A product's work. Each thread has a share, which is a run of pixels times a slice of the panels.
// A share is cut into blocks of pixels, and if those are few then by panels too, so that a thread
// that finishes early finds pieces to claim.
class ProductPieces {
 public:
  struct Piece {
    Span pixels;
    Panels panels;
    int task;
  };

  // With `keeps_order`, task i takes the blocks of run i in order, and each with all its panels.
  ProductPieces(const WindowLayout& layout, int64_t threads, int64_t slices, bool keeps_order)
      : pixels_(layout.pixels()),
        lanes_(layout.lanes),
        slices_(slices),
        runs_(threads / slices),
        blocks_(CeilDiv(CeilDiv(pixels_, runs_), layout.block_pixels)),
        keeps_order_(keeps_order),
        share_cost_(SaturatingMul(pixels_, layout.depth() * layout.padded_outputs()) / 4 /
                    threads) {}

  // Calls read(pixels, task) whenever a task comes to another block, and then
  // multiply(piece, what that gave).
  void ForEach(Panels panels, auto read, auto multiply) const {
    constexpr int64_t kPiecesInShare = 8;
    const int64_t shares = runs_ * slices_,
                  cuts = keeps_order_ || shares == 1
                             ? 1
                             : std::min(CeilDiv(kPiecesInShare, blocks_),
                                        CeilDiv(std::ssize(panels), slices_)),
                  in_share = blocks_ * cuts;
    struct alignas(64) Held {
      int64_t first_pixel = -1;
      BlockWindows windows;
    };
    absl::FixedArray<Held, 8> held(ThreadCount());
    const auto take = [&](int64_t share, Span pieces, int task, int number) {
      const Span run = Span{0, pixels_}.Share(share / slices_, runs_);
      const Panels slice = SliceOf(panels, share % slices_, slices_, lanes_);
      for (int64_t i = pieces.begin; i < pieces.end;) {
        const int64_t block = i / cuts, end = std::min(pieces.end, (block + 1) * cuts);
        const Span pixels = run.Share(block, blocks_, WindowLayout::kRowsAtOnce);
        const int64_t first = std::ssize(slice) * (i - block * cuts) / cuts,
                      last = std::ssize(slice) * (end - block * cuts) / cuts;
        i = end;
        if (pixels.size() == 0 || first == last) continue;
        if (std::exchange(held[task].first_pixel, pixels.begin) != pixels.begin)
          held[task].windows = read(pixels, number);
        multiply(Piece{pixels, slice.subspan(first, last - first), number}, held[task].windows);
      }
    };
    if (keeps_order_) {
      ParallelFor(shares, share_cost_, [&](int64_t begin, int64_t end, int task) {
        for (int64_t i = begin; i < end; ++i) take(i, {0, in_share}, task, static_cast<int>(i));
      });
      return;
    }
    ParallelFor(shares * in_share, CeilDiv(share_cost_, in_share),
                [&](int64_t begin, int64_t end, int task) {
                  for (int64_t share = begin / in_share; share * in_share < end; ++share) {
                    const int64_t first = share * in_share;
                    take(share, {std::max(begin, first) - first, std::min(end - first, in_share)},
                         task, task);
                  }
                });
  }

 private:
  int64_t pixels_, lanes_, slices_, runs_, blocks_;
  bool keeps_order_;
  int64_t share_cost_;
};

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_PRODUCTS_PIECES_H_
