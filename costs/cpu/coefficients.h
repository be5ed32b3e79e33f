#ifndef GRAPNEL_COSTS_CPU_COEFFICIENTS_H_
#define GRAPNEL_COSTS_CPU_COEFFICIENTS_H_

#include <string_view>

namespace grapnel {

// Data comes from the second cache, the near or the far part of the last one, or memory.
inline constexpr int kCacheLevels = 4;

// What a fit scales each term of a CPU's price by. Profiles store them by name, except those of
// version 1, which hold the ones before kTileStarts in this order.
// clang-format off
enum CpuCoefficient {
  kLaunch, kFork, kProducts, kSteps, kActivations, kRows, kPadding, kRepack, kRereads, kSide,
  kWaitForReads, kWaitForWrites, kWaitForWeights, kStrided, kGradient, kColdStart, kScalarLoop,
  kReads, kWrites = kReads + kCacheLevels, kWeights = kWrites + kCacheLevels,
  kTileStarts = kWeights + kCacheLevels, kNarrowTiles, kStaging, kPrologue, kTaps, kSplitLines, kRuns,
  kTransposing, kTransforms, kCrossCore,
  kRevisits, kCpuCoefficientCount = kRevisits + kCacheLevels,
};
// clang-format on
constexpr std::string_view EnumNames(CpuCoefficient) {
  return "launch fork products steps activations rows padding repack rereads side "
         "wait_for_reads wait_for_writes wait_for_weights strided gradient cold_start scalar_loop "
         "reads_l2 reads_near reads_far reads_memory writes_l2 writes_near writes_far "
         "writes_memory "
         "weights_l2 weights_near weights_far weights_memory "
         "tile_starts narrow_tiles staging prologue taps split_lines runs transposing transforms "
         "cross_core "
         "revisits_l2 revisits_near revisits_far revisits_memory";
}

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_CPU_COEFFICIENTS_H_
