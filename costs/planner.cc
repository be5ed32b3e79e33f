#include "costs/planner.h"

#include <algorithm>
#include <array>

#include "costs/cpu/blocking_cost.h"
#include "costs/cpu/kernel_records.h"
#include "costs/products.h"
#include "costs/profiles/profile.h"
#include "graph/op_traits.h"
#include "plan/conversion.h"
#include "plan/ops/attention.h"
#include "plan/tables/kernel_tables.h"

namespace grapnel {
namespace {

using Offers = absl::InlinedVector<Offer, 4>;

// Empty unless the kernel was measured on work like this, since an extrapolated time could win by
// its error alone.
std::optional<double> CalibratedMicroseconds(const KernelChoice& kernel, const Query& query,
                                             const Work& work, const Device& device) {
  const BlockingCost blocking = BlockingCostOf(kernel, query.in, device);
  const Demand demand =
      CpuDemand({query, work, kernel, blocking, device}, std::get<Cpu>(device.profile->hardware));
  const auto fit = device.profile->fits.find({demand.kind, demand.arithmetic});
  if (fit == device.profile->fits.end() || !fit->second.Covers(demand)) return std::nullopt;
  const AlgorithmTime fastest = FastestAlgorithm(fit->second, demand);
  return fastest.total_us() * Correction(fit->second, FeaturesOf(demand, fastest));
}

// Fitted times and counts do not compare, so a profile is used only if it covers every offer.
void UseCalibratedTimes(Offers& offers, const Query& query, const Device& device) {
  if (!device.profile || !device.profile_fits ||
      !std::holds_alternative<Cpu>(device.profile->hardware))
    return;
  const Work work = CountWork(query.op, Operands(query.in), query.out);
  absl::InlinedVector<double, 4> times;
  for (const Offer& offer : offers) {
    const std::optional<double> us = CalibratedMicroseconds(offer.kernel, query, work, device);
    if (!us) return;
    times.push_back(*us);
  }
  for (size_t i = 0; i < offers.size(); ++i) offers[i].us = times[i];
}

// Where no rival can tell its time, it is taken to multiply at the device's full rate.
Offer GeneralOffer(const Candidacy& node, const Offers& rivals) {
  for (const Offer& rival : rivals) {
    if (rival.general_us) return {.kernel = {node.general}, .us = *rival.general_us};
  }
  const Work work = CountWork(node.query.op, Operands(node.query.in), node.query.out);
  return {.kernel = {node.general}, .us = 2 * Real(work.macs) / node.device.fma_gflops / 1e3};
}

// Empty if no kernel makes an offer.
std::optional<KernelChoice> BestOffer(Candidacy node) {
#define GRAPNEL_KERNEL_ID(id, ...) KernelId::id,
  static constexpr std::array kKernels = {GRAPNEL_CPU_KERNELS(GRAPNEL_KERNEL_ID)};
#undef GRAPNEL_KERNEL_ID
  Offers offers;
  for (const KernelId kernel : kKernels) {
    const auto make_offer = RecordOf(kernel).offer;
    std::optional<Offer> offer = make_offer != nullptr ? make_offer(node) : std::nullopt;
    if (!offer) continue;
    if (offer->standing == Offer::kSole || kernel == node.device.preferred_kernel)
      return std::move(offer->kernel);
    offers.push_back(*std::move(offer));
  }
  if (offers.empty() || node.general == node.device.preferred_kernel) return std::nullopt;
  if (std::ranges::count(offers, Offer::kBeatsGeneral, &Offer::standing) == 0)
    offers.insert(offers.begin(), GeneralOffer(node, offers));
  if (offers.size() > 1) UseCalibratedTimes(offers, node.query, node.device);
  return std::ranges::min_element(offers, {},
                                  [](const Offer& offer) { return offer.us * offer.required_gain; })
      ->kernel;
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

KernelChoice ChooseOnCpu(const Query& query, const Device& device) {
  const KernelId general = GeneralCpuKernel(query.op, query.in, query.out);
  const CpuKernelRecord& record = RecordOf(general);
  const std::optional<Conversion> conversion =
      record.takes_stored_types ? std::nullopt
                                : ConversionOf(query.op, query.in, query.out, /*widens=*/true);
  if (conversion) {
    // Converted types keep their own precision, and quantized sums must stay exact.
    Device exact = device;
    if (query.out[0].dtype != DType::kF32) exact.precision = Precision::kFp32;
    if (query.out[0].dtype == DType::kQI8) exact.leaves_products_to_onednn = true;
    KernelChoice choice = ChooseOnCpu({conversion->op, conversion->in, conversion->out}, exact);
    choice.converts = true;
    return choice;
  }
  if (std::optional<KernelChoice> offered = BestOffer({query, device, general}))
    return *std::move(offered);
  // Only our own convolution also gives moments.
  if (GivesMoments(query.op)) return {KernelId::kReference};
  return record.with_steps != nullptr ? record.with_steps(query, device) : KernelChoice{general};
}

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
