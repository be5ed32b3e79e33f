#ifndef GRAPNEL_COSTS_GPU_EXPERT_LOAD_H_
#define GRAPNEL_COSTS_GPU_EXPERT_LOAD_H_

#include <vector>

// How many tokens a router sends to the experts of one card, on average over batches.

namespace grapnel {

struct Routing {
  double tokens = 0, top_k = 1;
  double experts = 1, local_experts = 1;  // Of the layer, and on one card.
  double skew = 0;                        // As in Device.
};

struct ExpertLoad {
  static constexpr double kTileRows = 128;

  double rows = 0;    // A token counts once for each expert that it goes to.
  double active = 0;  // The experts that get any, and whose weights must be read.
  double tiles = 0;   // Each active expert's rows, in whole tiles.

  // Of the busiest card, for which all the others wait.
  static ExpertLoad Of(const Routing& routing);
  // From the tokens that each of one card's experts got.
  static ExpertLoad OfCounts(const std::vector<double>& counts);
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_GPU_EXPERT_LOAD_H_
