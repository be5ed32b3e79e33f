#include "costs/cpu/kernel_records.h"

#include "costs/cpu/attention_cost.h"
#include "costs/cpu/loop_cost.h"
#include "costs/planner.h"
#include "graph/composite.h"
#include "plan/ops/chain.h"
#include "plan/ops/quantized_products.h"
#include "plan/ops/recurrence.h"

namespace grapnel {
namespace {

using Count = std::optional<InstructionCount>;

Count CountReference(const CpuTask& task) {
  const Device& device = task.device;
  if (device.lanes == 0) return std::nullopt;
  const double steps = Real(task.work.flops) / 2 + Real(task.query.out[0].shape.elements().value());
  return InstructionCount{.compute_us = steps * kReferenceInstructions * device.lanes *
                                        device.threads / device.vector_gflops / 1e3,
                          .memory = KernelMemory()};
}

// The steps of a chain on bytes are taken on 256 elements only, which make a table.
Count CountChain(const CpuTask& task) {
  return TableOperand(task.query.in, task.query.out[0]) ? Count(InstructionCount()) : std::nullopt;
}

// For either kernel of attention.
std::pair<AttentionPlan, AttentionCost> AttentionOf(const CpuTask& task) {
  const auto& [op, in] = std::tie(task.query.op, task.query.in);
  if (const std::optional<ByteAttentionPlan> plan = ByteAttentionPlan::Of(op, in))
    return {plan->heads, AttentionCost::Of(*plan, task.device, task.kernel.in_bf16)};
  const AttentionPlan plan = *AttentionPlan::Of(op, in);
  return {plan, AttentionCost::Of(plan, task.device, task.kernel.in_bf16)};
}

Count CountAttention(const CpuTask& task) {
  const AttentionCost cost = AttentionOf(task).second;
  return InstructionCount{.compute_us = cost.compute_us(),
                          .memory = KernelMemory{0, cost.scratch_bytes}};
}

// Decoding is bound by reading its cache, and would gain nothing from rounding that.
KernelChoice AttentionAtPrecision(const Query& query, const Device& device) {
  return {.id = KernelId::kAttention,
          .in_bf16 = device.precision == Precision::kBf16 &&
                     !AttentionPlan::Of(query.op, query.in)->is_decoding()};
}

KernelChoice ByteAttentionOnHost(const Query&, const Device& device) {
  return {.id = KernelId::kByteAttention, .in_bf16 = device.multiplies_bf16};
}

void AddAttentionTerms(CpuTerms& terms) {
  const auto [plan, cost] = AttentionOf(terms);
  const double queries = Real(plan.heads * plan.queries),
               key_vectors = terms.Vectors(Real(plan.keys));
  terms.demand.kind = plan.is_decoding() ? KernelClass::kDecode : KernelClass::kAttention;
  if (terms.kernel.in_bf16) terms.demand.arithmetic = Arithmetic::kBf16;
  if (terms.kernel.id == KernelId::kByteAttention) terms.demand.arithmetic = Arithmetic::kInt8;
  terms.AddCompute(kProducts, cost.product_us);
  terms.AddCompute(kActivations, cost.softmax_us);
  terms.AddCompute(kRepack, cost.packing_us);
  terms.AddSteps(kRows, 60 * queries / terms.device.threads);
  terms.AddSteps(kTileStarts, 400 * Real(plan.heads) *
                                  Real(CeilDiv(plan.queries, AttentionPlan::kQueriesAtOnce)) /
                                  terms.device.threads);
  // A shallow head makes each tile of scores brief, and the values' panel narrow.
  terms.AddSteps(kSide, 4 * queries * key_vectors / terms.device.threads);
  terms.AddSteps(kNarrowTiles, queries * Real(plan.keys) / 4 / terms.device.threads);
  terms.Describe(plan.queries, plan.keys, plan.depth);
  terms.demand.EndScope();
  terms.Describe(plan.heads, plan.value_depth);
  terms.DescribeMore(plan.group_size, plan.body.adds_bias, plan.body.fills,
                     plan.keys % terms.device.lanes, plan.k.strides.back() == 1,
                     plan.heads % terms.device.threads);
  terms.demand.likeness =
      Likeness::Of(queries * Real(plan.keys),
                   {std::sqrt(Real(plan.keys)), Real(plan.depth), Real(plan.group_size)});
}

Count CountLoop(const CpuTask& task) {
  const LoopCost loop = *LoopCost::Of(task.query, task.kernel.id, task.device);
  return InstructionCount{loop.compute_us(),
                          -loop.unread_bytes / task.device.gigabytes_per_second / 1e3, loop.memory};
}

void AddCountedTerms(CpuTerms& terms) {
  const LoopCost loop = *LoopCost::Of(terms.query, terms.kernel.id, terms.device);
  terms.demand.kind = loop.kind;
  terms.bytes -= loop.unread_bytes;
  terms.AddCompute(kProducts, loop.product_us);
  terms.AddCompute(kActivations, loop.activation_us);
  terms.AddCompute(kRepack, loop.copy_us);
  terms.AddCompute(kSteps, loop.other_us);
  for (const double size : loop.sizes) terms.Describe(size);
  terms.demand.EndScope();
  for (const double detail : loop.details) terms.Describe(detail);
  terms.demand.likeness =
      Likeness::Of(loop.sizes[0], {loop.sizes[1], loop.sizes[2], loop.details[0]});
}

void AddIntegerTerms(CpuTerms& terms) {
  AddCountedTerms(terms);
  const Device& device = terms.device;
  const IntegerPlan plan = *IntegerPlan::Of(terms.query.op, terms.query.in);
  const double sums = Real(plan.rows()) * terms.Vectors(Real(plan.columns())) / device.threads;
  const QuantizedEpilogue& epilogue = plan.epilogue;
  if (epilogue.side.values >= 0) terms.AddSteps(kSide, sums);
  terms.AddSteps(kRows, 10 * Real(plan.rows()) / device.threads);
  terms.DescribeMore(plan.geometry.axes[2].stride, AlignmentOf(plan.columns()),
                     epilogue.result.scale >= 0, ActivationSteps(epilogue.activation),
                     plan.geometry.groups, AlignmentOf(plan.geometry.in_channels));
  if (plan.is_depthwise()) return;
  AddTileTerms(terms,
               plan.Windows(terms.query.in, device.multiplies_bytes, device.lanes, device.threads),
               plan.Slices(device.threads));
}

// A step's gates cost about what a sigmoid of each does.
Count CountRecurrence(const CpuTask& task) {
  const Device& device = task.device;
  const Ints x = task.query.in[0].shape().sizes();
  double step_us =
      Real(x[1] * x[2]) * ActivationSteps(UnaryKind::kSigmoid) / device.vector_gflops / 1e3 +
      device.launch_us;
  KernelMemory memory;
  const std::vector<StepProduct> products =
      StepProducts(std::get<op::Recurrent>(task.query.op), task.query.in);
  for (size_t i = 0; i < products.size(); ++i) {
    const auto& [op, in, out] = products[i];
    const KernelMemory own =
        MemoryOf(BlockingCostOf(task.kernel.steps[i], in, device), op, in, out, device);
    const double weight_bytes = Real(in[1].type.bytes());
    step_us += Overlapped(Real(x[1]) * weight_bytes / 2 / device.fma_gflops / 1e3,
                          weight_bytes / device.gigabytes_per_second / 1e3) +
               device.launch_us;
    memory = {SaturatingAdd(memory.packed_bytes, own.packed_bytes),
              std::max(memory.scratch_bytes, own.scratch_bytes)};
  }
  memory.scratch_bytes += 4 * x[1] * x[2] + 2 * task.query.out[1].bytes();
  return InstructionCount{.compute_us = Real(x[0]) * step_us, .memory = memory};
}

// Each step multiplies the state by the same weights, which stay in whichever cache holds them.
void AddRecurrentTerms(CpuTerms& terms) {
  const Device& device = terms.device;
  const Ints x = terms.query.in[0].shape().sizes();
  const double steps = Real(x[0]), batch = Real(x[1]), gates = terms.Vectors(Real(x[2]));
  const auto& cell = std::get<op::Recurrent>(terms.query.op);
  const std::vector<StepProduct> products = StepProducts(cell, terms.query.in);
  double weight_bytes = 0;
  for (const StepProduct& product : products) weight_bytes += Real(product.in[1].type.bytes());
  terms.demand.kind = KernelClass::kRecurrent;
  terms.AddCompute(kProducts, steps * batch * weight_bytes / 2 / device.fma_gflops / 1e3);
  terms.AddRevisits((steps - 1) * weight_bytes, weight_bytes);
  terms.AddForks(steps * Real(std::ssize(products)));
  terms.demand.Add(Demand::kSerial, kTileStarts,
                   steps * Real(std::ssize(products)) * device.launch_us / 4);
  const double threads = terms.busy_threads;
  terms.ShareAmongThreads(batch > 1 ? 4 * batch * Real(x[2]) : 0);
  terms.AddForks(steps);
  terms.AddSteps(kActivations, steps * batch * gates * (8 + ActivationSteps(UnaryKind::kSigmoid)) /
                                   device.threads);
  terms.AddSteps(kRows, 200 * steps * batch / device.threads);
  terms.Describe(steps, batch, x[2]);
  terms.demand.EndScope();
  terms.Describe(cell.gates(), weight_bytes, terms.busy_threads);
  terms.busy_threads = threads;
  terms.demand.likeness = Likeness::Of(steps, {batch, Real(x[2]), 1}, cell.gates());
}

KernelChoice RecurrenceWithProducts(const Query& query, const Device& device) {
  KernelChoice choice{KernelId::kRecurrent};
  for (const StepProduct& product : StepProducts(std::get<op::Recurrent>(query.op), query.in))
    choice.steps.push_back(ChooseOnCpu({product.op, product.in, product.out}, device));
  return choice;
}

// Each step on the kernel that it would have as a node.
KernelChoice CompositeWithSteps(const Query& query, const Device& device) {
  const auto& composite = std::get<op::Composite>(query.op);
  const absl::StatusOr<std::vector<Facts>> values = InferComposite(composite, Operands(query.in));
  KernelChoice choice{KernelId::kStepByStep};
  if (!values.ok()) return choice;  // Sizes that were assumed may not fit.
  for (const CompositeStep& step : *composite.steps) {
    const Type& result = (*values)[query.in.size() + choice.steps.size()].type;
    choice.steps.push_back(ChooseOnCpu({step.op, OperandsOf(step, *values), {result}}, device));
    if (choice.steps.back().id == KernelId::kReference) return {KernelId::kReference};
  }
  return choice;
}

// oneDNN is no rival where ours apply. For some shapes, such as a patch embedding's, it falls back
// to loops that are a hundred times slower, and nothing tells which beforehand.
template <KernelId kKernel, KernelId kForwardKernel>
std::optional<Offer> OfferFilterGradient(Candidacy& node) {
  const Device& device = node.device;
  if (!node.is_float_product() || !Holds<op::ConvBackpropFilter>(node.query.op) ||
      device.preferred_kernel == KernelId::kOneDnn ||
      (kForwardKernel == KernelId::kWinograd && !device.uses_winograd))
    return std::nullopt;
  const std::optional<LoopCost> loop = LoopCost::Of(node.query, kKernel, device);
  if (!loop) return std::nullopt;
  return Offer{{kKernel},
               device.preferred_kernel == kForwardKernel ? Offer::kSole : Offer::kBeatsGeneral,
               loop->compute_us()};
}

// It changes results, so the precision or the model must ask for it.
std::optional<Offer> OfferRoundedInputs(Candidacy& node) {
  if (node.general != KernelId::kNarrowWeights) return std::nullopt;
  const Device& device = node.device;
  const NarrowPlan plan = *NarrowPlan::Of(node.query.op, node.query.in);
  const bool is_allowed =
      device.precision == Precision::kInt8 || (plan.may_round && !device.keeps_inputs_exact);
  if (!is_allowed || !plan.GainsFromRounding(device.multiplies_bytes)) return std::nullopt;
  return Offer{{KernelId::kRoundedInputs}, Offer::kSole};
}

// It is exact, so --no-winograd does not rule it out. With VNNI, bytes multiply so much faster than
// 16-bit integers that it would gain nothing.
std::optional<Offer> OfferIntegerWinograd(Candidacy& node) {
  const Device& device = node.device;
  if (node.general != KernelId::kInteger ||
      (device.multiplies_bytes && device.preferred_kernel != KernelId::kIntegerWinograd))
    return std::nullopt;
  const auto time_us = [&](KernelId kernel) -> std::optional<double> {
    const std::optional<LoopCost> loop = LoopCost::Of(node.query, kernel, device);
    if (!loop) return std::nullopt;
    return Overlapped(loop->compute_us(),
                      Real(loop->memory.packed_bytes) / device.gigabytes_per_second / 1e3);
  };
  const std::optional<double> us = time_us(KernelId::kIntegerWinograd);
  if (!us) return std::nullopt;
  return Offer{{KernelId::kIntegerWinograd}, Offer::kRival, *us, time_us(KernelId::kInteger)};
}

}  // namespace

CpuKernelRecord ReferenceRecord() {
  return {.count = CountReference, .add_terms = AddLoopTerms, .takes_stored_types = true};
}
CpuKernelRecord TypedLoopRecord() {
  return {.add_terms = AddLoopTerms, .takes_stored_types = true};
}
CpuKernelRecord FloatLoopRecord() { return {.add_terms = AddLoopTerms}; }
CpuKernelRecord ChainRecord() { return {CountChain, AddLoopTerms}; }
CpuKernelRecord AttentionRecord() {
  return {.count = CountAttention,
          .add_terms = AddAttentionTerms,
          .with_steps = AttentionAtPrecision,
          .takes_stored_types = true};
}
CpuKernelRecord ByteAttentionRecord() {
  return {.count = CountAttention,
          .add_terms = AddAttentionTerms,
          .with_steps = ByteAttentionOnHost,
          .takes_stored_types = true};
}
CpuKernelRecord RecurrentRecord() {
  return {.count = CountRecurrence,
          .add_terms = AddRecurrentTerms,
          .with_steps = RecurrenceWithProducts};
}
CpuKernelRecord StepByStepRecord() {
  return {.add_terms = AddLoopTerms, .with_steps = CompositeWithSteps};
}
CpuKernelRecord AttentionGradientRecord() { return {CountLoop, AddCountedTerms}; }
CpuKernelRecord DirectGradientRecord() {
  return {CountLoop, AddCountedTerms,
          OfferFilterGradient<KernelId::kDirectGradient, KernelId::kDirect>};
}
CpuKernelRecord WinogradGradientRecord() {
  return {CountLoop, AddCountedTerms,
          OfferFilterGradient<KernelId::kWinogradGradient, KernelId::kWinograd>};
}
CpuKernelRecord IntegerRecord() {
  return {.count = CountLoop, .add_terms = AddIntegerTerms, .takes_stored_types = true};
}
CpuKernelRecord IntegerWinogradRecord() {
  return {CountLoop, AddCountedTerms, OfferIntegerWinograd};
}
CpuKernelRecord NarrowRecord() {
  return {.count = CountLoop, .add_terms = AddCountedTerms, .takes_stored_types = true};
}
CpuKernelRecord RoundedRecord() { return {CountLoop, AddCountedTerms, OfferRoundedInputs}; }

const CpuKernelRecord& RecordOf(KernelId kernel) {
  static const auto* const records = [] {
    // What is no kernel of the CPU's is priced as a plain loop.
    auto* by_id = new std::vector(static_cast<size_t>(KernelId::kCublas) + 1, FloatLoopRecord());
#define GRAPNEL_LIST_RECORD(id, name, prepare, record) \
  (*by_id)[static_cast<size_t>(KernelId::id)] = record();
    GRAPNEL_CPU_KERNELS(GRAPNEL_LIST_RECORD)
#undef GRAPNEL_LIST_RECORD
    return by_id;
  }();
  return (*records)[static_cast<size_t>(kernel)];
}

const ConvSteps& Candidacy::steps() {
  if (!steps_) {
    const bool applies = Bf16Product::Of(query.op, query.in.size())
                             ? device.precision == Precision::kBf16
                             : !RecordOf(general).takes_stored_types;
    steps_ = applies && device.has_own_products() ? ConvStepsOf(query.op, query.in) : ConvSteps();
  }
  return *steps_;
}

Count CountInstructions(const CpuTask& task) {
  const auto count = RecordOf(task.kernel.id).count;
  return count != nullptr ? count(task) : std::nullopt;
}

Demand CpuDemand(const CpuTask& task, const Cpu& cpu) {
  if (task.device.lanes == 0) {
    // A bare roofline that was given a profile takes the width of its vectors from that.
    Device with_lanes = task.device;
    with_lanes.lanes = cpu.lanes;
    return CpuDemand({task.query, task.work, task.kernel, task.blocking, with_lanes}, cpu);
  }
  CpuTerms terms(task, cpu);
  RecordOf(task.kernel.id).add_terms(terms);
  return std::move(terms).Finish();
}

}  // namespace grapnel
