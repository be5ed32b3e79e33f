#include "distributed/graphs/rank_step.h"

#include <algorithm>

#include "base/status.h"
#include "graph/editing/expression.h"
#include "optimizers/pipeline.h"
#include "optimizers/training/adapters.h"
#include "optimizers/training/token_loss.h"

namespace grapnel {
namespace {

// The adapters are added before the model is sharded, so that the rules split them too.
absl::StatusOr<Graph> WithAdapters(const Graph& forward, const ShapeMap& shapes,
                                   TrainingOptions& options) {
  ASSIGN_OR_RETURN(Graph adapted, Specialize(forward, shapes, {}));
  for (const Node* stored : adapted.NodesOf<op::Constant>())
    options.is_trained[stored->name()] = false;
  ASSIGN_OR_RETURN(const std::vector<Node*> adapters,
                   AddAdapters(adapted, std::exchange(options.lora_rank, 0)));
  for (const Node* adapter : adapters) options.is_trained[adapter->name()] = true;
  return adapted;
}

// The positions of the whole axis that a rank holds, when it holds `size` of them.
absl::StatusOr<Ints> HeldPositions(TensorPlacement::Split split, int64_t size, int64_t place) {
  int64_t whole = size;
  for (const RankGroup& group : split.groups) whole *= group.ranks;
  if (split.whole > 0) whole = split.whole;
  split.axis = 0;
  ASSIGN_OR_RETURN(const Tensor part,
                   TensorPlacement{{split}}.PartOf(
                       Tensor::FromInts(DType::kI64, {whole}, Iota(0, whole)), place));
  return part.ToInts();
}

absl::Status AddLossOfRank(RankStep& step, int64_t place) {
  ASSIGN_OR_RETURN(const Node* output, LogitsOf(step.stage.graph));
  const Shape& logits = output->input(0)->shape();
  if (!logits.is_static()) return Invalid("the sizes of its logits are not known");
  Ints labels = {logits[0].value(), logits[1].value()};
  LogitsPart part;
  for (const TensorPlacement::Split& split :
       step.stage.outputs[output->As<op::Output>()->tensor].splits) {
    if (split.axis == 0) continue;  // Each replica has a batch of its own.
    ASSIGN_OR_RETURN(Ints held, HeldPositions(split, logits[split.axis].value(), place));
    for (const RankGroup& group : split.groups) {
      if (split.axis == 2) part.word_sums.push_back(group.Exchange(CollectiveKind::kAllReduce));
      if (split.axis == 1) labels[1] *= group.ranks, step.seed *= static_cast<double>(group.ranks);
    }
    if (split.axis == 2) part.first_word = held.front();
    if (split.axis == 1) part.positions = std::move(held);
  }
  part.labels = labels;
  return AddTokenLoss(step.stage.graph, part);
}

}  // namespace

absl::StatusOr<std::pair<Graph, StepBlocks>> RankStep::Finish(const CheckpointRules& rules) const {
  // Without a shape, the gradient of an output would become its default.
  ShapeMap fed;
  for (const Node* output : stage.graph.NodesOf<op::Output>()) {
    const std::string name = output->As<op::Output>()->tensor + ".grad";
    const Node* seed = FindInput(stage.graph, name, /*search=*/false);
    if (seed != nullptr && !IsZeroUnlessFed(*seed) && seed->output()->shape().is_static())
      fed[name] = seed->output()->shape();
  }
  ASSIGN_OR_RETURN(Graph step, SpecializeToPrice(stage.graph, fed, {}, {}));
  // This only cleans up. What a framework fuses is in its runtime's table.
  const PipelineOptions cleanup{.target = Target::kCpu,
                                .device = DataSheetGpu(Precision::kFp32),
                                .disabled = {"unfuse", "fuse_norms", "fuse_attention"},
                                .stage = Stage::kBeforeGradients};
  RETURN_IF_ERROR(RunPipeline(step, cleanup).status());
  ASSIGN_OR_RETURN(StepBlocks blocks, ApplyCheckpoints(step, rules));
  return std::pair(std::move(step), std::move(blocks));
}

absl::StatusOr<std::vector<RankStep>> DeriveRankSteps(const Graph& forward, const ShapeMap& shapes,
                                                      TrainingOptions options,
                                                      const Parallelism& layout, int64_t place,
                                                      ShardOptions sharding) {
  RETURN_IF_ERROR(options.Validate());
  options.optimizer.reset();
  options.weight_decay = options.max_gradient_norm = 0;
  Graph adapted;
  const Graph& model = options.lora_rank > 0 ? adapted : forward;
  if (options.lora_rank > 0) {
    ASSIGN_OR_RETURN(adapted, WithAdapters(forward, shapes, options));
  }
  sharding.leaves_outputs_split = AsksForTokenLoss(model, options);
  std::vector<ShardedStage> stages(1);
  if (layout.cards() == layout.dp && layout.ep == 1) {
    ASSIGN_OR_RETURN(stages[0].graph, Specialize(model, shapes, {}));
  } else {
    ASSIGN_OR_RETURN(const Sharder sharder, Sharder::Of(model, shapes));
    ASSIGN_OR_RETURN(stages, sharder.Shard(layout, place, sharding));
    for (ShardedStage& stage : stages) {
      ASSIGN_OR_RETURN(const ShapeMap parts, stage.InputShapes(shapes));
      ASSIGN_OR_RETURN(stage.graph, Specialize(stage.graph, parts, {}));
      for (const Node* constant : stage.graph.NodesOf<op::Constant>()) {
        if (model.Find(constant->name()) == nullptr) options.is_trained[constant->name()] = false;
      }
    }
  }
  std::vector<RankStep> steps;
  for (ShardedStage& sharded : stages) {
    RankStep& step =
        steps.emplace_back(std::move(sharded), 1.0 / static_cast<double>(layout.tp * layout.cp));
    ShardedStage& stage = step.stage;
    RETURN_IF_ERROR(MarkLayers(stage.graph, stage.received));
    // Otherwise a graph that was built of fused attention would keep it.
    stage.graph.source.dialect.has_standard_bodies &= options.fuses_attention;
    TrainingOptions own = options;
    own.received = stage.received;
    if (steps.size() < stages.size()) {
      own.losses.clear();
      own.fed_outputs = stage.sent;
    } else if (sharding.leaves_outputs_split) {
      RETURN_IF_ERROR(AddLossOfRank(step, place));
    }
    ASSIGN_OR_RETURN(stage.graph, DeriveStep(stage.graph, {}, own));
  }
  return steps;
}

}  // namespace grapnel
