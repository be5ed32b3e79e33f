#ifndef GRAPNEL_COSTS_CPU_BLOCKING_COST_H_
#define GRAPNEL_COSTS_CPU_BLOCKING_COST_H_

#include <variant>
#include <vector>

#include "costs/devices/device.h"
#include "plan/kernel_choice.h"

namespace grapnel {

// One of our own convolutions on the CPU, and what its instructions come to.
struct BlockingCost {
  Blocking plan;
  // For the slowest thread, with what the algorithm adds: transforms, copies, padding and halos.
  double compute_us = 0;
  double product_us = 0, activation_us = 0;  // Parts of that.
  double extra_memory_us = 0;                // Beyond reading each operand once.

  bool is_own() const { return plan.index() != 0; }
};

// Weights are rounded as they are packed once. Rounding fed ones on each run would not pay.
inline bool RunsInBf16(const ConvStep& conv, const Device& device) {
  return device.precision == Precision::kBf16 && !conv.filter_is_fed;
}

BlockingCost PriceBlocking(const DirectPlan& plan, const Device& device);
BlockingCost PriceBlocking(const BlockPlan& plan, const Device& device);
BlockingCost PriceBlocking(const WinogradPlan& plan, bool constant_filter, const Device& device);
// No plan for a kernel that has no blocking.
BlockingCost BlockingCostOf(const KernelChoice& kernel, const std::vector<Facts>& in,
                            const Device& device);

// Each family's cheapest candidate, or no plan.
BlockingCost CheapestWinograd(const Op& op, const std::vector<Facts>& in,
                              const std::vector<Type>& out, const Device& device);
BlockingCost CheapestDirect(const ConvSteps& steps, const Device& device);
BlockingCost CheapestBlock(const ConvSteps& steps, const Device& device);

// In vector instructions: one multiply-add with its share of the loads, and staging one pixel.
double StepsPerDot(const WindowLayout& layout);
double StagingSteps(const WindowLayout& layout);

// What oneDNN would take in the place of the direct kernel.
double LibraryMicroseconds(const ConvStep& conv, const Device& device);

// The vector instructions that an activation adds to a kernel that clamps anyway.
double ActivationSteps(UnaryKind kind);

// Whether sizes that were assumed make a convolution valid. Other ops need not be.
bool SizesFit(const Op& op, const std::vector<Facts>& in, const std::vector<Type>& out);

std::vector<Type> TypesOf(const std::vector<Facts>& facts);

// Arithmetic and traffic overlap, though never perfectly.
double Overlapped(double compute_us, double memory_us);

template <typename Plan>
BlockingCost Cheapest(const std::vector<Plan>& plans, auto price) {
  BlockingCost best;
  for (const Plan& plan : plans) {
    const BlockingCost priced = price(plan);
    if (!best.is_own() || Overlapped(priced.compute_us, priced.extra_memory_us) <
                              Overlapped(best.compute_us, best.extra_memory_us))
      best = priced;
  }
  return best;
}

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_CPU_BLOCKING_COST_H_
