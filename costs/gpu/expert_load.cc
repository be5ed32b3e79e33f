#include "costs/gpu/expert_load.h"

#include <algorithm>
#include <array>
#include <cmath>

// Each token picks an expert with a chance of its own, and tokens are independent. An expert with
// chance p is then idle with probability (1 - p)^tokens. A small batch so reads far fewer weights
// than a balanced one: 16 tokens that pick 8 of 128 experts would touch all of them in turn, touch
// 82 at random, and about 70 at a trained router's skew.
//
// The chances are log-normal. Their spread is an assumption, which grows with the layer's sparsity:
// a standard deviation of 0.4 for 2 of 8 experts, 0.8 for 8 of 128, and at most 1.

namespace grapnel {
namespace {

// Tukey's approximation to the inverse of the normal distribution.
double NormalQuantile(double share) {
  return 4.91 * (std::pow(share, 0.14) - std::pow(1 - share, 0.14));
}

// Experts in equal classes, from the least popular to the most.
using PickChances = std::array<double, 16>;

// They add up to top_k over all experts, and none exceeds 1.
PickChances ChancesOf(const Routing& routing) {
  const double mean = routing.top_k / routing.experts,
               spread = routing.skew * std::min(-0.2 * std::log2(mean), 1.0);
  PickChances chances;
  const auto classes = static_cast<double>(chances.size());
  for (size_t i = 0; i < chances.size(); ++i)
    chances[i] = std::exp(spread * NormalQuantile((static_cast<double>(i) + 0.5) / classes));
  for (int round = 0; round < 4; ++round) {
    double sum = 0;
    for (const double chance : chances) sum += chance;
    for (double& chance : chances) chance = std::min(chance * mean * classes / sum, 1.0);
  }
  return chances;
}

ExpertLoad BalancedLoad(const Routing& routing) {
  const double rows = routing.tokens * routing.top_k * routing.local_experts / routing.experts;
  const double active = std::clamp(rows, 1.0, routing.local_experts);
  return {std::max(rows, 1.0), active, std::max(active, rows / ExpertLoad::kTileRows)};
}

}  // namespace

ExpertLoad ExpertLoad::Of(const Routing& routing) {
  if (routing.tokens == 0 || routing.local_experts == 0) return {};
  if (routing.skew == 0) return BalancedLoad(routing);
  // Means over one expert.
  double rows = 0, squared_rows = 0, active = 0, further_tiles = 0;
  const PickChances chances = ChancesOf(routing);
  for (const double chance : chances) {
    const double share = 1 / static_cast<double>(chances.size()), mean = routing.tokens * chance;
    rows += share * mean;
    squared_rows += share * (mean * mean + mean * (1 - chance));
    active += share * (1 - std::pow(1 - chance, routing.tokens));
    // The last tile is half full on average.
    further_tiles += share * std::max(mean / kTileRows - 0.5, 0.0);
  }
  // A card's total is about normal. The largest of so many lies this many deviations above the
  // mean.
  const double local = routing.local_experts, cards = routing.experts / local;
  const double deviations = NormalQuantile((cards - 0.375) / (cards + 0.25));
  const auto busiest = [&](double mean, double variance) {
    return local * mean + deviations * std::sqrt(local * std::max(variance, 0.0));
  };
  ExpertLoad load;
  load.rows = std::clamp(busiest(rows, squared_rows - rows * rows), 1.0,
                         routing.tokens * std::min(routing.top_k, local));
  load.active = std::clamp(busiest(active, active * (1 - active)), 1.0, std::min(local, load.rows));
  load.tiles = std::max(load.active + further_tiles * load.rows / rows, load.rows / kTileRows);
  return load;
}

ExpertLoad ExpertLoad::OfCounts(const std::vector<double>& counts) {
  ExpertLoad load;
  for (const double count : counts)
    load.rows += count, load.active += count > 0 ? 1 : 0,
        load.tiles += std::ceil(count / kTileRows);
  return load;
}

}  // namespace grapnel
