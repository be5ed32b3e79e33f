#include "optimizers/sharding/shard.h"

#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "graph/step.h"
#include "optimizers/sharding/shares.h"
#include "optimizers/sharding/stage_writer.h"
#include "optimizers/sharding/study.h"

namespace grapnel {
namespace {

using ShapesByName = std::map<std::string, Shape>;

absl::Status CheckSequence(const sharding::Study& study, const Parallelism& layout) {
  const int64_t parts = layout.cp * (layout.sp ? layout.tp : 1);
  if (parts == 1) return absl::OkStatus();
  RETURN_IF_ERROR(study.sequence_refusal);
  if (study.sequence.known() && study.sequence != 1 && study.sequence.value() % parts != 0) {
    return Invalid("it splits a sequence into ", parts, " parts, which do not divide ",
                   study.sequence.value(), " tokens");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<ShardedStage>> WriteStages(const sharding::Study& study,
                                                      const Parallelism& layout, int64_t place,
                                                      const ShardOptions& options) {
  RETURN_IF_ERROR(layout.Validate());
  if (place < 0 || place >= layout.cards_per_stage()) return Invalid("it has no place ", place);
  std::vector<ShardedStage> stages;
  // Plain replicas take any graph.
  if (layout.cards() == layout.dp && layout.ep * layout.expert_tp() == 1) {
    stages.push_back({study.graph.Clone(), std::ssize(study.layers)});
    return stages;
  }
  RETURN_IF_ERROR(study.refusal);
  if (layout.tp > 1) RETURN_IF_ERROR(study.tensor_refusal);
  sharding::Shares shares(study, layout, place);
  RETURN_IF_ERROR(shares.Check());
  RETURN_IF_ERROR(CheckSequence(study, layout));
  ASSIGN_OR_RETURN(const std::vector<int> ends,
                   sharding::EndsOfStages(study, layout.stages(), options.equal_layers));
  std::vector<sharding::Crossing> crossings;
  for (int begin = 0; const int end : ends) {
    sharding::StageWriter writer(study, shares, options, std::ssize(stages));
    ASSIGN_OR_RETURN(ShardedStage stage,
                     std::move(writer).Write(std::exchange(begin, end), end, crossings));
    stages.push_back(std::move(stage));
  }
  return stages;
}

absl::StatusOr<Dim> ReceivedSize(const ShardedStage::Size& formula, const ShapesByName& whole) {
  Dim size = formula.factor;
  for (const auto& [input, axis] : formula.axes) {
    const auto given = whole.find(input);
    if (given == whole.end() || axis >= given->second.rank())
      return Invalid("a later stage needs the shape of input ", Quoted(input));
    size = size * given->second[axis];
  }
  if (size.known() && size.value() % formula.divisor != 0)
    return Invalid("an axis of ", size.value(), " does not divide among ", formula.divisor,
                   " ranks");
  return ExactQuotient(size, formula.divisor);
}

}  // namespace

absl::StatusOr<ShapesByName> ShardedStage::InputShapes(const ShapesByName& whole) const {
  ShapesByName shapes;
  for (const Node* node : graph.NodesOf<op::Input>()) {
    const std::string& name = node->As<op::Input>()->tensor;
    if (const auto formulas = received_sizes.find(name); formulas != received_sizes.end()) {
      Dims dims;
      for (const Size& formula : formulas->second) {
        ASSIGN_OR_RETURN(dims.emplace_back(), ReceivedSize(formula, whole));
      }
      shapes[name] = dims;
    } else if (const auto given = whole.find(name); given != whole.end()) {
      const auto placed = inputs.find(name);
      shapes[name] =
          placed != inputs.end() ? placed->second.ShapeOfPart(given->second) : given->second;
    }
  }
  return shapes;
}

absl::StatusOr<Sharder> Sharder::OfSpecialized(Graph specialized) {
  if (IsTrainingStep(specialized))
    return Invalid("it is a training step, and only a forward model is sharded");
  ASSIGN_OR_RETURN(sharding::Study study, sharding::Study::Of(std::move(specialized)));
  Sharder sharder;
  sharder.study_ = std::make_shared<const sharding::Study>(std::move(study));
  return sharder;
}

absl::StatusOr<std::vector<ShardedStage>> Sharder::Shard(const Parallelism& layout, int64_t place,
                                                         const ShardOptions& options) const {
  return Within(WriteStages(*study_, layout, place, options), "the layout ", layout.ToString());
}

}  // namespace grapnel
