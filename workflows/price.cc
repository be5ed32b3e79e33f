#include "workflows/price.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/suggestions.h"
#include "base/text.h"
#include "distributed/replicas.h"
#include "formats/tensorflow/cost_graph.h"
#include "graph/op_traits.h"
#include "graph/step.h"
#include "graph/traversal.h"
#include "workflows/layouts.h"
#include "workflows/runtimes.h"
#include "workflows/sharded_step.h"
#include "workflows/sizes/input_shapes.h"
#include "workflows/sizes/measured_sizes.h"
#include "workflows/sizes/size_pricer.h"
#include "workflows/training.h"
#include "workflows/weights.h"

namespace grapnel {
namespace {

void NoteDoubts(const GraphCost& cost, Notes& notes) {
  const auto loop = std::ranges::find_if(cost.nodes, [](const NodeCost& entry) {
    return entry.node != nullptr && IsLoop(*entry.node);
  });
  if (loop != cost.nodes.end())
    notes.push_back(absl::StrCat(
        "the trip count of the loop at ", loop->node->Label(),
        " is unknown: each such loop is priced for one trip; set them as in --trips 10"));
  const auto search = std::ranges::find_if(cost.nodes, [](const NodeCost& entry) {
    return entry.node != nullptr && IsSearch(entry.node->op());
  });
  if (search != cost.nodes.end())
    notes.push_back(absl::StrCat(
        "the size of ", search->node->Label(),
        " depends on data: it and its like are priced at the most that they can give, here ",
        search->node->output()->shape().ToString()));
  for (const auto& [is_if, priced] :
       {std::pair{false, "both sides are priced"}, {true, "the slowest side is priced"}}) {
    const auto branch = std::ranges::find_if(cost.nodes, [&](const NodeCost& entry) {
      const Node* node = entry.node;
      return node != nullptr &&
             (is_if ? node->Is<op::If>() : RoleOf(node->op()) == Role::kSwitch) &&
             !node->inputs().empty() && !IsLoop(*node->inputs().back()->node());
    });
    if (branch == cost.nodes.end()) continue;
    const Value* flag = is_if ? branch->node->input(0) : branch->node->inputs().back();
    notes.push_back(
        absl::StrCat("the branch at ", branch->node->Label(), " is undecided, so ", priced,
                     flag->aliases.empty()
                         ? ""
                         : "; choose one as in --bind " + ShellWord(flag->aliases.front() + "=0")));
  }
  const auto unpriced = [](const NodeCost& entry) {
    return entry.cost.bound == Bound::kUnknown && (entry.node == nullptr || !IsLoop(*entry.node));
  };
  if (const auto first = std::ranges::find_if(cost.nodes, unpriced); first != cost.nodes.end()) {
    notes.push_back(
        absl::StrCat("the totals are lower bounds: ", std::ranges::count_if(cost.nodes, unpriced),
                     " of ", cost.nodes.size(), " steps have an unknown op or shape, such as ",
                     first->node->Label(), "; feeding a tensor after it starts the graph there"));
  }
  if (const double share = cost.ShareOf(Basis::kExtrapolated); share >= kLeastNotedShare)
    notes.push_back(absl::StrFormat("%.0f%% %s", 100 * share, kExtrapolationNote));
}

void NoteMisfit(const PricedModel& priced, Notes& notes) {
  const Device& device = priced.device;
  if (constexpr double kGiB = 1 << 30; !device.Holds(priced.cost.peak_bytes()))
    notes.push_back(
        absl::StrFormat("it does not fit: the peak is %.1f GiB, and the device has %.1f",
                        static_cast<double>(priced.cost.peak_bytes()) / kGiB,
                        static_cast<double>(device.memory_bytes) / kGiB));
}

// Training graphs take their data from a queue or an iterator.
void AssumeBatchOfReaders(Graph& graph, Notes& notes) {
  bool is_first = true;
  for (const Node* node : graph.NodesOf<op::Opaque>()) {
    const auto reads_dataset = graph.source.dialect.reads_dataset;
    if (reads_dataset == nullptr || !reads_dataset(OpName(node->op()))) continue;
    for (int i = 0; i < node->output_count(); ++i) {
      node->output(i)->TrustDeclaredSizes();
      Shape& shape = node->output(i)->facts.type.shape;
      if (shape.rank() < 1 || shape[0].known()) continue;
      shape.at(0) = 1;
      if (std::exchange(is_first, false))
        notes.push_back(absl::StrCat("unknown batch: taking ", Quoted(node->output(i)->name()),
                                     " as ", shape.ToString(),
                                     ", and likewise other data that is read; choose with ",
                                     FeedFlag(node->output(i)->name(), shape)));
    }
  }
}

DistributedOptions ParallelismOf(const Model& model) {
  return model.forward ? model.forward->request.parallel : DistributedOptions();
}

// A training graph also holds what sets it up, and often a second model for inference.
absl::Status KeepOneStep(Model& model) {
  const std::vector<std::string> ends = std::exchange(model.step_ends, {});
  if (ends.empty() || !std::ranges::all_of(ends, [&](const std::string& name) {
        return model.graph.Find(name) != nullptr;
      }))
    return absl::OkStatus();
  std::vector<Feed> feeds;
  feeds.reserve(model.shapes.size());
  for (const auto& [tensor, shape] : model.shapes) feeds.push_back({tensor});
  return SelectInterface(model.graph, feeds, ends);
}

// The model's types may set the device's.
absl::StatusOr<std::vector<Decision>> OptimizeToPrice(Graph& graph, Device& device,
                                                      const ExecutionOptions& options,
                                                      const HostRules& host) {
  ASSIGN_OR_RETURN(device, AsPriced(std::move(device), options));
  if (!device.runtime) return OptimizeToRun(graph, device, options, host);
  if (device.runtime == Runtime::kGrapnel)
    return OptimizeToRun(graph, DeviceOfCudaSession(device, options), options, host);
  RETURN_IF_ERROR(TakeQuantizingAsPrecision(graph, device));
  RETURN_IF_ERROR(WidenHalves(graph, device));
  return RewriteAsRuntime(graph, device, options, host);
}

}  // namespace

absl::Status CheckCountable(const Work& work) {
  return work.flops == kSaturated || work.bytes == kSaturated ? Invalid("its work exceeds 2^63")
                                                              : absl::OkStatus();
}

bool IsLoop(const Node& node) {
  // In a loop of switches, one node hands its flag to the switch after each of the loop's heads.
  const auto decides_a_trip = [](const Use& use) {
    return RoleOf(use.node->op()) == Role::kSwitch && use.operand == 1 &&
           IsLoopHead(*use.node->input(0)->node());
  };
  if (const auto* loop = node.As<op::While>()) return loop->trips < 0;
  return (RoleOf(node.op()) == Role::kPass && node.output_count() > 0 &&
          std::ranges::any_of(node.output()->uses(), decides_a_trip));
}

namespace {

struct Asked {
  bool memory_curve = false;
  bool may_run = true;  // To find the sizes that depend on data.
};

absl::StatusOr<PricedModel> PriceAsAsked(Model model, const Device& device,
                                         const ExecutionOptions& options, Notes& notes,
                                         Asked asked) {
  const bool is_own = device.runtime == Runtime::kGrapnel;
  if (is_own && (IsShardedStep(model) || !model.layout.empty() || ParallelismOf(model).gpus > 1))
    return Invalid("the grapnel runtime runs a whole model on one card");
  if (is_own) notes.emplace_back(kUnmeasuredBackendNote);
  if (IsShardedStep(model)) {
    if (asked.memory_curve) return Invalid("the memory curve is of a step that is not sharded");
    ASSIGN_OR_RETURN(PricedModel priced, PriceShardedStep(std::move(model), device, notes));
    NoteDoubts(priced.cost, notes);
    NoteMisfit(priced, notes);
    return priced;
  }
  if (device.runtime && !is_own) ExpandLatentsOfPrompt(model);
  RETURN_IF_ERROR(KeepOneStep(model));
  if (!model.layout.empty())
    return PriceInLayout(std::move(model), device, options, notes, asked.memory_curve);
  const DistributedOptions parallel = ParallelismOf(model);
  if (parallel.gpus > 1 && !device.card)
    return Invalid("several GPUs need a card for the device, as in --device h100");
  if (device.runtime.value_or(Runtime::kFused) != Runtime::kFused && !is_own)
    RETURN_IF_ERROR(DeriveAsPyTorchWould(model));
  PricedModel priced{.device = device};
  if (model.forward && !is_own) StoreAsDecoder(model.forward->graph, priced.device);
  model.forward.reset();
  ASSIGN_OR_RETURN(const ShapeMap shapes, ChooseShapes(model, UnknownSizes::kAsk, notes));
  AssumeBatchOfReaders(model.graph, notes);
  Assumptions assumptions{model.trips,
                          asked.may_run ? SizeMeasurer(model, shapes, notes) : nullptr};
  RETURN_IF_ERROR(StripWeightsIfLarge(model.graph));
  ASSIGN_OR_RETURN(priced.graph, SpecializeToPrice(model.graph, shapes, model.values,
                                                   std::exchange(assumptions, {})));
  model.graph = Graph();  // Folding may then free each weight that it replaces.
  ASSIGN_OR_RETURN(priced.decisions,
                   OptimizeToPrice(priced.graph, priced.device, options, model.extensions.rules));
  const Estimator estimator(priced.device, Estimator::kLeaveUnpriced);
  if (asked.memory_curve) {
    ASSIGN_OR_RETURN(priced.memory_curve, TimeAgainstMemory(priced.graph, estimator));
  }
  if (model.max_bytes) {
    ASSIGN_OR_RETURN(FittedGraph fitted,
                     FitInMemory(priced.graph, priced.device, *model.max_bytes));
    priced.graph = std::move(fitted.graph);
  }
  ASSIGN_OR_RETURN(priced.cost, estimator.Price(priced.graph));
  RETURN_IF_ERROR(CheckCountable(priced.cost.work));
  if (IsTrainingStep(priced.graph)) {
    priced.step = CostOfReplicas(priced.graph, priced.cost, priced.device, parallel);
    for (double* us : {&priced.cost.time_us, &priced.cost.low_us, &priced.cost.high_us})
      *us += priced.step->time.exposed_us();
  }
  NoteDoubts(priced.cost, notes);
  NoteMisfit(priced, notes);
  return priced;
}

}  // namespace

absl::StatusOr<PricedModel> PriceModel(Model model, const Device& device,
                                       const ExecutionOptions& options, Notes& notes,
                                       bool with_memory_curve) {
  return PriceAsAsked(std::move(model), device, options, notes,
                      {.memory_curve = with_memory_curve});
}

absl::StatusOr<PricedModel> PriceWithoutRunning(Model model, const Device& device,
                                                const ExecutionOptions& options) {
  Notes unread;
  return PriceAsAsked(std::move(model), device, options, unread, {.may_run = false});
}

std::string AsCostGraphDef(const PricedModel& priced) {
  absl::flat_hash_map<const Node*, tensorflow::NodePrice> prices;
  for (const auto& [node, cost] : priced.cost.nodes)
    prices[node] = {cost.time_us,
                    cost.compute_us,
                    cost.memory_us,
                    cost.memory.scratch_bytes,
                    cost.memory.packed_bytes,
                    cost.basis != Basis::kCalibrated};
  return tensorflow::WriteCostGraph(priced.cost.plan.order, prices,
                                    priced.device.card ? "/device:GPU:0" : "/device:CPU:0");
}

absl::StatusOr<ModelAtBatch> WithOpenBatch(const Model& model) {
  const auto kept = std::make_shared<Model>(model.Clone());
  RETURN_IF_ERROR(KeepOneStep(*kept));
  if (!MayNeedMeasuring(kept->graph)) RETURN_IF_ERROR(StripWeightsIfLarge(kept->graph));
  Notes repeated;
  ASSIGN_OR_RETURN(kept->shapes, ChooseShapes(*kept, UnknownSizes::kAsk, repeated));
  kept->dims.clear();  // They are in the shapes now, and the batch is about to change.
  std::vector<std::string> batched;
  for (const Node* input : kept->graph.NodesOf<op::Input>()) {
    const auto shape = kept->shapes.find(input->As<op::Input>()->tensor);
    if (shape == kept->shapes.end() || shape->second.rank() < 1 ||
        input->output()->shape()[0].known())
      continue;
    batched.push_back(shape->first);
    kept->values.erase(shape->first);
  }
  if (batched.empty())
    return Invalid("no input has an unknown leading size, so its batch cannot change");
  return [kept, batched](Dim batch) {
    Model sized = kept->Clone();
    for (const std::string& tensor : batched) sized.shapes[tensor].at(0) = batch;
    return sized;
  };
}

absl::StatusOr<BatchPricer> PriceBatches(const Model& model, const Device& device,
                                         const ExecutionOptions& options) {
  ASSIGN_OR_RETURN(const ModelAtBatch with_batch, WithOpenBatch(model));
  // Any batch will do, since each request replaces it.
  const auto kept = std::make_shared<const Model>(with_batch(1));
  ShapeMap batched = with_batch(0).shapes;
  std::erase_if(batched,
                [&](const auto& input) { return input.second == kept->shapes.at(input.first); });
  const auto pricer = std::make_shared<const SizePricer>(kept, device, options);
  return BatchPricer([=](int64_t batch) -> absl::StatusOr<CostTotals> {
    SizeRequest request{.varies_only_batch = true};
    for (auto [tensor, shape] : batched) {
      shape.at(0) = batch;
      request.feeds.emplace_back(tensor, shape);
    }
    absl::StatusOr<CostTotals> totals = pricer->Price(request);
    if (!kept->max_bytes || !absl::IsResourceExhausted(totals.status())) return totals;
    // A batch that cannot be made to fit is priced as it is.
    Model unbounded = with_batch(batch);
    unbounded.max_bytes.reset();
    Notes unread;
    ASSIGN_OR_RETURN(const PricedModel priced,
                     PriceModel(std::move(unbounded), device, options, unread));
    return CostTotals::Of(priced.cost);
  });
}

absl::StatusOr<GraphCost> PriceRows(const std::vector<TimingRow>& rows, const Device& device,
                                    Notes& notes) {
  if (device.runtime == Runtime::kGrapnel)
    return Invalid("the grapnel runtime prices models and ops, and not a table of timings");
  const Estimator estimator(device, Estimator::kLeaveUnpriced);
  GraphCost total;
  for (const TimingRow& row : rows) {
    if (!device.card && row.arithmetic && *row.arithmetic != ArithmeticOf(device.precision))
      return Invalid("row ", row.line, ": column precision is ", NameOf(*row.arithmetic),
                     ", and the CPU is priced in ", NameOf(device.precision));
    const Cost cost = estimator.Price(row.query());
    RETURN_IF_ERROR(Within(CheckCountable(cost.work), "row ", row.line));
    total.Append(nullptr, cost);
  }
  total.Finish(device);
  NoteDoubts(total, notes);
  return total;
}

absl::StatusOr<PlacedModel> PlaceModel(Model model, const std::vector<Device>& devices, Link link,
                                       const ExecutionOptions& options, Notes& notes) {
  if (!model.layout.empty()) return Invalid("a placement chooses its own layout");
  // Every device takes what a GPU takes.
  const auto card =
      std::ranges::find_if(devices, [](const Device& device) { return device.card.has_value(); });
  // A placement shares out the nodes of our own backends, and may fit where no one device does.
  std::vector<Device> own = devices;
  for (Device& device : own) device.runtime.reset();
  Device first = own[card != devices.end() ? card - devices.begin() : 0];
  first.memory_bytes = 0;
  ASSIGN_OR_RETURN(PricedModel priced, PriceModel(std::move(model), first, options, notes));
  PlacedModel placed{std::move(priced.graph), priced.cost.FirstUnknown() != nullptr};
  ASSIGN_OR_RETURN(const Placer placer, Placer::Create(placed.graph, own, link));
  placed.placement = placer.Propose();
  if (placed.placement.excess_bytes > 0)
    notes.push_back("no placement was found that fits the devices' memory");
  for (int device = 0; device < devices.size(); ++device)
    placed.alone.push_back(placer.Simulate(std::vector(placer.size(), device)));
  return placed;
}

}  // namespace grapnel
