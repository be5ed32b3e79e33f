#ifndef GRAPNEL_COSTS_GPU_LAYER_KERNELS_H_
#define GRAPNEL_COSTS_GPU_LAYER_KERNELS_H_

#include "costs/demand.h"
#include "plan/runtimes/storage_plan.h"

// The physics of a language model's linear layers and experts, whose weights come from memory on
// every run and may be narrow. Both are smooth in their sizes, at least among multiples of four
// rows, so that a search may interpolate.

namespace grapnel {

struct LinearLayer {
  LinearSizes sizes;
  NarrowFormat format = NarrowFormat::kWide;
  InputCast cast = InputCast::kKnownScale;
};

// `wide` is the arithmetic of what is not narrow.
Demand LinearDemand(const Card& card, Arithmetic wide, const LinearLayer& layer);
// One card's share of a layer of experts or of its gradient, with the routing, the sorting and the
// weighted sum around them.
Demand ExpertsDemand(const Device& device, Arithmetic wide, const Query& query);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_GPU_LAYER_KERNELS_H_
