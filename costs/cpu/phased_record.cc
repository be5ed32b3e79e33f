// The record of kernels/cpu/convolution/phased.cc, which says what a phase is.

#include <algorithm>

#include "costs/cpu/kernel_records.h"
#include "graph/op_traits.h"

namespace grapnel {
namespace {

// A position p of the result takes tap t from position (p + before - t * dilation) / stride of dy,
// where that is whole. Read backwards, those taps are a window of stride 1 over dy. It has no taps
// if the filter is narrower than the stride, and misses this phase.
Geometry::Axis AxisOfPhase(const Geometry::Axis& forward, int64_t phase) {
  const int64_t first_tap = (phase + forward.before) % forward.stride,
                taps = CeilDiv(std::max<int64_t>(forward.size - first_tap, 0), forward.stride),
                reach = (taps - 1) * forward.dilation,
                outputs = CeilDiv(forward.input - phase, forward.stride),
                before = reach - (phase + forward.before) / forward.stride;
  return {.input = forward.output,
          .output = outputs,
          .size = taps,
          .dilation = forward.dilation,
          .before = before,
          .after = outputs + reach - before - forward.output};
}

// A direct convolution for each phase in row-major order, or no kernel for one without taps.
std::optional<KernelChoice> PhasesOf(const Query& query, const Device& device) {
  constexpr int64_t kMostPhases = 64, kMostFedBytes = 64 << 20;
  const Geometry forward = ConvProblem::Of(query.op, query.in, query.out)->geometry;
  const bool is_fed = !query.in[1].constant;
  int64_t phases = 1;
  for (const Geometry::Axis& axis : forward.axes) {
    if ((axis.stride > 1 && axis.dilation > 1) || axis.stride > axis.input || axis.before < 0)
      return std::nullopt;
    phases = SaturatingMul(phases, axis.stride);
  }
  if (phases > kMostPhases || (is_fed && query.in[1].type.bytes() > kMostFedBytes))
    return std::nullopt;
  KernelChoice choice{KernelId::kPhased};
  for (int64_t phase = 0; phase < phases; ++phase) {
    ConvStep conv{.geometry = forward, .image = 2, .filter = 1, .filter_is_fed = is_fed};
    std::swap(conv.geometry.in_channels, conv.geometry.out_channels);
    for (int64_t axis = 2, rest = phase; axis >= 0; rest /= forward.axes[axis--].stride)
      conv.geometry.axes[axis] = AxisOfPhase(forward.axes[axis], rest % forward.axes[axis].stride);
    KernelChoice& step = choice.steps.emplace_back(KernelChoice{KernelId::kNone});
    if (conv.geometry.taps() == 0) continue;
    const BlockingCost cost = CheapestDirect({.convs = {conv}}, device);
    if (!cost.is_own()) return std::nullopt;
    step = WithBlocking(KernelId::kDirect, cost, RunsInBf16(conv, device));
  }
  return choice;
}

// The epilogue, and the copy of each result to its place.
double ScatteringSteps(const Query& query, const Device& device) {
  return Real(query.out[0].shape.elements().value()) / device.lanes / device.threads *
         (6 + ActivationSteps(EpilogueOf(query.op)->activation));
}

InstructionCount SumOfPhases(const KernelChoice& kernel, const Query& query, const Device& device) {
  InstructionCount total{.compute_us = ScatteringSteps(query, device) * device.lanes *
                                       device.threads / device.vector_gflops / 1e3,
                         .memory = KernelMemory()};
  for (const KernelChoice& step : kernel.steps) {
    if (step.id == KernelId::kNone) continue;
    const BlockingCost cost = BlockingCostOf(step, query.in, device);
    const auto& [conv, prologue, slices] = std::get<DirectPlan>(cost.plan);
    const KernelMemory memory = MemoryOf(cost, query.op, query.in, query.out, device);
    const int64_t block_bytes = 8 * conv.Windows(step.in_bf16, device.lanes, slices).block_pixels *
                                conv.geometry.out_channels * device.threads;
    total.compute_us += cost.compute_us + device.launch_us;
    total.extra_memory_us += cost.extra_memory_us;
    total.memory = {SaturatingAdd(total.memory->packed_bytes, memory.packed_bytes),
                    std::max(total.memory->scratch_bytes, memory.scratch_bytes + block_bytes)};
  }
  return total;
}

std::optional<InstructionCount> CountPhases(const CpuTask& task) {
  return SumOfPhases(task.kernel, task.query, task.device);
}

void AddPhasedTerms(CpuTerms& terms) {
  const Query& query = terms.query;
  const bool is_fed = !query.in[1].constant;
  terms.demand.kind = KernelClass::kPhased;
  terms.AddForks(Real(std::ssize(terms.kernel.steps)) * (1 + is_fed) - 1);
  // A demand holds few terms, so the phase with the most work stands for all.
  BlockingCost largest;
  double all_us = 0;
  for (const KernelChoice& step : terms.kernel.steps) {
    const BlockingCost cost = BlockingCostOf(step, query.in, terms.device);
    all_us += cost.compute_us;
    if (cost.compute_us > largest.compute_us) largest = cost;
  }
  const auto& plan = std::get<DirectPlan>(largest.plan);
  const bool in_bf16 = RunsInBf16(plan.conv, terms.device);
  if (in_bf16) terms.demand.arithmetic = Arithmetic::kBf16, terms.weight_growth = 0.5;
  const size_t first_term = terms.demand.terms.size();
  terms.AddCompute(kProducts, largest.product_us);
  terms.AddCompute(kSteps, largest.compute_us - largest.product_us);
  AddTileTerms(terms, plan.conv.Windows(in_bf16, terms.device.lanes, plan.slices), plan.slices);
  for (size_t i = first_term; i < terms.demand.terms.size(); ++i)
    terms.demand.terms[i].us *= static_cast<float>(all_us / largest.compute_us);
  terms.AddSteps(kSide, ScatteringSteps(query, terms.device));
  if (is_fed) terms.AddPass(kGradient, Real(query.in[1].type.bytes()));
  terms.Describe(ConvProblem::Of(query.op, query.in, query.out)->geometry);
  terms.Describe(plan.slices, plan.conv.geometry.groups, is_fed);
}

// The direct kernel takes a pointwise one as it is.
std::optional<Offer> OfferPhases(Candidacy& node) {
  const Query& query = node.query;
  if (!node.is_float_product() || !Holds<op::ConvBackpropInput>(query.op) ||
      !node.steps().convs.empty() || !SizesFit(query.op, query.in, query.out))
    return std::nullopt;
  const std::optional<KernelChoice> kernel = PhasesOf(query, node.device);
  if (!kernel) return std::nullopt;
  return Offer{*kernel, Offer::kBeatsGeneral, SumOfPhases(*kernel, query, node.device).compute_us};
}

}  // namespace

CpuKernelRecord PhasedRecord() { return {CountPhases, AddPhasedTerms, OfferPhases}; }

}  // namespace grapnel
