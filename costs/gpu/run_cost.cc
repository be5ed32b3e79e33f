#include "costs/gpu/run_cost.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "costs/gpu/card_rates.h"
#include "costs/gpu/launch_pricer.h"
#include "costs/gpu/runtime_fit.h"
#include "costs/products.h"
#include "graph/step.h"
#include "plan/memory/schedule.h"
#include "plan/runtimes/node_kinds.h"
#include "plan/runtimes/runtime_table.h"

namespace grapnel {
namespace {

// The host dispatches ahead of the card, so the slower of the two sets the pace. Where they are
// close, each also waits for the other in some part of the model, which a soft maximum stands for.
double OverlappedRun(double card_us, double host_us) {
  constexpr double kSharpness = 8;
  const double slower = std::max(card_us, host_us), faster = std::min(card_us, host_us);
  return slower > 0 ? slower * std::pow(1 + std::pow(faster / slower, kSharpness), 1 / kSharpness)
                    : 0;
}

// The launches that cuDNN does not make by itself.
int64_t DispatchesOf(const NodeLaunches& launched) {
  return int{launched.own.has_value()} + std::ssize(launched.helpers) -
         std::ranges::count(launched.helpers, CardKernel::kLayout, &CardLaunch::kernel);
}

NarrowFormat FormatOfPrecision(Precision precision) {
  switch (precision) {
    case Precision::kInt8:
      return NarrowFormat::kInt8;
    case Precision::kFp8:
      return NarrowFormat::kFp8;
    case Precision::kFp4:
      return NarrowFormat::kFp4;
    case Precision::kInt4:
      return NarrowFormat::kInt4;
    default:
      return NarrowFormat::kWide;
  }
}

// The card waits where the host takes longer over an op than the card does.
void AddWaits(const std::vector<double>& host_us, double wait_us, GraphCost& total) {
  std::vector<double> lags(host_us.size());
  double all_lags = 0;
  for (size_t i = 0; i < lags.size(); ++i)
    all_lags += lags[i] = std::max(host_us[i] - total.nodes[i].cost.time_us, 0.0);
  for (size_t i = 0; i < lags.size() && all_lags > 0; ++i) {
    Cost& cost = total.nodes[i].cost;
    const double us = wait_us * lags[i] / all_lags;
    if (us > cost.time_us) cost.bound = Bound::kLaunch;
    cost.time_us += us, cost.low_us += us, cost.high_us += us, total.time_us += us;
  }
}

// A device, with what its precision and the model's files imply for the tensors' types.
struct TypedDevice {
  Device device;
  CardTypes types;

  static TypedDevice Of(const Graph& graph, Device device) {
    Storage storage = device.storage.value_or(graph.source.storage);
    const bool is_for_language = IsForLanguageModels(*device.runtime);
    if (is_for_language && device.runtime != Runtime::kServer && !device.routing_skew)
      device.routing_skew = 0;
    const NarrowFormat format = FormatOfPrecision(device.precision);
    // Elsewhere int8 and fp8 also narrow convolutions, and the activations between products.
    const bool narrows_only_layers =
        format != NarrowFormat::kWide && (is_for_language || device.precision > Precision::kFp8);
    // A checkpoint's own kind of fp8 stays.
    const auto narrow = [&](NarrowFormat& stored) {
      if (format != NarrowFormat::kFp8 || stored != NarrowFormat::kFp8Blocks) stored = format;
    };
    if (format != NarrowFormat::kWide) narrow(storage.experts);
    if (narrows_only_layers) narrow(storage.linear);
    const bool widens = device.precision < Precision::kFp16 && storage != Storage();
    if (narrows_only_layers || widens) {
      device.precision = device.card->bf16_gflops > 0 ? Precision::kBf16 : Precision::kFp16;
      device.stores_halves = true;
    }
    const CardRates rates = CardRates::Of(*device.card, ArithmeticOf(device.precision));
    const bool casts_weights =
        format != NarrowFormat::kInt4 && narrows_only_layers && IsTrainingStep(graph);
    const CardTypes types{.product_bytes = static_cast<int>(rates.element_bytes),
                          .on_tensor_cores = rates.on_tensor_cores,
                          .stores_halves = device.stores_halves,
                          .storage = storage,
                          .narrows_each_step = casts_weights,
                          .convolves_in_tf32 = device.runtime != Runtime::kFused &&
                                               device.precision == Precision::kFp32 &&
                                               device.card->tf32_gflops > 0};
    return {std::move(device), types};
  }

