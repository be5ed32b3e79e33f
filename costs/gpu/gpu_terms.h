#ifndef GRAPNEL_COSTS_GPU_GPU_TERMS_H_
#define GRAPNEL_COSTS_GPU_GPU_TERMS_H_

#include <cmath>

#include "base/arithmetic.h"
#include "costs/gpu/card_rates.h"
#include "costs/gpu/collectives.h"
#include "plan/ops/attention.h"

// What the physics of a card's kernels have in common.

namespace grapnel {

// clang-format off
enum GpuCoefficient {
  kKernelLaunch, kDram, kCache, kVector, kPartialWave, kTileStore, kSplitLaunch, kSplitTraffic, kTileLatency,
  kTile,  // One for each of six sizes.
  kDirectionRate = kTile + 6,  // One for each backprop, as are the next two.
  kDirectionLaunch = kDirectionRate + 2, kDirectionTraffic = kDirectionLaunch + 2,
  kIdleTaps = kDirectionTraffic + 2, kUnaligned, kSerialTraffic,
  kFusedLaunch, kFusedProducts, kFusedTransforms, kFusedFilter,
  kStagedLaunch, kStagedProducts, kStagedImages, kStagedFilter, kStagedDepth,
  kFourierLaunch, kFourierProducts, kFourierImages, kFourierFilter,
  kGroupedProducts, kRowLatency, kSecondPass, kScatter,
  kSustained, kThinProducts, kThinTraffic,
  kScores, kBlockLatency, kCacheLaunch, kCacheTraffic,
};
// clang-format on

inline double Ceil(double size, double unit) { return std::ceil(size / unit); }
inline double Padded(double size, double unit) { return Ceil(size, unit) * unit; }

struct GpuTraffic {
  double bytes = 0;
  double uncached_bytes = 0;  // As in CardSetting.
};

// What an op reads and writes, with its f32 tensors as narrow as the card's precision stores them.
double BytesOnCard(const Query& query, const Work& work, const Device& device);
inline int64_t WholeBytes(double bytes) {
  return bytes < static_cast<double>(kSaturated) ? std::llround(bytes) : kSaturated;
}

// What every algorithm pays: a launch, and reading and writing each tensor once.
void AddLaunchAndTraffic(const CardRates& rates, const GpuTraffic& traffic, Demand& demand);

// Of a kernel that belongs to no op, such as a cast that autocast adds.
Demand CopyDemand(const Card& card, Arithmetic arithmetic, const GpuTraffic& traffic);

// A convolution on the kernels of an inference engine such as TensorRT, and not on cuDNN's.
Demand EngineConvDemand(const Query& query, const Work& work, const Device& device);

// Speculative decoding asks a few queries at once.
inline constexpr int64_t kMostDecodedQueries = 8;
// Deeper heads are those of latent attention, which has kernels of its own and was not timed.
inline constexpr double kDeepestPlainHead = 256;

Demand AttentionDemand(const AttentionPlan& attention, const CardSetting& setting,
                       const CardRates& rates, const GpuTraffic& traffic);
Demand AttentionGradientDemand(const AttentionPlan& attention, const CardSetting& setting,
                               const CardRates& rates, const GpuTraffic& traffic);

// For a group of at least two cards.
Demand TransferDemand(const Card& card, const Transfer& transfer);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_GPU_GPU_TERMS_H_
