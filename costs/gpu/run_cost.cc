#include "costs/gpu/run_cost.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "costs/gpu/card_fits.h"
#include "costs/gpu/gpu_terms.h"
#include "costs/gpu/runtime_fit.h"
#include "costs/products.h"
#include "graph/step.h"
#include "plan/runtimes/node_kinds.h"
#include "plan/runtimes/runtime_table.h"
#include "plan/schedule.h"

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

class RunPricer {
 public:
  RunPricer(const Device& device, const RuntimeFit& fit, bool weights_stay_cached, RunParts& parts)
      : device_(device),
        fit_(fit),
        card_factor_(fit.FactorOf(device.card->model)),
        weights_stay_cached_(weights_stay_cached),
        parts_(parts) {}

  Cost Price(const Node& node, const NodeLaunches& launched) {
    const std::vector<Facts> in = OperandFacts(node);
    const std::vector<Type> out = node.output_types();
    Cost cost{.basis = Basis::kCalibrated};
    if (!ChangesOnlyStrides(node) || launched.own)
      cost.work = CountWork(node.op(), Operands(in), out);
    if (launched.own) {
      Query query{node.op(), in, out};
      if (out[0].dtype == DType::kF32) query.arithmetic = ArithmeticFor(launched.own->kernel);
      query.setting = {launched.own->bytes, ColdBytes(*launched.own), launched.is_causal};
      Add(GpuDemand(query, cost.work, device_), launched.own->kernel, cost);
    }
    const Basis basis = cost.basis;
    for (const CardLaunch& helper : launched.helpers) {
      Add(CopyDemand(*device_.card, ArithmeticFor(helper.kernel),
                     {helper.bytes, ColdBytes(helper)}),
          helper.kernel, cost);
    }
    cost.basis = basis;
    if (cost.time_us == 0) return cost;
    cost.bound = cost.compute_us > cost.memory_us ? Bound::kCompute : Bound::kMemory;
    if (std::max(cost.compute_us, cost.memory_us) < device_.launch_us) cost.bound = Bound::kLaunch;
    return cost;
  }

  // The time of each launch that cuDNN does not make by itself.
  double HostMicroseconds(const NodeLaunches& launched) {
    const int64_t count =
        int{launched.own.has_value()} + std::ssize(launched.helpers) -
        std::ranges::count(launched.helpers, CardKernel::kLayout, &CardLaunch::kernel);
    parts_.dispatches += count;
    return fit_.dispatch_us * Real(count);
  }

 private:
  // Only products with weights are quantized, and only products use tf32.
  Arithmetic ArithmeticFor(CardKernel kernel) const {
    const auto chosen = static_cast<Arithmetic>(device_.precision);
    const bool has_weights = IsLibraryProduct(kernel) && kernel != CardKernel::kAttention &&
                             kernel != CardKernel::kBatchedMatMul;
    if (chosen == Arithmetic::kTf32) return IsLibraryProduct(kernel) ? chosen : Arithmetic::kFp32;
    const bool is_quantized = chosen == Arithmetic::kInt8 || chosen == Arithmetic::kFp8;
    return is_quantized && !has_weights ? Arithmetic::kFp16 : chosen;
  }

  double ColdBytes(const CardLaunch& launch) const {
    return weights_stay_cached_ ? 0 : std::min(launch.weight_bytes, launch.bytes);
  }

  void Add(const Demand& demand, CardKernel kernel, Cost& cost) {
    const ChosenFit chosen = ChooseCardFit(*device_.profile, demand);
    const AlgorithmTime fastest = FastestAlgorithm(*chosen.fit, demand);
    const double scale = chosen.level * card_factor_ *
                         Correction(*chosen.fit, FeaturesOf(demand, fastest)) *
                         fit_.factors[static_cast<size_t>(kernel)];
    const double us = fastest.total_us() * scale;
    parts_.kernel_us[static_cast<size_t>(kernel)] += us;
    ++parts_.launches;
    cost.compute_us += fastest.us[Demand::kCompute] * scale;
    cost.memory_us += fastest.us[Demand::kMemory] * scale;
    cost.time_us += us + fit_.gap_us;
    cost.winograd |= (demand.winograd_algorithms >> fastest.algorithm & 1) != 0;
    const bool is_backed = chosen.is_exact && chosen.fit->Covers(demand);
    cost.basis = is_backed ? Basis::kCalibrated : Basis::kExtrapolated;
    cost.low_us += (us + fit_.gap_us) * std::min(chosen.fit->low, is_backed ? 1 : 0.5);
    cost.high_us += (us + fit_.gap_us) * std::max(chosen.fit->high, is_backed ? 1 : 2.0);
  }

  const Device& device_;
  const RuntimeFit& fit_;
  double card_factor_;
  bool weights_stay_cached_;
  RunParts& parts_;
};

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

}  // namespace

absl::StatusOr<GraphCost> PriceRun(const Graph& graph, const Estimator& estimator) {
  const Device& device = estimator.device();
  const CardRates rates = CardRates::Of(*device.card, static_cast<Arithmetic>(device.precision));
  ASSIGN_OR_RETURN(RuntimePlan planned,
                   PlanForRuntime(graph, *device.runtime,
                                  {static_cast<int>(rates.element_bytes), rates.on_tensor_cores,
                                   device.stores_halves}));
  GraphCost total;
  RunParts& parts = total.parts.emplace();
  total.plan = std::move(planned.plan);
  total.weight_bytes = total.plan.weight_bytes;
  total.activation_bytes = total.plan.activation_bytes();
  // Mixed precision trains master weights in f32, and keeps a narrow copy for the backward pass.
  for (const Node* input : graph.NodesOf<op::Input>()) {
    if (PartOf(*input) == Part::kWeight && rates.element_bytes < 4 &&
        input->output()->shape().rank() > 1)
      total.weight_bytes = SaturatingAdd(total.weight_bytes, KnownBytes(*input->output()) / 2);
  }
  total.workspace_bytes = planned.scratch_bytes;

  const RuntimeFit& fit = RuntimeFit::Of(*device.runtime, rates.on_tensor_cores);
  RunPricer pricer(device, fit, total.peak_bytes() < device.card->cache_bytes, parts);
  std::vector<double> host_us;
  for (const Node* node : total.plan.order) {
    if (node->Is<op::Input, op::Output, op::Constant>()) continue;
    const NodeLaunches& launched = planned.launches[node->id()];
    Cost cost = IsPlannable(*node) ? pricer.Price(*node, launched) : estimator.Price(*node);
    if (IsPlannable(*node)) cost.kernel = total.plan.KernelOf(*node);
    total.Append(node, cost);
    total.weight_bytes = SaturatingAdd(total.weight_bytes, cost.memory.packed_bytes);
    total.workspace_bytes = std::max(total.workspace_bytes, cost.memory.scratch_bytes);
    parts.host_us += host_us.emplace_back(pricer.HostMicroseconds(launched));
  }
  parts.card_us = total.time_us;
  AddWaits(host_us, OverlappedRun(parts.card_us, parts.host_us) - parts.card_us, total);
  total.low_us = total.time_us * fit.low;
  total.high_us = total.FirstUnknown() != nullptr ? INFINITY : total.time_us * fit.high;
  return total;
}

}  // namespace grapnel
