#include "optimizers/sum_order.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "graph/op_traits.h"

namespace grapnel::passes {
namespace {

// Null unless they are constant. For weights that are filled with one number, it is that number.
const Tensor* WeightsOf(const Node& product) {
  const Value* weights = product.input(1);
  if (weights->node()->Is<op::Fill>()) weights = weights->node()->input(1);
  return weights->facts.constant ? &*weights->facts.constant : nullptr;
}

}  // namespace

bool IsExactFactor(const std::vector<double>& factors) {
  return std::ranges::all_of(factors, [](double factor) {
    int exponent = 0;
    return std::abs(std::frexp(factor, &exponent)) == 0.5 && exponent <= 1;
  });
}

bool AreRoundNumbers(const Tensor& weights) {
  constexpr double kSteps = 256;
  if (weights.stripped()) return false;
  // Trained weights end this at their first element, so a mapped file is neither read nor copied.
  const std::string_view bytes = weights.bytes().view;
  return VisitStorage(weights.dtype(), [&]<typename Stored>(Stored weight) {
    for (size_t at = 0; at < bytes.size(); at += sizeof(Stored)) {
      std::memcpy(&weight, bytes.data() + at, sizeof(Stored));
      const double steps = kSteps * static_cast<double>(weight);
      if (steps != std::trunc(steps)) return false;
    }
    return true;
  });
}

bool HasTrainedWeights(const Node& product) {
  const Tensor* weights = WeightsOf(product);
  return weights != nullptr && !AreRoundNumbers(*weights);
}

bool MayBeExact(const Value& value) {
  const Node& node = *value.node();
  if (!node.Is<op::Conv, op::ConvBackpropInput, op::MatMul, op::BatchNorm>() || IsFused(node.op()))
    return true;
  const Tensor* weights = node.Is<op::BatchNorm>() ? nullptr : WeightsOf(node);
  return weights != nullptr && AreRoundNumbers(*weights);
}

// The two orders differ by a rounding of `first`. That shows most where y leaves only constants:
//
//   at y = 0 the result is first + second, and (y + k) - k is written to round y;
//   at y = -first the result is second, and (y - 1) + 1e-8 is written never to be 0.
//
// So `first` may exceed neither of those by more than kReach, which leaves them 16 of their 24
// bits. Among hundreds of trained channels, a few have such a result near zero by chance, where a
// channel's own values are as large as its neighbours'. A channel is therefore measured by the
// layer's median, if that is within kReach of it.
//
// Even so, the result's own last bit may change, and a later op may take the shift away and leave
// only that bit, as in ((y + bias) + k) - k with a fed k. So a shift above kLargestShift, whose
// last bit is over 10^-5, is never joined or scaled.
bool ShiftsMayJoin(const std::vector<double>& first, const std::vector<double>& second,
                   const std::vector<double>& spread) {
  constexpr double kReach = 256;
  if (first.empty() || second.empty()) return true;
  std::vector<double> results(std::max({first.size(), second.size(), spread.size()}));
  for (size_t channel = 0; channel < results.size(); ++channel) {
    const double earlier = OfChannel(first, channel), later = OfChannel(second, channel);
    if (earlier != 0 && !(std::max(std::abs(earlier), std::abs(later)) <= kLargestShift))
      return false;
    results[channel] = std::max(std::min(std::abs(later), std::abs(earlier + later)),
                                std::abs(OfChannel(spread, channel)));
  }
  std::vector<double> sorted = results;
  std::ranges::sort(sorted);
  const double median = sorted[(sorted.size() - 1) / 2];
  for (size_t channel = 0; channel < results.size(); ++channel) {
    const double result = std::clamp(median, results[channel], kReach * results[channel]);
    if (OfChannel(second, channel) != 0 && std::abs(OfChannel(first, channel)) > kReach * result)
      return false;
  }
  return true;
}

}  // namespace grapnel::passes
