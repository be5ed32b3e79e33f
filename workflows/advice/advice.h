#ifndef GRAPNEL_WORKFLOWS_ADVICE_ADVICE_H_
#define GRAPNEL_WORKFLOWS_ADVICE_ADVICE_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "workflows/price.h"

// The few changes that would make a model faster by the most. Each is made to a copy of the model
// or of its device, and its saving is the difference between the two prices.

namespace grapnel {

enum class AdviceKind {
  kPrecision,
  kQuantize,
  kRuntime,
  kBatch,
  kF64,
  kReferenceKernel,
  kExtraOutput,
  kWidth,
};
constexpr std::string_view EnumNames(AdviceKind) {
  return "precision quantize runtime batch f64 reference_kernel extra_output width";
}

struct Advice {
  AdviceKind kind = AdviceKind::kPrecision;
  std::string message;             // What is slow, and what to change. It is printable.
  std::vector<std::string> flags;  // The words of a command line that make the change, if any can.
  std::vector<std::string> nodes;  // The steps of the price that it is about, unless it is all.
  // The time after this change alone. With another batch, it is that of as many samples as now.
  double time_us = 0;
  bool is_upper_bound = false;  // What replaces the slow part is not known, and was priced as free.
  std::optional<int64_t> size_before, size_after;  // Of a batch or a width.
};

// `priced` is what PriceModel() gave for the other three. The largest saving comes first. A change
// that the model does not take is left out, so this never fails.
std::vector<Advice> Advise(const Model& model, const Device& device,
                           const ExecutionOptions& options, const PricedModel& priced);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_ADVICE_ADVICE_H_
