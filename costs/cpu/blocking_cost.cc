#include "costs/cpu/blocking_cost.h"

#include <algorithm>

#include "base/overloaded.h"

namespace grapnel {

double ActivationSteps(UnaryKind kind) { return Properties(kind).instructions; }

bool SizesFit(const Op& op, const std::vector<Facts>& in, const std::vector<Type>& out) {
  const auto fits = [](const auto* conv, const Shape& image, const Shape& filter) {
    return ConvOutputShape(conv->window, conv->filter, image, filter).ok();
  };
  if (const auto* conv = std::get_if<op::Conv>(&op))
    return fits(conv, in[0].shape(), in[1].shape());
  if (const auto* conv = std::get_if<op::ConvBackpropInput>(&op))
    return fits(conv, out[0].shape, in[1].shape());
  if (const auto* conv = std::get_if<op::ConvBackpropFilter>(&op))
    return fits(conv, in[0].shape(), out[0].shape);
  return true;
}

std::vector<Type> TypesOf(const std::vector<Facts>& facts) {
  std::vector<Type> types(facts.size());
  std::ranges::transform(facts, types.begin(), &Facts::type);
  return types;
}

double Overlapped(double compute_us, double memory_us) {
  return std::max(compute_us, memory_us) + std::min(compute_us, memory_us) / 4;
}

BlockingCost BlockingCostOf(const KernelChoice& kernel, const std::vector<Facts>& in,
                            const Device& device) {
  if (!kernel.blocking) return {};
  return std::visit(Overloaded{[](std::monostate) { return BlockingCost(); },
                               [&](const WinogradPlan& plan) {
                                 return PriceBlocking(plan, in[1].constant.has_value(), device);
                               },
                               [&](const auto& plan) { return PriceBlocking(plan, device); }},
                    *kernel.blocking);
}

}  // namespace grapnel