  RuntimeFit FitOfRuntime() const {
    using enum CardKernel;
    RuntimeFit fit = RuntimeFit::Of(*device.runtime, types.on_tensor_cores);
    if (!types.convolves_in_tf32) return fit;
    const RuntimeFit& narrow = RuntimeFit::Of(*device.runtime, /*tensor_cores=*/true);
    for (const CardKernel kernel : {kConv, kPointwiseConv, kGroupedConv, kLayout})
      fit.factors[static_cast<size_t>(kernel)] = narrow.factors[static_cast<size_t>(kernel)];
    return fit;
  }
};

// From 0 to 1, how far a model lies beyond those that the fused runtime was fitted to. They had no
// matrix above 1024 x 4096, and it is 1 where half the work is with 4096 x 4096 or more.
double ShareBeyondEncoders(const RuntimePlan& planned) {
  constexpr double kLargestFitted = 1024.0 * 4096;
  double all = 0, beyond = 0;
  for (const Node* node : planned.plan.order) {
    if (const auto& linear = planned.launches[node->id()].linear) {
      const double weights = linear->columns * linear->depth;
      all += linear->rows * weights;
      beyond +=
          linear->rows * weights * std::log2(std::clamp(weights / kLargestFitted, 1.0, 4.0)) / 2;
    } else if (node->Is<op::Conv>() && IsPlannable(*node)) {
      all += Real(CountWork(node->op(), node->operands(), node->output_types()).macs);
    }
  }
  return all > 0 ? std::min(2 * beyond / all, 1.0) : 0;
}

// What engines lose on an encoder says nothing of a decoder, on which they call the same libraries
// as torch.compile. So each number moves towards that runtime's, where that is smaller.
void FadeIntoCompiled(double share, const RuntimeFit& compiled, RuntimeFit& fit) {
  const auto fade = [&](double& own, double other) {
    own = std::lerp(own, std::min(own, other), share);
  };
  for (size_t i = 0; i < kCardKernelCount; ++i) fade(fit.factors[i], compiled.factors[i]);
  for (auto& [model, factor] : fit.cards) fade(factor, compiled.FactorOf(model));
  fade(fit.gap_us, compiled.gap_us);
}

GraphCost SumLaunches(RuntimePlan planned, const TypedDevice& typed, const Estimator& estimator,
                      GraphCost total, bool weights_stay_cached) {
  RunParts& parts = total.parts.emplace();
  RuntimeFit fit = typed.FitOfRuntime();
  if (typed.device.runtime == Runtime::kFused)
    FadeIntoCompiled(ShareBeyondEncoders(planned),
                     RuntimeFit::Of(Runtime::kCompiled, typed.types.on_tensor_cores), fit);
  total.plan = std::move(planned.plan);
  LaunchPricer pricer(typed.device, typed.types, fit, weights_stay_cached);
  std::vector<double> host_us;
  std::vector<std::optional<Cost>> costs(planned.launches.size());
  total.nodes.reserve(total.plan.order.size());
  for (const Node* node : total.plan.order) {
    if (node->Is<op::Input, op::Output, op::Constant>()) continue;
    const NodeLaunches& launched = planned.launches[node->id()];
    std::optional<Cost>& known = costs[node->id()];
    if (!known && IsPlannable(*node))
      known.emplace(pricer.Price(*node, launched, parts)).kernel = total.plan.KernelOf(*node);
    const Cost& cost = known ? *known : known.emplace(estimator.Price(*node));
    total.Append(node, cost);
    total.weight_bytes = SaturatingAdd(total.weight_bytes, cost.memory.packed_bytes);
    total.workspace_bytes = std::max(total.workspace_bytes, cost.memory.scratch_bytes);
    parts.dispatches += DispatchesOf(launched);
    parts.host_us += host_us.emplace_back(fit.dispatch_us * Real(DispatchesOf(launched)));
  }
  parts.card_us = total.time_us;
  AddWaits(host_us, OverlappedRun(parts.card_us, parts.host_us) - parts.card_us, total);
  const auto [low, high] = fit.IntervalOn(typed.device.card->model);
  total.low_us =
      std::min(OverlappedRun(parts.card_us * low, parts.host_us * fit.host_low), total.time_us);
  total.high_us = total.FirstUnknown() != nullptr
                      ? INFINITY
                      : std::max(OverlappedRun(parts.card_us * high, parts.host_us * fit.host_high),
                                 total.time_us);
  return total;
}

// The sum over the plan that a CUDA session makes, which a device without a runtime has.
absl::StatusOr<GraphCost> PriceOwnPlan(const Graph& graph, Device device) {
  device.runtime.reset();
  return Estimator(std::move(device), Estimator::kLeaveUnpriced).Price(graph);
}

}  // namespace

absl::StatusOr<GraphCost> PriceRun(const Graph& graph, const Estimator& estimator,
                                   const MemoryPlan* whole) {
  if (estimator.device().runtime == Runtime::kGrapnel) {
    if (whole != nullptr) return Unsupported("a CUDA session's plan needs the whole graph");
    return PriceOwnPlan(graph, estimator.device());
  }
  const TypedDevice typed = TypedDevice::Of(graph, estimator.device());
  const Runtime runtime = *typed.device.runtime;
  ASSIGN_OR_RETURN(RuntimePlan planned,
                   (whole ? LaunchesForRuntime : PlanForRuntime)(graph, runtime, typed.types));
  if (whole != nullptr) static_cast<MemoryPlan&>(planned.plan) = *whole;
  GraphCost memory{.weight_bytes = planned.plan.weight_bytes,
                   .activation_bytes = planned.plan.activation_bytes(),
                   .workspace_bytes = planned.scratch_bytes};
  // Autocast trains master weights in f32, and keeps a narrow copy for the backward pass.
  for (const Node* input : graph.NodesOf<op::Input>()) {
    if (PartOf(*input) == Part::kWeight && typed.types.product_bytes < 4 &&
        !IsForLanguageModels(runtime) && input->output()->shape().rank() > 1)
      memory.weight_bytes = SaturatingAdd(memory.weight_bytes, KnownBytes(*input->output()) / 2);
  }
  // A few layers may stand for a whole language model, which no cache holds.
  const bool stays_cached =
      !IsForLanguageModels(runtime) && memory.peak_bytes() < typed.device.card->cache_bytes;
  return SumLaunches(std::move(planned), typed, estimator, std::move(memory), stays_cached);
}

absl::StatusOr<GraphCost> PriceLaunches(const Graph& graph, const Estimator& estimator) {
  if (estimator.device().runtime == Runtime::kGrapnel)
    return PriceOwnPlan(graph, estimator.device());
  const TypedDevice typed = TypedDevice::Of(graph, estimator.device());
  ASSIGN_OR_RETURN(RuntimePlan planned,
                   LaunchesForRuntime(graph, *typed.device.runtime, typed.types));
  return SumLaunches(std::move(planned), typed, estimator, {}, /*weights_stay_cached=*/false);
}

}  // namespace grapnel
