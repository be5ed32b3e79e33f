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

  // Six rows of sums, a row of weights and an input fill the registers.
  static int64_t WidestPanel(int64_t lanes) { return lanes * (lanes == 8 ? 2 : 4); }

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
