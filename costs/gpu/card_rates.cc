#include "costs/gpu/card_rates.h"

#include <algorithm>
#include <array>
#include <ranges>

// A data sheet's rates are at the boost clock, which a card holds only within its power limit. An
// L4 lists 30 TFLOP/s in fp32, and at 72 W multiplies large matrices at 8.5. The energy of a flop
// depends on the generation and hardly on the card, so the limit over that energy carries from a
// card that was measured to one that was not.

namespace grapnel {
namespace {

struct Generation {
  double compute_capability;  // The first that it holds for.
  double fp32_picojoules, half_picojoules;
};

// Each energy is about a card's power limit over its rate on large matmuls in the timing tables.
// Those marked * had no card at its limit there, and are estimates from their neighbours.
constexpr std::array<Generation, 8> kGenerations = {{
    {0, 22, 22},      // P4
    {7, 18, 2.6},     // T4, V100
    {8, 15, 1.3},     // A100 PCIe, *
    {8.6, 13, 2.5},   // *, A40
    {8.9, 8.3, 1.5},  // L4, L40S
    {9, 10, 0.88},    // *, H100
    {10, 10, 0.7},    // *, *
    {12, 8.3, 1.5},   // *, *
}};

double PicojoulesOfFlop(const CardRates& rates) {
  const Generation& generation =
      *std::ranges::find_if(std::views::reverse(kGenerations), [&](const Generation& row) {
        return row.compute_capability <= rates.card.compute_capability;
      });
  if (rates.on_tensor_cores) return generation.half_picojoules * rates.element_bytes / 2;
  // Without tensor cores, int8 does four products in one instruction.
  return generation.fp32_picojoules / (rates.arithmetic == Arithmetic::kInt8 ? 4 : 1);
}

bool UsesTensorCores(const Card& card, Arithmetic arithmetic, double gflops) {
  if (arithmetic == Arithmetic::kTf32 || arithmetic == Arithmetic::kBf16 ||
      arithmetic == Arithmetic::kFp8 || arithmetic == Arithmetic::kFp4)
    return true;
  // A GeForce card's fp16 is only twice its fp32, and Pascal's int8 is four times it.
  return arithmetic == Arithmetic::kFp16 ? gflops > 0 : gflops > 4.5 * card.fp32_gflops;
}

}  // namespace

CardRates CardRates::Of(const Card& card, Arithmetic arithmetic) {
  using enum Arithmetic;
  const double listed =
      arithmetic == kFp16Pseudo ? 0 : RateOf(card, static_cast<Precision>(arithmetic));
  CardRates rates{card, arithmetic, UsesTensorCores(card, arithmetic, listed)};
  rates.element_bytes = arithmetic == kFp32 || arithmetic == kTf32  ? 4
                        : arithmetic == kInt8 || arithmetic == kFp8 ? 1
                        : arithmetic == kFp4                        ? 0.5
                                                                    : 2;
  const double peak = std::max(listed, card.fp32_gflops);
  // A GeForce card halves the rate of products that sum in fp32, but feeds its tensor cores as fast
  // as for int8. So even small tiles reach its listed rate.
  const double unit = rates.on_tensor_cores && rates.is_described()
                          ? std::max(peak, card.int8_gflops / rates.element_bytes)
                          : peak;
  const double sustained =
      card.watts > 0 ? std::min(peak, card.watts / PicojoulesOfFlop(rates) * 1e3) : peak;
  rates.unit_macs_per_us = unit * 1e3 / 2;
  rates.peak_macs_per_us = peak * 1e3 / 2;
  rates.sustained_macs_per_us = sustained * 1e3 / 2;
  // Large elementwise ops reach 0.75 to 0.82 of the listed bandwidth on the P4, T4, L4 and A40, and
  // about 0.88 on the V100 and A100.
  rates.bytes_per_us = card.gigabytes_per_second * 1e3 * (card.inline_ecc ? 0.75 : 0.85);
  return rates;
}

// The chips for data centres have half as many units for doubles as for floats, and Ampere's and
// Hopper's make that up on tensor cores. The others have one in 32, or from Ampere on one in 64.
CardRates CardRates::OfDoubles(const Card& card) {
  const double capability = card.compute_capability;
  const double slowness = capability == 8 || capability == 9                       ? 1
                          : capability == 6 || capability == 7 || capability == 10 ? 2
                          : capability < 8                                         ? 32
                                                                                   : 64;
  CardRates rates = Of(card, Arithmetic::kFp32);
  rates.element_bytes = 8;
  rates.unit_macs_per_us /= slowness, rates.peak_macs_per_us /= slowness;
  rates.sustained_macs_per_us = std::min(rates.sustained_macs_per_us, rates.peak_macs_per_us);
  return rates;
}

bool CardRates::has_transforms() const {
  // cuDNN has neither from Hopper on. From Ampere on, its products on tensor cores beat them.
  return arithmetic != Arithmetic::kInt8 && card.compute_capability < (on_tensor_cores ? 8 : 9);
}

}  // namespace grapnel
