#include "distributed/step_pricer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/status.h"
#include "costs/products.h"
#include "distributed/prices/block_states.h"
#include "distributed/prices/pass_time.h"
#include "distributed/prices/pipeline.h"
#include "distributed/prices/rank_memory.h"

namespace grapnel {
namespace {

absl::Status CheckLayout(const TrainingLayout& layout) {
  constexpr int64_t kMostPasses = 1 << 22;
  RETURN_IF_ERROR(ParallelismOf(layout).Validate());
  if (layout.vp > 1 && layout.micro_batches % layout.pp != 0)
    return Invalid("an interleaved pipeline needs its micro-batches in multiples of pp, which is ",
                   layout.pp, ", and there are ", layout.micro_batches);
  if (SaturatingMul(layout.micro_batches, layout.pp * layout.vp) > kMostPasses)
    return Invalid("the micro-batches times the stages must be at most ", kMostPasses);
  return absl::OkStatus();
}

int64_t CountLayers(const StageBlocks& stage) {
  return std::ranges::count_if(stage, &PlacedBlock::is_layer);
}

// All that the fits make of one node's time.
double FittedShare(const PlacedStep& step, const Node& node) {
  PassWork work;
  TimeOfKind(node, work) = 1;
  return TimeOfWork(step, work).total_us();
}

}  // namespace

StepPricer::StepPricer(TrainedModel model, Device device, const DistributedOptions& options)
    : model_(std::move(model)), device_(std::move(device)) {
  device_.card = options.Linked(*device_.card);
}

Type StepPricer::FedType(const ShapeMap& shapes) const {
  for (const Node* input : model_.graph.NodesOf<op::Input>()) {
    Type type = input->output()->facts.type;
    if (const auto given = shapes.find(input->As<op::Input>()->tensor); given != shapes.end())
      type.shape = given->second;
    if (type.is_static() && type.shape.rank() > 0) return type;
  }
  return {DType::kF32, Shape::Vector(1)};
}

Device StepPricer::DeviceFor(const TrainingLayout& layout) const {
  Device device = device_;
  if (device.runtime == Runtime::kEager) device.runtime = Runtime::kEagerTrainer;
  if (device.runtime == Runtime::kCompiled) device.runtime = Runtime::kTrainer;
  if (device.runtime != Runtime::kEagerTrainer && device.runtime != Runtime::kTrainer)
    device.runtime = FrameworkRules::Of(layout.framework).runtime;
  return device;
}

absl::StatusOr<RankPrice*> StepPricer::PriceRank(const ShapeMap& shapes,
                                                 const TrainingLayout& layout) {
  const FrameworkRules rules = FrameworkRules::Of(layout.framework);
  // Stages are cut from the blocks, and more replicas than the experts need change no pass.
  Parallelism mesh = ParallelismOf(layout);
  const int64_t of_experts = mesh.ep * mesh.expert_tp();
  mesh.pp = mesh.interleave = 1;
  mesh.dp = of_experts / std::gcd(of_experts, mesh.tp * mesh.cp);
  std::string key = absl::StrCat(mesh.ToString(), " ", rules.has_flash_attention);
  for (const auto& [name, shape] : shapes) absl::StrAppend(&key, " ", name, shape.ToString());
  const auto [steps, is_new_step] = steps_.try_emplace(key);
  if (is_new_step) {
    TrainingOptions options = model_.options;
    options.fuses_attention &= rules.has_flash_attention;
    steps->second = DeriveRankSteps(model_.graph, shapes, options, mesh);
  }
  RETURN_IF_ERROR(steps->second.status());
  absl::StrAppend(&key, " ", static_cast<int>(layout.checkpoint), " ",
                  static_cast<int>(layout.framework));
  const auto [price, is_new_price] = prices_.try_emplace(key);
  if (is_new_price) {
    const Device device = DeviceFor(layout);
    const CheckpointRules checkpoints{layout.checkpoint, rules.gathers_again,
                                      rules.repeats_whole_layers,
                                      rules.fuses_gates && device_.runtime != Runtime::kEager};
    price->second = RankPrice::Of(model_.graph, steps->second->front(), checkpoints, device);
  }
  RETURN_IF_ERROR(price->second.status());
  return &*price->second;
}

absl::StatusOr<const std::vector<BlockStates>*> StepPricer::PriceStates(
    const RankPrice& rank, const TrainingLayout& layout) {
  const bool is_tied = std::ranges::any_of(rank.blocks.back().weights, &BlockWeight::is_tied);
  const ZeroStage shard =
      layout.shard == ZeroStage::kGradients ? ZeroStage::kOptimizer : layout.shard;
  const Ints key = {layout.dp,
                    layout.tp,
                    layout.cp,
                    layout.ep,
                    int{layout.sp},
                    is_tied ? layout.pp : 1,
                    static_cast<int>(shard),
                    static_cast<int>(layout.framework),
                    std::ssize(rank.blocks)};
  if (!states_.contains(key)) {
    std::vector<BlockStates> states;
    for (const BlockPrice& block : rank.blocks) {
      ASSIGN_OR_RETURN(states.emplace_back(),
                       PriceBlockStates(block, layout, model_.options, device_));
    }
    states_[key] = std::move(states);
  }
  return &states_[key];
}

absl::StatusOr<PlacedStep> StepPricer::Place(const RankPrice& rank, const TrainingLayout& layout,
                                             const FrameworkFit& fit) {
  ASSIGN_OR_RETURN(const std::vector<BlockStates>* states, PriceStates(rank, layout));
  std::vector<int> numbers(rank.parts.count);
  std::iota(numbers.begin(), numbers.end(), 0);
  if (!model_.layers.empty()) {
    if (std::ranges::max(model_.layers) + 2 != rank.parts.count)
      return absl::InternalError("the decoder's layers were not found in its graph");
    numbers = {0, rank.parts.count - 1};
    numbers.insert(numbers.begin() + 1, model_.layers.begin(), model_.layers.end());
  }
  std::vector<PlacedBlock> blocks;
  blocks.reserve(numbers.size());
  for (const int number : numbers)
    blocks.push_back({&rank.blocks[number], &(*states)[number], rank.parts.IsLayer(number)});
  PlacedStep step{layout, FrameworkRules::Of(layout.framework), fit, device_, model_.options};
  ASSIGN_OR_RETURN(step.stages,
                   CutStages(blocks, layout.pp * layout.vp, step.rules.balances_stages));
  return step;
}

absl::StatusOr<StepCost> StepPricer::Price(const ShapeMap& shapes, const TrainingLayout& layout,
                                           Request request) {
  RETURN_IF_ERROR(CheckLayout(layout));
  const Type fed = FedType(shapes);
  ASSIGN_OR_RETURN(const RankPrice* rank, PriceRank(shapes, layout));
  ASSIGN_OR_RETURN(
      PlacedStep step,
      Place(*rank, layout,
            request.fit != nullptr ? *request.fit : FrameworkFit::Of(layout.framework)));
  StepCost cost{.layout = layout, .is_measured = true};
  const int64_t ranks = layout.gpus() / layout.pp;
  for (int64_t place = 0; place < layout.pp; ++place) {
    const RankMemory rank_memory = MemoryOfRank(step, place);
    const StepMemory& memory = rank_memory;
    if (memory.total_bytes() > cost.memory.total_bytes()) cost.memory = memory;
    step.crowding = std::max(step.crowding, rank_memory.crowding);
    cost.stages.push_back({place * ranks, ranks, 0, memory});
  }
  cost.fits = device_.Holds(cost.memory.total_bytes());
  // What does not fit is priced as if the cards were large enough.
  if (!cost.fits) step.crowding = 0;
  ScheduledStep scheduled = ScheduleStep(step, request.with_timelines);
  cost.time = scheduled.time, cost.all_reduce_us = scheduled.exchanges_us;
  for (int64_t place = 0; place < layout.pp; ++place)
    cost.stages[place].timeline = std::move(scheduled.timelines[place]);
  double flops = 0;
  Ints layers;
  for (const StageBlocks& stage : step.stages) {
    const int64_t place = std::ssize(layers) % layout.pp;
    cost.stages[place].layers += layers.emplace_back(CountLayers(stage));
    for (const PlacedBlock& block : stage) {
      flops += block.price->model_flops;
      cost.is_measured &= block.states->is_measured;
      cost.buckets += int{place == scheduled.busiest && block.states->reduce_us > 0};
      for (const BlockWeight& weight : block.price->weights) {
        if (weight.is_tied) continue;
        cost.parameters += weight.whole_elements;
        if (weight.is_trained) cost.trained_parameters += weight.whole_elements;
      }
    }
  }
  cost.CountSamples(fed);
  cost.SetUtilization(flops * Real(ranks) * Real(layout.micro_batches), device_);
  if (!request.with_timelines) return cost;
  const int64_t batch = fed.shape[0].value();
  cost.torchtitan_flags = TorchtitanFlags(layout, batch, std::reduce(layers.begin(), layers.end()));
  cost.megatron_flags = MegatronFlags(layout, batch, layers);
  return cost;
}

absl::StatusOr<std::pair<Graph, GraphCost>> StepPricer::KernelsOf(const ShapeMap& shapes,
                                                                  const StepCost& step) && {
  const TrainingLayout& layout = step.layout;
  ASSIGN_OR_RETURN(RankPrice * rank, PriceRank(shapes, layout));
  ASSIGN_OR_RETURN(const PlacedStep placed,
                   Place(*rank, layout, FrameworkFit::Of(layout.framework)));
  Ints runs(rank->blocks.size());
  for (size_t stage = ScheduleStep(placed, false).busiest; stage < placed.stages.size();
       stage += layout.pp) {
    for (const PlacedBlock& block : placed.stages[stage])
      runs[block.price - rank->blocks.data()] += layout.micro_batches;
  }
  GraphCost total;
  for (auto [node, cost] : rank->cost.nodes) {
    const int64_t count = runs[rank->parts.block[node->id()]];
    const double times = Real(count) * FittedShare(placed, *node);
    for (double* us :
         {&cost.time_us, &cost.low_us, &cost.high_us, &cost.compute_us, &cost.memory_us})
      *us *= times;
    for (int64_t* work : {&cost.work.macs, &cost.work.flops, &cost.work.bytes})
      *work = SaturatingMul(*work, count);
    total.Append(node, cost);
  }
  total.plan = std::move(rank->cost.plan);
  // About nine in ten of the published steps lie this near their price.
  constexpr double kSpread = 1.2;
  total.time_us = step.time.total_us(), total.low_us = total.time_us / kSpread;
  total.high_us = total.FirstUnknown() != nullptr ? INFINITY : total.time_us * kSpread;
  const StepMemory& memory = step.memory;
  total.weight_bytes = memory.weight_bytes;
  total.activation_bytes = memory.gradient_bytes + memory.optimizer_bytes + memory.activation_bytes;
  total.workspace_bytes = memory.workspace_bytes + memory.allocator_bytes + memory.library_bytes;
  return std::pair(std::move(rank->graph), std::move(total));
}

}  // namespace grapnel
