#include "costs/winograd_cost.h"

#include <algorithm>

namespace grapnel {
namespace {

// Vector instructions per point and channel, loads and stores included.
constexpr double kInputSteps = 14;
constexpr double kOutputSteps = 14;
constexpr double kFilterSteps = 24;
// The product loop needs this many tiles to hide the latency of its multiply-adds.
constexpr int64_t kTilesToFillPipes = 5;
constexpr int64_t kChannelsPerPanel = 16;
// It costs accuracy and memory, so it must win by this much.
constexpr double kRequiredGain = 1.15;

WinogradChoice Price(const WinogradPlan& plan, bool constant_filter, const Device& device) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double points = plan.tile().points(), inputs = real(plan.geometry.in_channels);
  const double outputs = real(RoundUp(plan.geometry.out_channels, kChannelsPerPanel * plan.slices));
  // The slowest thread sets the time.
  const double blocks =
      real(RoundUp(plan.blocks * plan.slices, device.threads)) / real(plan.slices);
  const double tiles = blocks * real(std::max(plan.block_tiles(), kTilesToFillPipes));
  double steps = tiles * points *
                 (kInputSteps * std::max(inputs, 8.0) * real(plan.slices) + kOutputSteps * outputs);
  if (!constant_filter) steps += kFilterSteps * points * inputs * outputs;
  // Threads that start on different blocks each draw the whole filter from memory.
  const double streams = real(device.threads) / real(plan.slices);
  return {
      plan,
      (2 * tiles * points * inputs * outputs / device.fma_gflops + steps / device.vector_gflops) /
          1e3,
      streams * real(plan.filter_bytes()) / device.gigabytes_per_second / 1e3};
}

}  // namespace

std::optional<WinogradChoice> ChooseWinograd(const Op& op, const std::vector<Type>& in,
                                             const std::vector<Type>& out, bool constant_filter,
                                             const Device& device) {
  if (!device.uses_winograd) return std::nullopt;
  // The overlap is never perfect, which breaks ties toward the smaller filter.
  const auto time = [](const WinogradChoice& choice) {
    return std::max(choice.compute_us, choice.filter_us) +
           std::min(choice.compute_us, choice.filter_us) / 4;
  };
  std::optional<WinogradChoice> best;
  for (const WinogradPlan& plan : WinogradCandidates(op, in, out, device.threads)) {
    const WinogradChoice choice = Price(plan, constant_filter, device);
    if (!best || time(choice) < time(*best)) best = choice;
  }
  if (!best) return best;
  const Geometry& geometry = best->plan.geometry;
  const double direct_flops = 2.0 * geometry.batch * geometry.output_pixels() * geometry.taps() *
                              geometry.in_channels * geometry.out_channels;
  return time(*best) * kRequiredGain < direct_flops / device.fma_gflops / 1e3 ? best : std::nullopt;
}

}  // namespace grapnel
