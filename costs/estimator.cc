#include "costs/estimator.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "costs/cpu/kernel_records.h"
#include "costs/cpu/reuse.h"
#include "costs/gpu/card_fits.h"
#include "costs/gpu/run_cost.h"
#include "costs/planner.h"
#include "costs/products.h"
#include "costs/profiles/profile.h"
#include "costs/workspace.h"
#include "graph/custom_op.h"
#include "graph/editing/nesting.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"
#include "plan/conversion.h"
#include "plan/memory/schedule.h"

namespace grapnel {
namespace {

// The interval of a time that nothing backs. It is a convention, not a measurement.
constexpr double kUnbackedFactor = 2;

// fp32 stands in for an arithmetic that was not measured. Null if there is not even that.
const Fit* FindFit(const Profile::Fits& fits, const Demand& demand) {
  for (const Arithmetic arithmetic : {demand.arithmetic, Arithmetic::kFp32}) {
    if (const auto found = fits.find({demand.kind, arithmetic}); found != fits.end())
      return &found->second;
  }
  return nullptr;
}

void AddTime(Cost& total, const Cost& more) {
  for (double Cost::* part :
       {&Cost::compute_us, &Cost::memory_us, &Cost::time_us, &Cost::low_us, &Cost::high_us})
    total.*part += more.*part;
}

Cost Repeated(Cost cost, int64_t times) {
  for (double Cost::* part :
       {&Cost::compute_us, &Cost::memory_us, &Cost::time_us, &Cost::low_us, &Cost::high_us})
    cost.*part = times > 0 ? cost.*part * Real(times) : 0;
  for (int64_t Work::* part : {&Work::macs, &Work::flops, &Work::bytes})
    cost.work.*part = SaturatingMul(cost.work.*part, times);
  return cost;
}

// Adds a part that runs after the others, and is only as well backed as the least of them.
void AddPart(Cost& total, const Cost& part) {
  AddTime(total, part);
  total.work += part.work;
  total.memory = {SaturatingAdd(total.memory.packed_bytes, part.memory.packed_bytes),
                  std::max(total.memory.scratch_bytes, part.memory.scratch_bytes)};
  total.basis = std::max(total.basis, part.basis);
  if (part.bound == Bound::kUnknown) total.bound = part.bound;
  if (total.bound != Bound::kUnknown)
    total.bound = total.compute_us > total.memory_us ? Bound::kCompute : Bound::kMemory;
}

void MarkUnknown(Cost& cost) {
  cost.bound = Bound::kUnknown;
  cost.high_us = INFINITY;
}

}  // namespace

Shape AssumeSizes(const Shape& shape) {
  Shape assumed = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!shape[axis].known()) assumed.at(axis) = axis == 0 ? 1 : kAssumedSize;
  }
  return assumed;
}

void GraphCost::Append(const Node* node, const Cost& cost) {
  nodes.push_back({node, cost});
  work += cost.work;
  time_us += cost.time_us;
}

// The nodes' errors are partly their own, which cancel, and partly shared, which do not.
void GraphCost::Finish(const Device& device) {
  // From a median difference to the 95th percentile of a normal distribution.
  double correlation = 0.3, drift = device.profile ? 2.44 * device.profile->repeatability : 0;
  if (device.cpu) {
    // Much of a node's held-out error is the noise of its own brief timing, so little is shared. A
    // calibration sees the host for minutes, and cannot rule out the drift that comes later. These
    // figures made the interval hold nine in ten of the models that the terms were developed with.
    constexpr double kLeastDrift = 0.1;
    correlation = 0.04;
    drift = std::max(drift, kLeastDrift);
  }
  const double drift_us = drift * time_us;
  const auto spread = [&](double Cost::* end) {
    double shared = 0, unbacked = 0, squares = 0;
    for (const auto& [node, cost] : nodes) {
      const double gap = std::abs(cost.*end - cost.time_us);
      const bool is_fitted = cost.basis == Basis::kCalibrated ||
                             (device.cpu && device.profile_fits && cost.basis != Basis::kGuess);
      (is_fitted ? shared : unbacked) += gap;
      if (is_fitted) squares += gap * gap;
    }
    return std::sqrt(correlation * shared * shared + (1 - correlation) * squares +
                     unbacked * unbacked + drift_us * drift_us);
  };
  low_us = std::max(time_us - spread(&Cost::low_us), 0.0);
  high_us = FirstUnknown() != nullptr ? INFINITY : time_us + spread(&Cost::high_us);
}

