#include "workflows/layouts.h"

#include <algorithm>

#include "base/status.h"
#include "costs/gpu/collectives.h"
#include "graph/step.h"
#include "optimizers/sharding/shard.h"
#include "workflows/sizes/input_shapes.h"
#include "workflows/weights.h"

namespace grapnel {
namespace {

absl::StatusOr<Parallelism> ForwardLayoutOf(const Model& model) {
  if (model.forward || IsTrainingStep(model.graph))
    return Invalid("a training step takes its layout when it is derived, with its other options");
  if (model.layout == "auto")
    return Invalid(
        "the layout 'auto' is for --train; `grapnel capacity` searches those for serving");
  ASSIGN_OR_RETURN(const Parallelism layout, Parallelism::Parse(model.layout));
  if (layout.interleave > 1) return Invalid("vp interleaves micro-batches, so it needs --train");
  return layout;
}

absl::StatusOr<Model> ModelOfStage(ShardedStage& stage, const Model& whole,
                                   const ShapeMap& shapes) {
  ASSIGN_OR_RETURN(ShapeMap own_shapes, stage.InputShapes(shapes));
  Model part{.graph = std::move(stage.graph),
             .shapes = std::move(own_shapes),
             .extensions = whole.extensions,
             .trips = whole.trips,
             .max_bytes = whole.max_bytes};
  // A fed value may decide a size or a branch. One that is split among the ranks does neither.
  for (const auto& [name, value] : whole.values) {
    const auto shape = part.shapes.find(name);
    if (shape != part.shapes.end() && shape->second == Shape(value.dims()))
      part.values[name] = value;
  }
  return part;
}

// Each card gets its part from the card in the same place of the stage before.
double ReceiveTime(const std::vector<std::string>& received, const PricedModel& stage,
                   const Parallelism& layout) {
  const Device& device = stage.device;
  Transfer transfer{.exchange = Exchange::kSend,
                    .group = {2, layout.cards_per_stage()},
                    .in_server = device.runtime == Runtime::kServer};
  for (const std::string& name : received) {
    const Node* input = FindInput(stage.graph, name);
    if (input == nullptr) continue;
    const DType dtype = input->output()->dtype();
    const bool is_halved = IsFloat(dtype) && device.precision >= Precision::kFp16;
    transfer.bytes += static_cast<double>(input->output()->shape().elements().value()) *
                      static_cast<double>(is_halved ? 2 : SizeOf(dtype));
  }
  return PriceTransfer(*device.card, transfer, device.profile.get()).us;
}

double CollectiveTime(const GraphCost& cost) {
  double us = 0;
  for (const auto& [node, price] : cost.nodes) us += node->Is<op::Collective>() ? price.time_us : 0;
  return us;
}

}  // namespace

absl::Status SetLayout(Model& model, const std::string& layout) {
  model.layout = layout;
  return ForwardLayoutOf(model).status();
}

absl::StatusOr<PricedModel> PriceInLayout(Model model, const Device& device,
                                          const ExecutionOptions& options, Notes& notes,
                                          bool with_memory_curve) {
  LayoutCost layout;
  ASSIGN_OR_RETURN(layout.parallel, ForwardLayoutOf(model));
  if (!device.card) return Invalid("a layout needs a card for the device, as in --device h100");
  ASSIGN_OR_RETURN(const ShapeMap shapes, ChooseShapes(model, UnknownSizes::kAsk, notes));
  RETURN_IF_ERROR(StripWeightsIfLarge(model.graph));
  ASSIGN_OR_RETURN(const Sharder sharder, Sharder::Of(model.graph, shapes));
  ASSIGN_OR_RETURN(std::vector<ShardedStage> stages, sharder.Shard(layout.parallel));

  std::optional<PricedModel> fullest;
  Notes fullest_notes;
  double time_us = 0, low_us = 0, high_us = 0;
  for (ShardedStage& stage : stages) {
    ASSIGN_OR_RETURN(Model part, ModelOfStage(stage, model, shapes));
    Notes made;
    ASSIGN_OR_RETURN(PricedModel priced,
                     PriceModel(std::move(part), device, options, made, with_memory_curve));
    const GraphCost& cost = priced.cost;
    double wait_us = 0;
    if (!layout.stages.empty())
      wait_us = layout.stages.back().send_us = ReceiveTime(stage.received, priced, layout.parallel);
    time_us += wait_us + cost.time_us;
    low_us += wait_us + cost.low_us;
    high_us += wait_us + cost.high_us;
    layout.stages.push_back({.layers = stage.layers,
                             .time_us = cost.time_us,
                             .collective_us = CollectiveTime(cost),
                             .peak_bytes = cost.peak_bytes()});
    if (fullest && fullest->cost.peak_bytes() >= cost.peak_bytes()) continue;
    layout.fullest = layout.stages.size() - 1;
    fullest = std::move(priced);
    fullest_notes = std::move(made);
  }
  std::ranges::move(fullest_notes, std::back_inserter(notes));
  fullest->cost.time_us = time_us;
  fullest->cost.low_us = low_us;
  fullest->cost.high_us = high_us;
  fullest->layout = std::move(layout);
  return *std::move(fullest);
}

}  // namespace grapnel
