#ifndef GRAPNEL_PLAN_CONVOLUTION_PANELS_H_
#define GRAPNEL_PLAN_CONVOLUTION_PANELS_H_

#include <optional>
#include <string>

#include "graph/graph.h"

namespace grapnel {

// A matrix of floats as the direct kernel reads it: in panels of neighbouring columns, each with a
// row for every depth. Rows are padded with zeros to whole vectors.
struct PanelLayout {
  int64_t depth = 0, columns = 0, lanes = 1;
  bool is_transposed = false;  // The plain matrix is [columns, depth].
  Ints starts;                 // The first column of each panel, which is a multiple of the lanes.

  // The sums of a few rows, a row of weights and an input fill the registers.
  static constexpr int64_t WidestPanel(int64_t lanes) { return lanes * (lanes == 8 ? 3 : 4); }
  // The width of the panel that starts so many columns before the end. It leaves no single vector
  // for the last one, whose few sums could not hide the latency of their multiply-adds.
  static int64_t NextPanel(int64_t columns_left, int64_t lanes) {
    const int64_t widest = WidestPanel(lanes);
    if (columns_left <= widest) return columns_left;
    return columns_left <= widest + lanes ? widest - lanes : widest;
  }
  // Whether an equal share of the columns for each thread is still worth its own panels.
  static bool IsWideEnoughToShare(int64_t columns, int64_t lanes, int64_t threads) {
    const int64_t panel_each = WidestPanel(lanes) * threads;
    return columns >= 2 * panel_each || columns == panel_each;
  }
  // Cuts the columns into equal shares of whole vectors, and each share into panels.
  void Cut(int64_t shares);
  int64_t Width(size_t panel) const;

  std::string form() const;
  int64_t bytes() const { return depth * RoundUp(columns, lanes) * int64_t{sizeof(float)}; }

  // The plain matrix need not be aligned.
  void PackPanel(size_t panel, const char* plain, std::byte* packed) const;
  void Pack(const Tensor& plain, std::byte* packed) const;
  absl::StatusOr<Tensor> Packed(const Tensor& plain) const;
};

// The layout of a large constant that only matmuls read, and that they read alike at every size
// and however threads share them. A session keeps it in this form alone.
std::optional<PanelLayout> PanelsToKeep(const Value& weights, int lanes, int threads);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_CONVOLUTION_PANELS_H_