const NodeCost* GraphCost::FirstUnknown() const {
  const auto found = std::ranges::find_if(nodes, [](const NodeCost& entry) {
    return entry.cost.bound == Bound::kUnknown ||
           (entry.node != nullptr && ClosesLoop(*entry.node));
  });
  return found != nodes.end() ? &*found : nullptr;
}

double GraphCost::ShareOf(Basis basis) const {
  double us = 0;
  for (const auto& [node, cost] : nodes) us += cost.basis == basis ? cost.time_us : 0;
  return us > 0 ? us / time_us : 0;
}

void Estimator::SetTime(Cost& cost, double roof_us, double launch_us) const {
  cost.time_us = roof_us + launch_us;
  cost.low_us = cost.time_us / kUnbackedFactor;
  cost.high_us = cost.time_us * kUnbackedFactor;
  cost.bound = cost.compute_us > cost.memory_us ? Bound::kCompute : Bound::kMemory;
  if (roof_us < std::min(launch_us, device_.launch_us)) cost.bound = Bound::kLaunch;
}

Cost Estimator::Roofline(const Work& work) const {
  const double fused = 2 * static_cast<double>(work.macs);
  const double other = std::max(static_cast<double>(work.flops) - fused, 0.0);
  Cost cost{.work = work,
            .compute_us = (fused / device_.fma_gflops + other / device_.vector_gflops) / 1e3,
            .memory_us = static_cast<double>(work.bytes) / device_.gigabytes_per_second / 1e3};
  SetTime(cost, std::max(cost.compute_us, cost.memory_us), device_.launch_us);
  return cost;
}

void Estimator::ApplyFit(const Fit& fit, double level, Basis basis, const Demand& demand,
                         Cost& cost) const {
  const AlgorithmTime fastest = FastestAlgorithm(fit, demand);
  double correction = level * Correction(fit, FeaturesOf(demand, fastest));
  if (demand.least_us > 0) correction = std::max(correction, demand.least_us / fastest.total_us());
  cost.compute_us = fastest.us[Demand::kCompute] * correction;
  cost.memory_us = fastest.us[Demand::kMemory] * correction;
  SetTime(cost, fastest.overlapped_us() * correction, fastest.us[Demand::kSerial] * correction);
  cost.winograd |= (demand.winograd_algorithms >> fastest.algorithm & 1) != 0;
  cost.harness_us = fit.harness_us;
  cost.basis = basis;
  const double least_factor = basis == Basis::kCalibrated ? 1 : kUnbackedFactor;
  cost.low_us = cost.time_us * std::min(fit.low, 1 / least_factor);
  cost.high_us = cost.time_us * std::max(fit.high, least_factor);
}

