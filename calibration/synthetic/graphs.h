#ifndef GRAPNEL_CALIBRATION_SYNTHETIC_GRAPHS_H_
#define GRAPNEL_CALIBRATION_SYNTHETIC_GRAPHS_H_

#include <cstdint>

#include "costs/devices/device.h"
#include "graph/editing/interface.h"

namespace grapnel {

struct SyntheticGraph {
  Graph graph;
  TensorMap feeds;
  Device device;  // What chooses its kernels.
};

// Random networks, training steps and single ops, with shapes over the range that real ones have.
// All their weights and feeds are views of one buffer, so a graph costs next to nothing to keep.
class SyntheticGraphs {
 public:
  // No op has many more multiply-accumulates than `most_macs`.
  static absl::StatusOr<SyntheticGraphs> Create(double most_macs);

  // The same seed gives the same graph, optimized for `device`. Some seeds give none, such as a
  // training step without weights.
  absl::StatusOr<SyntheticGraph> Draw(uint32_t seed, const Device& device) const;
  // So many seeds in a row have every family of graphs, in every arithmetic.
  static uint32_t TurnCount();
  // One block of a network, with nothing around it, and not optimized.
  absl::StatusOr<SyntheticGraph> DrawBlock(uint32_t seed) const;

 private:
  SyntheticGraphs(Tensor values, double most_macs)
      : values_(std::move(values)), most_macs_(most_macs) {}

  Tensor values_;
  double most_macs_;
};

}  // namespace grapnel

#endif  // GRAPNEL_CALIBRATION_SYNTHETIC_GRAPHS_H_
