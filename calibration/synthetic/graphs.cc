#include "calibration/synthetic/graphs.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/status.h"
#include "calibration/synthetic/families.h"
#include "calibration/synthetic/variants.h"
#include "optimizers/pipeline.h"

namespace grapnel {
namespace {

// What becomes of a graph once it is drawn.
enum class Variant {
  kOptimized,
  kAsDrawn,  // Without fusions, for the kernels that are left when one is refused.
  kBf16,
  kInt8,
  kInt8Weights,
  kInt4Weights,
  kRoundedInputs,  // Quantized weights, and inputs that are rounded as they run.
  kTrained,
  // To choose between kernels, a fit must also have seen each where counts would not pick it.
  kOnLibrary,
  kOnDirect,
  kOnWinograd,
};

struct Turn {
  Drawn (*family)(const DrawingSpace&);
  Variant variant;
};

// Seeds take these in turn, so that a short calibration has some of each. A family has about as
// many turns as its kernels have weight in real models.
constexpr auto kTurns = [] {
  using enum Variant;
  return std::to_array<Turn>({
      {DrawImageNetwork, kOptimized}, {DrawEncoder, kOptimized},
      {DrawLightOps, kAsDrawn},       {DrawImageNetwork, kInt8},
      {DrawDecoder, kOptimized},      {DrawImageNetwork, kBf16},
      {DrawConvolution, kOnLibrary},  {DrawImageStep, kOptimized},
      {DrawImageNetwork, kOptimized}, {DrawEncoder, kBf16},
      {DrawDecoder, kRoundedInputs},  {DrawSoundOrVideo, kOptimized},
      {DrawEncoder, kTrained},        {DrawConvolution, kOnWinograd},
      {DrawImageNetwork, kOptimized}, {DrawEncoder, kInt8},
      {DrawRecurrence, kOptimized},   {DrawDecoder, kInt4Weights},
      {DrawImageNetwork, kTrained},   {DrawProduct, kOptimized},
      {DrawLargeImage, kOptimized},   {DrawImageNetwork, kOptimized},
      {DrawEncoder, kOptimized},      {DrawLightOps, kOptimized},
      {DrawImageNetwork, kInt8},      {DrawDecoder, kInt8Weights},
      {DrawImageNetwork, kBf16},      {DrawConvolution, kOnDirect},
      {DrawImageNetwork, kOnLibrary}, {DrawSoundOrVideo, kBf16},
      {DrawConvolution, kOptimized},  {DrawImageNetwork, kAsDrawn},
      {DrawProduct, kOnLibrary},      {DrawImageNetwork, kOptimized},
      {DrawDecoder, kBf16},           {DrawImageNetwork, kOnDirect},
      {DrawExperts, kOptimized},      {DrawEncoder, kOptimized},
  });
}();

absl::Status Apply(Variant variant, uint32_t round, SyntheticGraph& synthetic) {
  Device& device = synthetic.device;
  switch (variant) {
    case Variant::kOptimized:
    case Variant::kAsDrawn:
      break;
    case Variant::kBf16:
      if (HostCpu(1).has_bf16) device.precision = Precision::kBf16;
      break;
    case Variant::kInt8:
      return QuantizeSynthetic(synthetic, DType::kI8,
                               round % 3 == 0 ? Quantized::kLayerInputs : Quantized::kAllTensors);
    case Variant::kInt8Weights:
      return QuantizeSynthetic(synthetic, DType::kI8, Quantized::kWeights);
    case Variant::kInt4Weights:
      return QuantizeSynthetic(synthetic, DType::kI4, Quantized::kWeights);
    case Variant::kRoundedInputs:
      device.precision = Precision::kInt8;
      return QuantizeSynthetic(synthetic, round % 2 == 0 ? DType::kI4 : DType::kI8,
                               Quantized::kWeights);
    case Variant::kTrained:
      return TrainSynthetic(synthetic);
    case Variant::kOnLibrary:
      device.preferred_kernel = KernelId::kOneDnn;
      break;
    case Variant::kOnDirect:
      device.preferred_kernel = KernelId::kDirect;
      break;
    case Variant::kOnWinograd:
      device.preferred_kernel = KernelId::kWinograd;
      break;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SyntheticGraphs> SyntheticGraphs::Create(double most_macs) {
  const auto count = static_cast<int64_t>(std::clamp(most_macs / 8, 2e7, 6e7));
  ASSIGN_OR_RETURN(Tensor values, Tensor::Allocate(DType::kF32, {count}));
  // At this scale, values neither overflow nor become denormal within a few dozen layers.
  // NOLINTNEXTLINE(bugprone-random-generator-seed): results must repeat.
  std::minstd_rand random;
  std::generate_n(values.mutable_data<float>(), count,
                  [&] { return std::uniform_real_distribution(-0.05F, 0.05F)(random); });
  return SyntheticGraphs(std::move(values), most_macs);
}

uint32_t SyntheticGraphs::TurnCount() { return kTurns.size(); }

absl::StatusOr<SyntheticGraph> SyntheticGraphs::Draw(uint32_t seed, const Device& device) const {
  const auto [family, variant] = kTurns[seed % kTurns.size()];
  // A training step has three products for each layer, and its own state to fill the caches with.
  const bool trains = variant == Variant::kTrained;
  ASSIGN_OR_RETURN(SyntheticGraph synthetic,
                   family({values_, seed, most_macs_ / (trains ? 3 : 1), /*has_ballast=*/!trains}));
  synthetic.device = device;
  RETURN_IF_ERROR(Apply(variant, seed / kTurns.size(), synthetic));
  if (variant != Variant::kAsDrawn)
    RETURN_IF_ERROR(
        RunPipeline(synthetic.graph,
                    {.target = Target::kCpu, .device = synthetic.device, .is_about_to_run = true})
            .status());
  return synthetic;
}

absl::StatusOr<SyntheticGraph> SyntheticGraphs::DrawBlock(uint32_t seed) const {
  return DrawImageBlock({values_, seed, most_macs_});
}

}  // namespace grapnel