// By the profile's own fit, or else a built-in one, and then by what was measured in users' models.
void Estimator::PriceOnCpu(const CpuTask& task, Cost& cost, Demand* priced) const {
  const Profile* profile = device_.profile.get();
  const bool has_fits = profile != nullptr && (!profile->fits.empty() || !device_.cpu);
  Demand demand = CpuDemand(task, has_fits ? std::get<Cpu>(profile->hardware) : *device_.cpu);
  const Profile::Key key(demand.kind, demand.arithmetic);
  const Fit* fit = has_fits ? FindFit(profile->fits, demand) : nullptr;
  const bool is_own = fit != nullptr;
  if (!is_own && device_.cpu) {
    if (has_fits) demand = CpuDemand(task, *device_.cpu);
    fit = FindFit(BuiltInCpuFits(device_.cpu->lanes), demand);
  }
  if (fit == nullptr) fit = &PlainPhysics();
  NearbyFactor nearby;
  if (profile != nullptr && device_.cpu) {
    if (const auto found = profile->measurements.find(key); found != profile->measurements.end())
      nearby = FactorNear(found->second, demand.likeness);
  }
  const bool is_backed =
      profile != nullptr && device_.profile_fits &&
      (nearby.trust > 0.5 || (is_own && profile->fits.contains(key) && fit->Covers(demand)));
  ApplyFit(*fit, nearby.factor,
           is_backed            ? Basis::kCalibrated
           : profile != nullptr ? Basis::kExtrapolated
                                : Basis::kDataSheet,
           demand, cost);
  // A CPU's fits hold well beyond their samples, since the counts of instructions do.
  if (fit->samples > 0 && device_.profile_fits) {
    const double width = is_backed ? 1 - nearby.trust / 2 : 1.5;
    cost.low_us = cost.time_us * std::pow(fit->low, width);
    cost.high_us = cost.time_us * std::pow(fit->high, width);
  }
  if (priced != nullptr) *priced = std::move(demand);
}

Cost Estimator::Price(const Query& query) const {
  return PriceKernel(query, ChooseKernel(query, device_), nullptr);
}

Cost Estimator::PriceKernel(const Query& query, const KernelChoice& kernel, Demand* demand) const {
  if (kernel.id == KernelId::kNone)
    return {.basis = device_.profile ? Basis::kCalibrated : Basis::kDataSheet, .kernel = kernel};
  if (Holds<op::Opaque>(query.op)) return PriceCustom(query);
  if (kernel.leaves_card && device_.host) return PriceDetour(query, kernel);
  // A card's timings include its libraries' own changes of layout.
  if (kernel.converts && !device_.card) return PriceConverted(query, kernel);
  Cost cost = Roofline(CountWork(query.op, Operands(query.in), query.out));
  cost.kernel = kernel;
  cost.winograd = kernel.id == KernelId::kWinograd || kernel.id == KernelId::kWinogradGradient;
  const BlockingCost blocking = BlockingCostOf(kernel, query.in, device_);
  const Work work = cost.work;
  const CpuTask task{query, work, kernel, blocking, device_};
  const std::optional<InstructionCount> count =
      device_.card ? std::nullopt : CountInstructions(task);
  cost.memory = count && count->memory ? *count->memory
                                       : MemoryOf(blocking, query.op, query.in, query.out, device_);
  if (count) {
    cost.compute_us = count->compute_us;
    cost.memory_us += count->extra_memory_us;
    SetTime(cost, Overlapped(cost.compute_us, cost.memory_us), device_.launch_us);
  }
  if (!device_.card) {
    if (device_.profile || device_.cpu) PriceOnCpu(task, cost, demand);
  } else if (device_.profile) {
    Demand priced = GpuDemand(query, work, device_);
    const auto [fit, level, is_exact] = ChooseCardFit(*device_.profile, priced);
    const bool is_backed = is_exact && device_.profile_fits && fit->Covers(priced);
    ApplyFit(*fit, level, is_backed ? Basis::kCalibrated : Basis::kExtrapolated, priced, cost);
    if (demand != nullptr) *demand = std::move(priced);
  }
  return cost;
}

// A list is split or joined by copying each of its tensors once.
Cost Estimator::PriceList(const Node& node) const {
  const Type& whole =
      (node.output()->facts.type.is_list() ? node.input(0) : node.output())->facts.type;
  if (whole.is_static())
    return PriceKernel({op::Concat{}, {{whole}}, {whole}}, {KernelId::kStridedCopy}, nullptr);
  Cost cost{.basis = Basis::kGuess};
  MarkUnknown(cost);
  return cost;
}

