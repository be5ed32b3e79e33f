#include "costs/gpu/launch_pricer.h"

#include <algorithm>
#include <cmath>

#include "costs/gpu/card_fits.h"
#include "costs/gpu/collectives.h"
#include "costs/gpu/gpu_terms.h"
#include "costs/gpu/layer_kernels.h"
#include "costs/products.h"
#include "graph/op_traits.h"

namespace grapnel {
namespace {

// Appends the fields that change an op's price. False for an op that is not worth remembering.
bool DescribeOp(const Op& op, std::vector<double>& key) {
  if (const auto* product = std::get_if<op::MatMul>(&op)) {
    key.insert(key.end(), {Real(product->transpose_a), Real(product->transpose_b),
                           Real(static_cast<int>(product->epilogue.activation))});
  } else if (const ExpertsForm* experts = std::get_if<op::Experts>(&op)) {
    key.push_back(Real(experts->total));
  } else if (const auto* composite = std::get_if<op::Composite>(&op)) {
    using enum CompositeKind;
    const CompositeKind kind = composite->kind;
    if (kind != kAttention && kind != kRotary && kind != kRmsNorm && kind != kLayerNorm)
      return false;
    key.push_back(Real(static_cast<int>(kind)));
    for (const CompositeStep& step : *composite->steps) key.push_back(Real(step.op.index()));
  } else if (const auto* gradient = std::get_if<op::AttentionGrad>(&op)) {
    for (const CompositeStep& step : *gradient->steps) key.push_back(Real(step.op.index()));
  } else {
    return false;
  }
  key.push_back(Real(op.index()));
  return true;
}

// All that a node's price depends on. Empty if it is not worth remembering.
std::vector<double> KeyOfLaunch(const Node& node, const NodeLaunches& launched) {
  std::vector<double> key;
  if (!launched.helpers.empty() || !DescribeOp(node.op(), key)) return {};
  const CardLaunch own = launched.own.value_or(CardLaunch{CardKernel::kCopy, -1});
  const LinearSizes linear = launched.linear.value_or(LinearSizes());
  key.insert(key.end(), {Real(static_cast<int>(own.kernel)), own.bytes, own.weight_bytes,
                         Real(launched.mask.is_causal), Real(launched.mask.window), linear.rows,
                         linear.columns, linear.depth, Real(static_cast<int>(launched.format)),
                         Real(launched.linear && IsWeight(node.input(1)))});
  for (const Value* operand : node.inputs()) {
    key.push_back(-1 - Real(static_cast<int>(operand->dtype())));
    for (const Dim& size : operand->shape().dims()) key.push_back(Real(size.value()));
    // Lists of axes.
    if (IsIndex(operand->dtype()) && operand->shape().rank() == 1) {
      for (const int64_t axis : operand->facts.KnownInts().value_or(Ints()))
        key.push_back(Real(axis));
    }
  }
  return key;
}

// Decoding keeps its trees, without which the usual batches come out an eighth too quick.
bool IsPlainDecoding(const Demand& demand) {
  constexpr size_t kDepthFeature = 3;
  return demand.kind == KernelClass::kDecode && demand.features[kDepthFeature] <= kDeepestPlainHead;
}

}  // namespace

LaunchPricer::LaunchPricer(const Device& device, const CardTypes& types, const RuntimeFit& fit,
                           bool weights_stay_cached)
    : device_(device),
      types_(types),
      fit_(fit),
      card_factor_(fit.FactorOf(device.card->model)),
      weights_stay_cached_(weights_stay_cached),
      is_for_language_(IsForLanguageModels(*device.runtime)) {}

Cost LaunchPricer::Price(const Node& node, const NodeLaunches& launched, RunParts& parts) {
  const auto count = [&](const Priced& priced) {
    for (const auto& [kernel, us] : priced.kernels)
      parts.kernel_us[static_cast<size_t>(kernel)] += us;
    parts.launches += std::ssize(priced.kernels);
    return priced.cost;
  };
  if (ChangesOnlyStrides(node) && !launched.own) return count({});
  std::vector<double> key = KeyOfLaunch(node, launched);
  if (key.empty()) return count(PriceAnew(node, launched));
  const auto [found, is_new] = remembered_.try_emplace(std::move(key));
  if (is_new) found->second = PriceAnew(node, launched);
  return count(found->second);
}

LaunchPricer::Priced LaunchPricer::PriceAnew(const Node& node, const NodeLaunches& launched) const {
  Priced priced;
  Cost& cost = priced.cost;
  cost.work = CountWork(node.op(), node.operands(), node.output_types());
  if (launched.own && launched.own->kernel == CardKernel::kCollective) {
    AddCollective(node, *launched.own, priced);
  } else if (launched.own) {
    AddKernel(DemandOf(node, launched, cost.work), launched.own->kernel,
              fit_.factors[static_cast<size_t>(launched.own->kernel)], priced);
  }
  const Basis basis = cost.basis;
  double bytes = launched.own ? launched.own->bytes : 0;
  for (const CardLaunch& helper : launched.helpers) {
    bytes += helper.bytes;
    AddKernel(
        CopyDemand(*device_.card, ArithmeticFor(helper.kernel), {helper.bytes, ColdBytes(helper)}),
        helper.kernel, fit_.factors[static_cast<size_t>(helper.kernel)], priced);
  }
  cost.basis = basis;
  if (cost.work.bytes != kSaturated) cost.work.bytes = WholeBytes(bytes);
  if (cost.time_us == 0) return priced;
  cost.bound = cost.compute_us > cost.memory_us ? Bound::kCompute : Bound::kMemory;
  if (std::max(cost.compute_us, cost.memory_us) < device_.launch_us) cost.bound = Bound::kLaunch;
  return priced;
}

Demand LaunchPricer::DemandOf(const Node& node, const NodeLaunches& launched,
                              const Work& work) const {
  const CardLaunch& own = *launched.own;
  if (launched.linear && (is_for_language_ || launched.format != NarrowFormat::kWide)) {
    // A weight's gradient finds both its factors cast already. A trainer cannot know its scales
    // beforehand, though those of small blocks cost no pass of their own.
    const bool measures = types_.narrows_each_step && launched.format == NarrowFormat::kFp8;
    const InputCast cast = !IsWeight(node.input(1)) ? InputCast::kNone
                           : measures               ? InputCast::kMeasuredScale
                                                    : InputCast::kKnownScale;
    return LinearDemand(*device_.card, WideArithmetic(), {*launched.linear, launched.format, cast});
  }
  const std::vector<Facts> in = OperandFacts(node);
  const std::vector<Type> out = node.output_types();
  Query query{node.op(), in, out};
  if (out[0].dtype == DType::kF32) query.arithmetic = ArithmeticFor(own.kernel);
  query.setting = {own.bytes, ColdBytes(own), launched.mask.is_causal,
                   RuntimeRules::Of(*device_.runtime).attends_over_pages,
                   Real(launched.mask.window)};
  if (own.kernel == CardKernel::kExperts) {
    query.arithmetic = WideArithmetic();
    query.setting.weights = launched.format;
  }
  return RunsOnEngine(own.kernel) ? EngineConvDemand(query, work, device_)
                                  : GpuDemand(query, work, device_);
}

// The public timings of convolutions are cuDNN's, and a graph runtime has kernels of its own. A
// user's timings are taken to be of the kernels that will run.
bool LaunchPricer::RunsOnEngine(CardKernel kernel) const {
  using enum CardKernel;
  const Profile& profile = *device_.profile;
  return device_.runtime == Runtime::kFused &&
         (HasPublicTimings(profile) || profile.fits.empty()) &&
         (kernel == kConv || kernel == kPointwiseConv || kernel == kGroupedConv);
}

// Only products with weights are quantized, and only products use tf32.
Arithmetic LaunchPricer::ArithmeticFor(CardKernel kernel) const {
  const Arithmetic chosen = ArithmeticOf(device_.precision);
  const bool has_weights = IsLibraryProduct(kernel) && kernel != CardKernel::kAttention &&
                           kernel != CardKernel::kBatchedMatMul;
  using enum CardKernel;
  if (types_.convolves_in_tf32 &&
      (kernel == kConv || kernel == kPointwiseConv || kernel == kGroupedConv))
    return Arithmetic::kTf32;
  if (chosen == Arithmetic::kTf32) return IsLibraryProduct(kernel) ? chosen : Arithmetic::kFp32;
  const bool is_quantized = chosen == Arithmetic::kInt8 || chosen == Arithmetic::kFp8;
  return is_quantized && !has_weights ? Arithmetic::kFp16 : chosen;
}

// A card without 16-bit arithmetic still reads 16-bit weights as they are stored.
Arithmetic LaunchPricer::WideArithmetic() const {
  const Arithmetic wide = ArithmeticFor(CardKernel::kBatchedMatMul);
  return wide == Arithmetic::kFp32 && types_.stores_halves ? Arithmetic::kFp16Pseudo : wide;
}

double LaunchPricer::ColdBytes(const CardLaunch& launch) const {
  return weights_stay_cached_ ? 0 : std::min(launch.weight_bytes, launch.bytes);
}

void LaunchPricer::AddKernel(const Demand& demand, CardKernel kernel, double factor,
                             Priced& priced) const {
  const bool is_smooth = is_for_language_ || IsFittedSmoothly(demand.kind);
  const ChosenFit chosen = is_smooth              ? ChooseSmoothFit(*device_.profile, demand)
                           : RunsOnEngine(kernel) ? ChosenFit{&PlainPhysics()}
                                                  : ChooseRunFit(*device_.profile, demand);
  AlgorithmTime fastest = FastestAlgorithm(*chosen.fit, demand);
  // No public timing of a streaming kernel in fp32 is below 10 us, which is PyTorch's time to
  // launch it. A run counts that apart, so it takes only their rates.
  const bool takes_only_rates =
      !is_smooth && !MultipliesMatrices(demand.kind) && HasPublicTimings(*device_.profile);
  if (takes_only_rates)
    fastest.us[Demand::kSerial] = FastestAlgorithm(PlainPhysics(), demand).us[Demand::kSerial];
  const double scale = chosen.level * card_factor_ * factor *
                       (takes_only_rates || (is_smooth && !IsPlainDecoding(demand))
                            ? 1
                            : Correction(*chosen.fit, FeaturesOf(demand, fastest)));
  const double us = fastest.total_us() * scale;
  priced.kernels.emplace_back(kernel, us);
  Cost& cost = priced.cost;
  cost.compute_us += fastest.us[Demand::kCompute] * scale;
  cost.memory_us += fastest.us[Demand::kMemory] * scale;
  cost.time_us += us + fit_.gap_us;
  cost.winograd |= (demand.winograd_algorithms >> fastest.algorithm & 1) != 0;
  // What backs an engine's kernels is the whole models that were timed on the card.
  const bool is_backed = RunsOnEngine(kernel) ? fit_.cards.contains(device_.card->model)
                                              : chosen.is_exact && chosen.fit->Covers(demand);
  cost.basis = is_backed ? Basis::kCalibrated : Basis::kExtrapolated;
  cost.low_us += (us + fit_.gap_us) * std::min(chosen.fit->low, is_backed ? 1 : 0.5);
  cost.high_us += (us + fit_.gap_us) * std::max(chosen.fit->high, is_backed ? 1 : 2.0);
}

void LaunchPricer::AddCollective(const Node& node, const CardLaunch& launch, Priced& priced) const {
  const TransferTime time = PriceTransfer(
      *device_.card,
      Transfer::Of(*node.As<op::Collective>(), launch.bytes, device_.runtime == Runtime::kServer),
      device_.profile.get());
  priced.kernels.emplace_back(CardKernel::kCollective, time.us);
  Cost& cost = priced.cost;
  cost.time_us = time.us + fit_.gap_us, cost.memory_us = time.us - time.latency_us;
  cost.basis = time.is_measured ? Basis::kCalibrated : Basis::kExtrapolated;
  const double spread = time.is_measured ? 1.3 : 2;
  cost.low_us = cost.time_us / spread, cost.high_us = cost.time_us * spread;
}

}  // namespace grapnel
