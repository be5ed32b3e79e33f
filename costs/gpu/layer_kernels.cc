#include "costs/gpu/layer_kernels.h"

#include <algorithm>
#include <cmath>

#include "costs/gpu/card_rates.h"
#include "costs/products.h"
#include "graph/experts.h"

// A layer streams its weights while the tensor cores multiply, and takes about the longer of the
// two. Around that it pays for launches, and for passes over the activations that nothing overlaps.
//
// An H100 reads an 8192 x 8192 matrix in bf16 in 47 us, and multiplies a row by it in 0.18. So up
// to some 260 rows cost little more than one. In fp8 both times halve, and that number stays.

namespace grapnel {
namespace {

// Each family of kernels has coefficients of its own: 16 bits, bytes, fp8 in blocks, and fp4.
constexpr int kKernelFamilies = 4;

// clang-format off
enum LayerCoefficient {
  kLayerLaunch, kLayerRate = kLayerLaunch + kKernelFamilies,
  kLayerWeights = kLayerRate + kKernelFamilies, kLayerDepth = kLayerWeights + kKernelFamilies,
  kLayerInputs = kLayerDepth + kKernelFamilies, kLayerResults = kLayerInputs + kKernelFamilies,
  kLayerPadding = kLayerResults + kKernelFamilies, kLayerTail = kLayerPadding + kKernelFamilies,
  kLayerSetup = kLayerTail + kKernelFamilies, kLayerWidening = kLayerSetup + kKernelFamilies,
  kLayerActivations, kCastLaunch, kCastTraffic, kScaleLaunch, kScaleTraffic, kRaggedRows,
  kRaggedInputs, kLayerTokens, kLayerChoices, kLayerGroups,
};
// clang-format on

Arithmetic ArithmeticOfFormat(const Card& card, Arithmetic wide, NarrowFormat format) {
  using enum NarrowFormat;
  if (format == kInt8 && card.int8_gflops > 0) return Arithmetic::kInt8;
  if ((format == kFp8 || format == kFp8Blocks) && card.fp8_gflops > 0) return Arithmetic::kFp8;
  return format == kFp4 && card.fp4_gflops > 0 ? Arithmetic::kFp4 : wide;
}

class LayerTerms {
 public:
  LayerTerms(const Card& card, Arithmetic wide, NarrowFormat format, KernelClass kind)
      : rates(CardRates::Of(card, ArithmeticOfFormat(card, wide, format))),
        is_narrow(rates.arithmetic != wide),
        family(!is_narrow                           ? 0
               : format == NarrowFormat::kFp4       ? 3
               : format == NarrowFormat::kFp8Blocks ? 2
                                                    : 1),
        widens(!is_narrow && format != NarrowFormat::kWide),
        weight_bytes_(format == NarrowFormat::kWide ? rates.element_bytes : BytesOfWeight(format)) {
    demand.kind = kind, demand.arithmetic = rates.arithmetic, demand.overlaps_closely = true;
  }

  double Moving(double bytes) const { return bytes / rates.bytes_per_us; }
  double Multiplying(double macs) const { return macs / rates.sustained_macs_per_us; }

  void AddWeights(double weights, double macs) {
    demand.Add(Demand::kMemory, kLayerWeights + family, Moving(weights * weight_bytes_));
    // Widening takes about one instruction a weight, and holds up the products by a sixth. No
    // timing backs either.
    if (widens)
      demand.Add(Demand::kCompute, kLayerWidening,
                 weights * 2 / (rates.card.fp32_gflops * 1e3) + Multiplying(macs) / 6);
  }

  const CardRates rates;
  const bool is_narrow;  // The products themselves are.
  const int family;
  const bool widens;  // Only the weights are narrow.
  Demand demand;

