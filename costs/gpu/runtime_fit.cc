#include "costs/gpu/runtime_fit.h"

#include <cmath>
#include <map>

#include "absl/status/statusor.h"
#include "base/enum_names.h"
#include "costs/profiles/built_in_profiles.h"
#include "google/protobuf/json/json.h"
#include "proto/profile.pb.h"

namespace grapnel {
namespace {

using RuntimeFits = std::map<std::pair<Runtime, bool>, RuntimeFit>;

// The text is built in, and a test prices with each fit.
absl::StatusOr<RuntimeFits> ParseRuntimeFits(std::string_view text) {
  stored::RuntimeFits given;
  if (absl::Status status = google::protobuf::json::JsonStringToMessage(text, &given); !status.ok())
    return status;
  RuntimeFits fits;
  for (const stored::RuntimeFit& entry : given.fits()) {
    RuntimeFit& fit = fits[{EnumNamed<Runtime>(entry.runtime()).value(), entry.tensor_cores()}];
    for (const auto& [kernel, factor] : entry.factors())
      fit.factors[static_cast<size_t>(EnumNamed<CardKernel>(kernel).value())] = factor;
    for (const auto& [model, factor] : entry.cards()) fit.cards[model] = factor;
    fit.gap_us = entry.gap_us(), fit.dispatch_us = entry.dispatch_us();
    fit.low = entry.low(), fit.high = entry.high();
    fit.host_low = entry.host_low(), fit.host_high = entry.host_high();
  }
  return fits;
}

}  // namespace

// The timed cards' factors lie within about 15% of 1. A card's error and a model's are independent.
std::pair<double, double> RuntimeFit::IntervalOn(const std::string& model) const {
  constexpr double kSpreadOfCards = 0.15;
  if (cards.empty() || cards.contains(model)) return {low, high};
  return {std::exp(-std::hypot(std::log(low), kSpreadOfCards)),
          std::exp(std::hypot(std::log(high), kSpreadOfCards))};
}

const RuntimeFit& RuntimeFit::Of(Runtime runtime, bool tensor_cores) {
  // Their callers fit the overheads of each server and framework, so here the kernels stand alone.
  static const auto* const kernels_alone = [] {
    auto* fit = new RuntimeFit;
    fit->low = 0.85, fit->high = 1.3;
    return fit;
  }();
  if (IsForLanguageModels(runtime)) return *kernels_alone;
  static const auto* const fits =
      new RuntimeFits(ParseRuntimeFits(BuiltInProfiles().at("runtimes")).value());
  return fits->at({runtime, tensor_cores});
}

}  // namespace grapnel