// The kernel on its copies, and a transpose for each copy that is made on every run.
Cost Estimator::PriceConverted(const Query& query, KernelChoice kernel) const {
  const Conversion conversion = *ConversionOf(query.op, query.in, query.out, /*widens=*/true);
  kernel.converts = false;
  Cost cost = PriceKernel({conversion.op, conversion.in, conversion.out}, kernel, nullptr);
  cost.kernel.converts = true;
  cost.work = CountWork(query.op, Operands(query.in), query.out);
  if (device_.takes_any_layout) return cost;
  const auto add = [&](const Type& given, const Conversion::Copy& copy) {
    const Type floats{DType::kF32, copy.view.dims};
    const Query transpose{
        op::Transpose{}, {{given}, Facts::Of(Tensor::Indices(copy.permutation))}, {floats}};
    AddTime(cost, PriceKernel(transpose, {KernelId::kStridedCopy}, nullptr));
    cost.memory.scratch_bytes = SaturatingAdd(cost.memory.scratch_bytes, floats.bytes());
  };
  for (const Conversion::Copy& copy : conversion.operands) {
    if (!query.in[copy.index].constant) add(query.in[copy.index].type, copy);
  }
  for (const Conversion::Copy& copy : conversion.outputs) add(query.out[copy.index], copy);
  return cost;
}

// The host's kernel, with its operands fetched from the card and its results sent back.
Cost Estimator::PriceDetour(const Query& query, KernelChoice kernel) const {
  kernel.leaves_card = false;
  Cost cost = Estimator(*device_.host, unknown_sizes_).PriceKernel(query, kernel, nullptr);
  const auto transfer = [&, link = Link()](const Type& type) {
    cost.memory_us += link.latency_us + Real(type.bytes()) / link.gigabytes_per_second / 1e3;
  };
  for (const Facts& operand : query.in) {
    if (!operand.constant && !ReadsOnlyShapes(query.op)) transfer(operand.type);
  }
  std::ranges::for_each(query.out, transfer);
  SetTime(cost, cost.compute_us + cost.memory_us, 0);
  cost.kernel.leaves_card = true;
  cost.memory = {};  // None of it is the card's.
  return cost;
}

Cost Estimator::PriceNode(const Node& node, const KernelChoice& planned,
                          absl::Span<const double> reuse_distances, Demand* demand) const {
  if (IsFree(node.op()) || planned.id == KernelId::kNone)
    return PriceKernel({node.op(), {}, {}}, {KernelId::kNone}, demand);
  if (!BodiesOf(node).empty()) return PriceBodies(node);
  if (node.Is<op::List>()) return PriceList(node);
  bool countable = !node.Is<op::Opaque>() || CustomOpOf(node.op()) != nullptr, assumed = false;
  Work known;
  const auto size = [&](Type& type) {
    if (unknown_sizes_ == kAssume && !type.shape.is_static())
      type.shape = AssumeSizes(hints_.Apply(type.shape)), assumed = true;
    const bool is_sized = type.is_static() && type.shape.Validate().ok();
    if (is_sized) known += {.bytes = type.bytes()};
    countable = countable && is_sized;
  };
  std::vector<Facts> in = OperandFacts(node);
  for (Facts& operand : in) size(operand.type);
  std::vector<Type> out = node.output_types();
  std::ranges::for_each(out, size);
  if (countable && !(assumed && !SizesFit(node.op(), in, out))) {
    const Query query{node.op(), in, out, {}, reuse_distances};
    return PriceKernel(
        query, planned.id != KernelId::kUnknown ? planned : ChooseKernel(query, device_), demand);
  }

  Cost cost = Roofline(countable ? CountWork(node.op(), Operands(in), out) : known);
  cost.basis = Basis::kGuess;
  if (!countable) MarkUnknown(cost);
  return cost;
}

Cost Estimator::PriceCustom(const Query& query) const {
  const op::Opaque& op = std::get<op::Opaque>(query.op);
  const std::optional<CustomOp::Estimate> stated =
      op.custom->estimate(op, Operands(query.in), query.out);
  Cost cost = Roofline(stated ? Work{stated->macs, stated->flops, stated->bytes} : Work());
  if (stated && stated->time_us > 0) SetTime(cost, stated->time_us, 0);
  if (!stated) MarkUnknown(cost);
  cost.basis = Basis::kGuess;
  return cost;
}

