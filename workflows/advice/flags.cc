#include <algorithm>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "costs/profiles/profile.h"
#include "graph/op_traits.h"
#include "plan/memory/schedule.h"
#include "workflows/advice/ideas.h"
#include "workflows/sizes/input_shapes.h"

// The changes that leave the model's file as it is.

namespace grapnel::advice {
namespace {

bool CpuHasBf16(const Device& device) {
  const Cpu* measured = device.profile ? std::get_if<Cpu>(&device.profile->hardware) : nullptr;
  return device.has_own_products() && (measured != nullptr ? *measured : HostCpu(1)).has_bf16;
}

// One step down from the precision of the price. A training step needs bf16's range, and cannot
// run in int8.
std::optional<Precision> NextPrecision(const Trials& trials) {
  using enum Precision;
  const PricedModel& priced = trials.priced();
  const Device& device = priced.device;
  if (!device.card) {
    if (device.precision != kFp32) return std::nullopt;
    const Suspects narrow = trials.Where(
        [](const NodeCost& step) { return step.cost.kernel.id == KernelId::kNarrowWeights; });
    if (narrow.time_us > priced.cost.time_us / 2) return kInt8;
    return CpuHasBf16(device) ? std::optional(kBf16) : std::nullopt;
  }
  if (device.precision > kBf16) return std::nullopt;
  const bool is_wide = device.precision < kFp16 && !device.stores_halves;
  const std::vector<Precision> narrower =
      priced.step ? (is_wide ? std::vector{kBf16, kFp16} : std::vector{kFp8})
                  : (is_wide ? std::vector{kFp16} : std::vector{kFp8, kInt8});
  const auto found = std::ranges::find_if(
      narrower, [&](Precision precision) { return RateOf(*device.card, precision) > 0; });
  return found != narrower.end() ? std::optional(*found) : std::nullopt;
}

Device InPrecision(Device device, Precision precision) {
  device.precision = precision;
  if (device.card) device.fma_gflops = RateOf(*device.card, precision);
  return device;
}

absl::StatusOr<double> TimeInPrecision(Trials& trials, Precision precision) {
  const PricedModel& priced = trials.priced();
  // The rewritten graph serves again, unless its price is more than a sum over its steps.
  if (!trials.is_on_several_cards() && !trials.model().max_bytes)
    return trials.TimeOf(priced.graph, InPrecision(priced.device, precision));
  ASSIGN_OR_RETURN(Model model, trials.Copy());
  ASSIGN_OR_RETURN(const PricedModel changed,
                   trials.Price(std::move(model), InPrecision(trials.device(), precision)));
  return changed.cost.time_us;
}

// Whether a step would take about as long on more samples: it launches, or reads weights.
bool HardlyGrowsWithBatch(const NodeCost& step) {
  int64_t weight_bytes = 0;
  for (const Value* value : step.node->inputs()) {
    if (value->facts.constant) weight_bytes += KnownBytes(*value);
  }
  return step.cost.bound == Bound::kLaunch ||
         (step.cost.bound == Bound::kMemory && step.cost.work.macs > 0 &&
          weight_bytes > step.cost.work.bytes / 2);
}

// On a card, products also leave most of it idle when they have too few tiles.
double TimeThatSamplesShare(const Trials& trials) {
  const PricedModel& priced = trials.priced();
  if (!priced.device.card) return trials.Where(HardlyGrowsWithBatch).time_us;
  const double gflops = RateOf(*priced.device.card, priced.device.precision);
  return priced.cost.time_us - static_cast<double>(priced.cost.work.flops) / gflops / 1e3;
}

// Eight times as many samples, or as many as there is memory for.
int64_t BatchFactor(const PricedModel& priced) {
  const GraphCost& cost = priced.cost;
  int64_t factor = 8;
  while (factor > 1 && !priced.device.Holds(SaturatingAdd(
                           cost.peak_bytes(), SaturatingMul(cost.activation_bytes, factor - 1))))
    factor /= 2;
  return factor;
}

struct OpenBatch {
  int64_t size = 0;
  std::vector<const Node*> inputs;  // Those whose leading size it is.
  ShapeMap shapes;
};

absl::StatusOr<OpenBatch> FindOpenBatch(const Model& model) {
  Notes repeated;
  OpenBatch batch;
  ASSIGN_OR_RETURN(batch.shapes, ChooseShapes(model, UnknownSizes::kAsk, repeated));
  for (const Node* input : model.graph.NodesOf<op::Input>()) {
    const auto fed = batch.shapes.find(input->As<op::Input>()->tensor);
    if (fed == batch.shapes.end() || fed->second.rank() < 1 || input->output()->shape()[0].known())
      continue;
    const int64_t size = fed->second[0].value();
    if (batch.size > 0 && size != batch.size) return Invalid("its inputs share no batch");
    batch.size = size;
    batch.inputs.push_back(input);
  }
  if (batch.size < 1) return Invalid("its batch is fixed");
  return batch;
}

// Each input gets its new size in the way that it got the old one.
std::vector<std::string> BatchFlags(const Model& model, const OpenBatch& batch, int64_t size) {
  std::vector<std::string> flags;
  std::set<std::string> named;
  for (const Node* node : batch.inputs) {
    const op::Input& input = *node->As<op::Input>();
    const std::vector<std::string> names = SizeNames(input);
    if (names.empty() || names[0].empty() || model.shapes.contains(input.tensor)) {
      Ints sizes = batch.shapes.at(input.tensor).sizes();
      sizes[0] = size;
      flags.insert(flags.end(),
                   {"--feed", absl::StrCat(input.tensor, "=", absl::StrJoin(sizes, "x"))});
    } else if (named.insert(names[0]).second) {
      flags.insert(flags.end(), {"--dim", absl::StrCat(names[0], "=", size)});
    }
  }
  return flags;
}

absl::StatusOr<Advice> TryBatch(Trials& trials, const OpenBatch& batch, int64_t factor) {
  const int64_t size = SaturatingMul(batch.size, factor);
  ASSIGN_OR_RETURN(const Model model, trials.Copy());
  ASSIGN_OR_RETURN(const ModelAtBatch at_batch, WithOpenBatch(model));
  ASSIGN_OR_RETURN(const PricedModel changed, trials.Price(at_batch(size)));
  const double growth = changed.cost.time_us / trials.priced().cost.time_us;
  // A larger batch always gains a little, and has its own price in latency.
  if (growth > 0.75 * static_cast<double>(factor)) return Invalid("the batch is large enough");
  return Advice{
      .kind = AdviceKind::kBatch,
      .message = absl::StrFormat("A batch of %d is too small for the device. Run %d samples at "
                                 "once, which takes %.1f times as long. The saving is for each %s.",
                                 batch.size, size, growth,
                                 batch.size == 1 ? "sample" : absl::StrCat(batch.size, " samples")),
      .flags = BatchFlags(trials.model(), batch, size),
      .time_us = changed.cost.time_us / static_cast<double>(factor),
      .size_before = batch.size,
      .size_after = size};
}

}  // namespace

std::vector<Idea> LowerPrecision(Trials& trials) {
  const std::optional<Precision> precision = NextPrecision(trials);
  if (!precision) return {};
  const auto attempt = [&trials, precision = *precision]() -> absl::StatusOr<Advice> {
    ASSIGN_OR_RETURN(const double time_us, TimeInPrecision(trials, precision));
    const std::string name(NameOf(precision));
    const bool needs_scales =
        precision > Precision::kBf16 && trials.device().card && !trials.priced().step;
    return Advice{
        .kind = AdviceKind::kPrecision,
        .message = absl::StrCat("Multiply in ", name, ". Results are less exact",
                                needs_scales ? ", and the model must be quantized." : "."),
        .flags = {"--precision", name},
        .time_us = time_us};
  };
  return {{trials.priced().cost.time_us / 2, attempt}};
}

std::vector<Idea> CompileEagerRuntime(Trials& trials) {
  if (trials.device().runtime != Runtime::kEager) return {};
  const auto attempt = [&trials]() -> absl::StatusOr<Advice> {
    Device device = trials.device();
    device.runtime = Runtime::kCompiled;
    ASSIGN_OR_RETURN(Model model, trials.Copy());
    ASSIGN_OR_RETURN(const PricedModel changed, trials.Price(std::move(model), device));
    return Advice{.kind = AdviceKind::kRuntime,
                  .message = "PyTorch launches each op alone. Run the model with torch.compile.",
                  .flags = {"--runtime", std::string(NameOf(Runtime::kCompiled))},
                  .time_us = changed.cost.time_us};
  };
  return {{trials.priced().cost.time_us / 2, attempt}};
}

std::vector<Idea> LargerBatch(Trials& trials) {
  const double shared_us = TimeThatSamplesShare(trials);
  const int64_t factor = BatchFactor(trials.priced());
  if (shared_us < trials.priced().cost.time_us / 4 || factor < 2) return {};
  absl::StatusOr<OpenBatch> batch = FindOpenBatch(trials.model());
  if (!batch.ok()) return {};
  return {{shared_us / 2, [&trials, batch = *std::move(batch), factor] {
             return TryBatch(trials, batch, factor);
           }}};
}

}  // namespace grapnel::advice