 private:
  double weight_bytes_;
};

}  // namespace

Demand LinearDemand(const Card& card, Arithmetic wide, const LinearLayer& layer) {
  using enum Demand::Resource;
  LayerTerms terms(card, wide, layer.format, KernelClass::kLinear);
  Demand& demand = terms.demand;
  const auto [rows, columns, depth] = layer.sizes;
  const int family = terms.family;
  const double macs = rows * columns * depth, inputs = rows * depth, results = rows * columns;
  terms.AddWeights(columns * depth, macs);
  demand.Add(kMemory, kLayerActivations,
             terms.Moving(inputs * terms.rates.element_bytes + results * 2) * 0.7);
  demand.Add(kSerial, kLayerLaunch + family, 2.5);
  demand.Add(kSerial, kLayerResults + family, terms.Moving(results * 2) / 8);
  demand.Add(kCompute, kLayerRate + family, terms.Multiplying(macs) / 0.92);
  // The kernels that widen weights are made for few rows, and pad to no more than 16.
  demand.Add(kCompute, terms.widens ? kLayerWidening : kLayerPadding + family,
             terms.Multiplying(16 * columns * depth));
  // The last wave of tiles is partly empty. With less than a wave in all, tiles shrink instead.
  const double wave = 128.0 * 128 * card.multiprocessors;
  demand.Add(kCompute, kLayerTail + family,
             terms.Multiplying(depth * results * wave / (results + wave)) / 4);
  // However few the tiles are, each must walk its depth.
  demand.Add(kCompute, kLayerDepth + family, depth / 1500);
  if (terms.is_narrow && layer.cast != InputCast::kNone) {
    demand.Add(kSerial, kCastLaunch, 2);
    demand.Add(kSerial, kCastTraffic, terms.Moving(inputs * (2 + terms.rates.element_bytes)));
  }
  if (terms.is_narrow && layer.cast == InputCast::kMeasuredScale) {
    demand.Add(kSerial, kScaleLaunch, 8);
    demand.Add(kSerial, kScaleTraffic, terms.Moving(inputs * 2));
  }
  // A block's scales are loaded four rows at a time. Other counts take a slower kernel: on an H100,
  // 129 rows by 4096 x 4096 take 24 us, and 128 take 13.
  if (terms.is_narrow && layer.format == NarrowFormat::kFp8Blocks && rows > 16 &&
      std::fmod(rows, 4) != 0) {
    demand.Add(kSerial, kLayerSetup + family, 1);
    demand.Add(kCompute, kRaggedRows, terms.Multiplying(160 * columns * depth));
    demand.Add(kSerial, kRaggedInputs, terms.Moving(3 * inputs));
  }
  demand.Describe(rows, columns, depth);
  demand.EndScope();
  return std::move(demand);
}

Demand ExpertsDemand(const Device& device, Arithmetic wide, const Query& query) {
  using enum Demand::Resource;
  const auto* gradient = std::get_if<op::ExpertsGrad>(&query.op);
  const ExpertsForm* form = gradient;
  if (form == nullptr) form = &std::get<op::Experts>(query.op);
  const ExpertsSizes sizes = ExpertsSizes::Of(*form, Operands(query.in));
  const double tokens = Real(sizes.tokens), picks = Real(sizes.picks), hidden = Real(sizes.hidden),
               width = Real(sizes.width);
  const auto [rows, active, tiles] = query.setting.load.value_or(ExpertLoad::Of(
      {tokens, picks, Real(sizes.total), Real(sizes.held), device.routing_skew.value_or(1)}));
  LayerTerms terms(*device.card, wide, query.setting.weights.value_or(NarrowFormat::kWide),
                   KernelClass::kExperts);
  Demand& demand = terms.demand;
  const int family = terms.family;
  const double weights = 3 * hidden * width,
               first_tiles_us =
                   terms.Multiplying(std::min(rows, active * ExpertLoad::kTileRows) * weights);
  // An expert's first tile of rows is mostly multiplied while its weights arrive. Further ones find
  // them in cache, and their time hides nothing.
  terms.AddWeights(active * weights, rows * weights);
  demand.Add(kCompute, kLayerRate + family, first_tiles_us * 0.75);
  demand.Add(kSerial, kLayerPadding + family, first_tiles_us / 4);
  demand.Add(kSerial, kLayerTail + family,
             terms.Multiplying((tiles - active) * ExpertLoad::kTileRows * weights) * 0.8);
  demand.Add(kSerial, kLayerDepth + family, (hidden + width) / 1000);
  // Sorting, gathering, two grouped products, the activation and the weighted sum. Each of the
  // card's experts is given its place in them, even one that gets no token.
  demand.Add(kSerial, kLayerLaunch + family, 20);
  demand.Add(kSerial, kLayerSetup + family, Real(sizes.held) / 12);
  demand.Add(kSerial, kLayerInputs + family, terms.Moving(rows * hidden * 12));
  demand.Add(kSerial, kLayerResults + family, terms.Moving(rows * width * 6));
  demand.Add(kSerial, kLayerTokens, terms.Moving(tokens * hidden * 2));
  demand.Add(kSerial, kLayerChoices, tokens * picks / 1000);
  demand.Add(kSerial, kLayerGroups, active / 15);
  // Frameworks keep what the forward pass made. The gradient of the rows then has the same products
  // and traffic as that pass, and so has the gradient of the weights.
  if (gradient != nullptr && gradient->of_weights) {
    for (Demand::Term& term : demand.terms) term.us *= 2;
  }
  demand.Describe(tokens, hidden, width);
  demand.EndScope();
  return std::move(demand);
}

}  // namespace grapnel
