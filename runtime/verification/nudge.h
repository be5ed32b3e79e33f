#ifndef GRAPNEL_RUNTIME_VERIFICATION_NUDGE_H_
#define GRAPNEL_RUNTIME_VERIFICATION_NUDGE_H_

#include "graph/editing/interface.h"

namespace grapnel {

// Moves the numbers that a run starts from by more than rounding would. How far a result then
// moves bounds how far rounding alone could have carried it.
//
// Whole numbers stay, since masks, counts and sentinels are exact. Equal numbers move alike, so a
// flat row stays flat.
class Nudge {
 public:
  // Turns n and n + 4 go opposite ways, so one of them crosses any border that lies near.
  static constexpr int kTurns = 8;

  // A real moves by up to `share` of itself. Those of 16 bits move by their last bits, and only if
  // `graph` computes in them.
  Nudge(const Graph& graph, double share, int turn);

  // With its weights moved, and the borders between its quantized numbers.
  absl::StatusOr<Graph> MovedGraph() const;
  // Those of `feeds` that the graph reads.
  TensorMap MovedFeeds(const TensorMap& feeds) const;

 private:
  Tensor Moved(const Tensor& tensor) const;

  const Graph& graph_;
  double share_;
  int turn_;
  bool moves_halves_;
};

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_VERIFICATION_NUDGE_H_