// An If costs what its slowest body does. A While costs its first trip times its trips, or one trip
// if those are unknown. A body's memory counts as the node's own.
Cost Estimator::PriceBodies(const Node& node) const {
  const auto* loop = node.As<op::While>();
  const Cost nothing{.basis = Basis::kCalibrated};
  Cost total = nothing;
  bool is_unknown = node.Is<op::Opaque>() || (loop != nullptr && loop->trips < 0);
  for (const auto& body : BodiesOf(node)) {
    const absl::StatusOr<Graph> bound = WithOperandShapes(*body, node, /*first_trip=*/true);
    const absl::StatusOr<GraphCost> priced = Price(bound.ok() ? *bound : *body);
    // Later trips may be larger.
    is_unknown |=
        !priced.ok() || std::ranges::any_of(body->NodesOf<op::Input>(), [](const Node* input) {
          const Type& type = input->As<op::Input>()->type;
          return input->As<op::Input>()->varies && !type.is_static() && !type.is_list();
        });
    if (!priced.ok()) continue;
    Cost sum = nothing;
    for (const auto& [inner, cost] : priced->nodes) AddPart(sum, cost);
    is_unknown |= sum.bound == Bound::kUnknown;
    sum.memory = {SaturatingAdd(sum.memory.packed_bytes, priced->weight_bytes),
                  SaturatingAdd(sum.memory.scratch_bytes, priced->plan.arena_bytes)};
    if (node.Is<op::If>()) {
      if (sum.time_us < total.time_us) std::swap(sum, total);
      sum.memory.packed_bytes += total.memory.packed_bytes;
      total = nothing;
    }
    AddPart(total, sum);
  }
  if (loop != nullptr && loop->trips >= 0) total = Repeated(total, loop->trips);
  if (IsRunnableFlow(node.op())) total.kernel.id = KernelId::kControlFlow;
  if (is_unknown || node.Is<op::If>()) total.basis = Basis::kGuess;
  if (!device_.profile) total.basis = std::max(total.basis, Basis::kDataSheet);
  if (is_unknown) MarkUnknown(total);
  return total;
}

// The parts that their producers have not written are copied, as by a Concat of those alone.
Cost Estimator::PriceRestOfConcat(const Node& node, int64_t bytes_in_place, Demand* demand) const {
  Type rest = node.output()->facts.type;
  Dim& channels = rest.shape.at(rest.shape.rank() - 1);
  channels = channels.value() - bytes_in_place / (rest.bytes() / channels.value());
  return PriceKernel({node.op(), {{rest}}, {rest}}, {KernelId::kStridedCopy}, demand);
}

absl::StatusOr<GraphCost> Estimator::Price(const Graph& graph, std::vector<Demand>* demands) const {
  if (device_.runtime) return PriceRun(graph, *this);
  GraphCost total;
  ASSIGN_OR_RETURN(total.plan, MakePlan(graph, device_));
  total.weight_bytes = total.plan.weight_bytes;
  total.activation_bytes = total.plan.activation_bytes();
  ReuseTracker reuse(total.plan);
  Workspace workspace;
  for (const Node* node : total.plan.order) {
    if (node->Is<op::Input, op::Output, op::Constant>()) continue;
    Demand* demand = demands != nullptr ? &demands->emplace_back() : nullptr;
    const int64_t in_place = total.plan.BytesInPlace(*node);
    const KernelChoice& kernel = total.plan.KernelOf(*node);
    const Cost cost = in_place > 0 && kernel.id != KernelId::kNone
                          ? PriceRestOfConcat(*node, in_place, demand)
                          : PriceNode(*node, kernel, reuse.DistancesOf(*node), demand);
    reuse.Run(*node, cost.work.bytes);
    total.Append(node, cost);
    workspace.Add(kernel, cost.memory, [&] { return BytesKeptAsPanels(*node, device_); });
  }
  total.workspace_bytes = workspace.bytes();
  total.Finish(device_);
  return total;
}

}  // namespace grapnel
