#ifndef GRAPNEL_COSTS_WINOGRAD_COST_H_
#define GRAPNEL_COSTS_WINOGRAD_COST_H_

#include <optional>

#include "costs/device.h"
#include "plan/winograd.h"

namespace grapnel {

struct WinogradChoice {
  WinogradPlan plan;
  double compute_us = 0;  // Of the products and the transforms.
  double filter_us = 0;   // Of streaming the transformed filter, which the products overlap.
};

// The cheapest candidate, if it clearly beats a direct convolution. Pricing and the CPU backend
// both ask here. A filter that is not constant is transformed on every run.
std::optional<WinogradChoice> ChooseWinograd(const Op& op, const std::vector<Type>& in,
                                             const std::vector<Type>& out, bool constant_filter,
                                             const Device& device);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_WINOGRAD_COST_H_
