#include "costs/planner.h"

#include <algorithm>

#include "costs/cpu/blocking_cost.h"
#include "costs/cpu/kernel_records.h"
#include "costs/cpu/loop_cost.h"
#include "costs/products.h"
#include "costs/profiles/profile.h"
#include "graph/composite.h"
#include "graph/op_traits.h"
#include "plan/conversion.h"
#include "plan/ops/attention.h"
#include "plan/ops/quantized_products.h"
#include "plan/ops/recurrence.h"
#include "plan/tables/kernel_tables.h"

namespace grapnel {
namespace {

// Winograd costs accuracy and memory, so it must win by this much.
constexpr double kRequiredWinogradGain = 1.15;

// A convolution's kernels, each with its cheapest blocking. One without a plan is oneDNN.
using Candidates = absl::InlinedVector<BlockingCost, 3>;

KernelId IdOf(const BlockingCost& blocking) {
  if (const auto* block = std::get_if<BlockPlan>(&blocking.plan))
    return block->expand || block->project ? KernelId::kDepthFirst : KernelId::kDepthwise;
  if (std::holds_alternative<DirectPlan>(blocking.plan)) return KernelId::kDirect;
  return blocking.is_own() ? KernelId::kWinograd : KernelId::kOneDnn;
}

// From instruction counts alone.
double UncalibratedMicroseconds(const BlockingCost& blocking, const Query& query,
                                const Candidates& rivals, const Device& device) {
  if (IdOf(blocking) == KernelId::kWinograd)
    return Overlapped(blocking.compute_us, blocking.extra_memory_us);
  if (blocking.is_own()) return blocking.compute_us;
  for (const BlockingCost& rival : rivals) {
    if (const auto* direct = std::get_if<DirectPlan>(&rival.plan))
      return LibraryMicroseconds(direct->conv, device);
  }
  return 2 * Real(CountWork(query.op, Operands(query.in), query.out).macs) / device.fma_gflops /
         1e3;
}

// Empty unless the kernel was measured on work like this, since an extrapolated time could win by
// its error alone.
std::optional<double> CalibratedMicroseconds(KernelId kernel, const BlockingCost& blocking,
                                             const Query& query, const Work& work,
                                             const Device& device) {
  const Cpu* cpu = device.profile ? std::get_if<Cpu>(&device.profile->hardware) : nullptr;
  if (cpu == nullptr || !device.profile_fits) return std::nullopt;
  const Demand demand = CpuDemand({query, work, {kernel}, blocking, device}, *cpu);
  const auto fit = device.profile->fits.find({demand.kind, demand.arithmetic});
  if (fit == device.profile->fits.end() || !fit->second.Covers(demand)) return std::nullopt;
  const AlgorithmTime fastest = FastestAlgorithm(fit->second, demand);
  return fastest.total_us() * Correction(fit->second, FeaturesOf(demand, fastest));
}

// Empty unless the profile covers every candidate, since fitted times and counts do not compare.
std::vector<double> CalibratedMicroseconds(const Candidates& candidates, const Query& query,
                                           const Device& device) {
  if (!device.profile) return {};
  const Work work = CountWork(query.op, Operands(query.in), query.out);
  std::vector<double> times;
  for (const BlockingCost& blocking : candidates) {
    const std::optional<double> us =
        CalibratedMicroseconds(IdOf(blocking), blocking, query, work, device);
    if (!us) return {};
    times.push_back(*us);
  }
  return times;
}

BlockingCost Fastest(const Candidates& candidates, const Query& query, const Device& device) {
  const auto preferred = std::ranges::find(candidates, device.preferred_kernel, IdOf);
  if (preferred != candidates.end()) return *preferred;
  if (candidates.size() == 1) return candidates[0];
  std::vector<double> times = CalibratedMicroseconds(candidates, query, device);
  for (size_t i = times.size(); i < candidates.size(); ++i)
    times.push_back(UncalibratedMicroseconds(candidates[i], query, candidates, device));
  if (IdOf(candidates.back()) == KernelId::kWinograd) times.back() *= kRequiredWinogradGain;
  return candidates[std::ranges::min_element(times) - times.begin()];
}

// No plan leaves the op to the general kernel.
BlockingCost ChooseConvolution(const Query& query, const Device& device) {
  if (device.lanes == 0) return {};
  // oneDNN generates code for each number of rows, and may pack the weights differently for each.
  // Ours does neither, so it takes every constant matrix that it can, and all sizes share one copy.
  // Packing a fed one pays only if enough rows read it.
  if (Holds<op::MatMul>(query.op) && device.preferred_kernel != KernelId::kOneDnn) {
    const BlockingCost direct = CheapestDirect(ConvStepsOf(query.op, query.in), device);
    return query.in[1].constant || !direct.is_own()
               ? direct
               : Fastest({BlockingCost(), direct}, query, device);
  }
  if (!Holds<op::Conv, op::ConvBackpropInput, op::Composite>(query.op)) return {};
  const ConvSteps steps = ConvStepsOf(query.op, query.in);
  if (BlockingCost block = CheapestBlock(steps, device); block.is_own()) return block;
  const BlockingCost direct = CheapestDirect(steps, device);
  if (Holds<op::Composite>(query.op) || GivesMoments(query.op)) return direct;
  const BlockingCost winograd = CheapestWinograd(query.op, query.in, query.out, device);
  Candidates candidates(1);
  if (direct.is_own()) candidates.push_back(direct);
  if (winograd.is_own()) candidates.push_back(winograd);
  return Fastest(candidates, query, device);
}

// By instruction counts, or by a profile that has measured each kernel on work like this.
KernelId ChooseFilterGradient(const Query& query, const Device& device) {
  const Work work = CountWork(query.op, Operands(query.in), query.out);
  std::vector<KernelId> kernels;
  std::vector<double> times;
  for (const KernelId kernel : {KernelId::kDirectGradient, KernelId::kWinogradGradient}) {
    const std::optional<LoopCost> loop = LoopCost::Of(query, kernel, device);
    if (!loop || device.lanes == 0 ||
        (kernel == KernelId::kWinogradGradient && !device.uses_winograd))
      continue;
    kernels.push_back(kernel), times.push_back(loop->compute_us());
  }
  // oneDNN is no rival where ours apply. For some shapes, such as a patch embedding's, it falls
  // back to loops that are a hundred times slower, and nothing tells which beforehand.
  if (kernels.empty() || device.preferred_kernel == KernelId::kOneDnn) return KernelId::kOneDnn;
  const KernelId preferred =
      device.preferred_kernel == KernelId::kDirect     ? KernelId::kDirectGradient
      : device.preferred_kernel == KernelId::kWinograd ? KernelId::kWinogradGradient
                                                       : device.preferred_kernel;
  if (std::ranges::count(kernels, preferred) > 0) return preferred;
  std::vector<double> measured;
  for (const KernelId kernel : kernels) {
    if (const std::optional<double> us = CalibratedMicroseconds(kernel, {}, query, work, device))
      measured.push_back(*us);
  }
  if (measured.size() == times.size()) times = measured;
  return kernels[std::ranges::min_element(times) - times.begin()];
}

KernelChoice ChooseOnCpu(const Query& query, const Device& device);

// Each step on the kernel that it would have as a node.
KernelChoice ChooseSteps(const op::Composite& composite, const Query& query, const Device& device) {
  const absl::StatusOr<std::vector<Facts>> values = InferComposite(composite, Operands(query.in));
  if (!values.ok()) return {KernelId::kStepByStep};  // Sizes that were assumed may not fit.
  KernelChoice choice{KernelId::kStepByStep};
  for (const CompositeStep& step : *composite.steps) {
    const Type& result = (*values)[query.in.size() + choice.steps.size()].type;
    choice.steps.push_back(ChooseOnCpu({step.op, OperandsOf(step, *values), {result}}, device));
    if (choice.steps.back().id == KernelId::kReference) return {KernelId::kReference};
  }
  return choice;
}

KernelChoice ChooseOnCpu(const Query& query, const Device& device) {
  const KernelId general = GeneralCpuKernel(query.op, query.in, query.out);
  if (general == KernelId::kNarrowWeights && device.precision == Precision::kInt8 &&
      NarrowPlan::Of(query.op, query.in)->GainsFromRounding(device.multiplies_bytes))
    return {KernelId::kRoundedInputs};
  if (general == KernelId::kReference || general == KernelId::kStridedCopy ||
      general == KernelId::kPatchCopy || general == KernelId::kRowGather ||
      general == KernelId::kTypedLoop || general == KernelId::kInteger ||
      general == KernelId::kNarrowWeights || general == KernelId::kByteLoop ||
      general == KernelId::kExperts)
    return {general};
  if (const auto conversion = ConversionOf(query.op, query.in, query.out, /*widens=*/true)) {
    // Converted types keep their own precision, and quantized sums must stay exact.
    Device exact = device;
    if (query.out[0].dtype != DType::kF32) exact.precision = Precision::kFp32;
    if (query.out[0].dtype == DType::kQI8) exact.lanes = 0;
    KernelChoice choice = ChooseOnCpu({conversion->op, conversion->in, conversion->out}, exact);
    choice.converts = true;
    return choice;
  }
  if (Holds<op::ConvBackpropFilter>(query.op)) return {ChooseFilterGradient(query, device)};
  if (general == KernelId::kRecurrent) {
    KernelChoice choice{general};
    for (const StepProduct& product : StepProducts(std::get<op::Recurrent>(query.op), query.in))
      choice.steps.push_back(ChooseOnCpu({product.op, product.in, product.out}, device));
    return choice;
  }
  if (const BlockingCost own = ChooseConvolution(query, device); own.is_own()) {
    const auto* direct = std::get_if<DirectPlan>(&own.plan);
    return {
        .id = IdOf(own),
        .in_bf16 = direct ? RunsInBf16(direct->conv, device) : device.precision == Precision::kBf16,
        .blocking = std::make_shared<const Blocking>(own.plan)};
  }
  if (GivesMoments(query.op)) return {KernelId::kReference};
  return general == KernelId::kStepByStep
             ? ChooseSteps(std::get<op::Composite>(query.op), query, device)
             : KernelChoice{general};
}

KernelChoice ChooseForNode(const Node& node, const Device& device, const PlanOptions& options) {
  if (IsFree(node.op())) return {KernelId::kNone};
  if (IsRunnableFlow(node.op())) return {KernelId::kControlFlow};
  const std::vector<Facts> in = OperandFacts(node);
  const std::vector<Type> out = node.output_types();
  const auto is_sized = [](const Type& type) {
    return type.is_static() && type.shape.Validate().ok();
  };
  if (!std::ranges::all_of(in, is_sized, &Facts::type) || !std::ranges::all_of(out, is_sized))
    return {KernelId::kUnknown};
  const KernelChoice choice = ChooseKernel({node.op(), in, out}, device);
  const bool computes = choice.id != KernelId::kUnknown && choice.id != KernelId::kNone;
  return options.reference_only && computes ? KernelChoice{KernelId::kReference} : choice;
}

}  // namespace

KernelChoice ChooseKernel(const Query& query, const Device& device) {
  if (IsFree(query.op)) return {KernelId::kNone};
  if (VerbatimOf(query.op) != nullptr) return {KernelId::kUnknown};
  if (std::ranges::all_of(query.out, [](const Type& type) { return type.bytes() == 0; }))
    return {KernelId::kNone};
  if (!device.card) return ChooseOnCpu(query, device);
  if (device.runtime && Holds<op::AttentionGrad>(query.op)) return {KernelId::kAttentionGradient};
  if (device.runtime && Holds<op::NormGrad, op::Update>(query.op)) return {KernelId::kGpuLoop};
  if (const auto* composite = std::get_if<op::Composite>(&query.op); composite && device.runtime) {
    if (AttentionPlan::Of(*composite, query.in)) return {KernelId::kAttention};
    if (NormBody::Of(*composite)) return {KernelId::kRowNorm};
  }
  if (!GpuRefusal(query.op, query.in, query.out))
    return {.id = GpuKernel(query.op),
            .converts = ToChannelsLast(query.op, query.in.size()).has_value()};
  // A detour is rare, and not worth packing weights for our own convolutions.
  KernelChoice detour = ChooseOnCpu(query, Device());
  detour.leaves_card = true;
  return detour;
}

absl::StatusOr<ExecutionPlan> MakePlan(const Graph& graph, const Device& device,
                                       const PlanOptions& options) {
  std::vector<KernelChoice> kernels(graph.id_limit());
  for (const Node* node : graph.nodes())
    kernels[node->id()] = ChooseForNode(*node, device, options);
  if (device.card)
    return PlanForGpu(graph, std::move(kernels), device.precision >= Precision::kFp16);
  const Sharing sharing =
      options.reference_only ? Sharing::kOperands : Sharing::kOperandsAndConcats;
  return PlanForCpu(graph, std::move(kernels), options.beside_plugin ? Sharing::kNothing : sharing);
}

}  // namespace grapnel
