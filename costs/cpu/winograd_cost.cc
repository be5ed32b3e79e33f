#include <algorithm>

#include "costs/cpu/blocking_cost.h"
#include "costs/products.h"

namespace grapnel {
namespace {

// Vector instructions per point and channel, loads and stores included.
constexpr double kInputSteps = 14;
constexpr double kOutputSteps = 14;
constexpr double kFilterSteps = 24;
// The product loop needs this many tiles to hide the latency of its multiply-adds.
constexpr int64_t kTilesToFillPipes = 5;
constexpr int64_t kChannelsPerPanel = 16;

}  // namespace

BlockingCost PriceBlocking(const WinogradPlan& plan, bool constant_filter, const Device& device) {
  const double points = plan.tile().points(), inputs = Real(plan.inputs());
  const double outputs = Real(RoundUp(plan.geometry.out_channels, kChannelsPerPanel * plan.slices));
  // The slowest thread sets the time.
  const double blocks =
      Real(RoundUp(plan.blocks * plan.slices, device.threads)) / Real(plan.slices);
  const double tiles = blocks * Real(std::max(plan.block_tiles(), kTilesToFillPipes));
  double steps = tiles * points *
                 (kInputSteps * std::max(inputs, 8.0) * Real(plan.slices) + kOutputSteps * outputs);
  if (!constant_filter) steps += kFilterSteps * points * inputs * outputs;
  // Threads that start on different blocks each draw the whole filter from memory.
  const double streams = Real(device.threads) / Real(plan.slices);
  const double product_us = 2 * tiles * points * inputs * outputs / device.fma_gflops / 1e3;
  return {
      .plan = plan,
      .compute_us = product_us + steps / device.vector_gflops / 1e3,
      .product_us = product_us,
      .extra_memory_us = streams * Real(plan.filter_bytes()) / device.gigabytes_per_second / 1e3};
}

BlockingCost CheapestWinograd(const Op& op, const std::vector<Facts>& in,
                              const std::vector<Type>& out, const Device& device) {
  if (!device.uses_winograd) return {};
  return Cheapest(WinogradCandidates(op, in, out, device.threads), [&](const WinogradPlan& plan) {
    return PriceBlocking(plan, in[1].constant.has_value(), device);
  });
}

}  // namespace grapnel
