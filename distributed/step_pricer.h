#ifndef GRAPNEL_DISTRIBUTED_STEP_PRICER_H_
#define GRAPNEL_DISTRIBUTED_STEP_PRICER_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "distributed/prices/stages.h"
#include "distributed/step_cost.h"
#include "distributed/trained_model.h"

namespace grapnel {

// Prices one model's step on one kind of card, in any number of layouts.
//
// One rank's step is derived and priced as a graph, with the collectives of tensor, context and
// expert parallelism in it, and summed by block. So are the graphs that gather, reduce and update
// each block's weights. The pipeline is then a schedule over those prices. Layouts that share a
// graph share its price, so most of them cost only their schedule.
class StepPricer {
 public:
  // The device is a card. The options may stand for its links.
  StepPricer(TrainedModel model, Device device, const DistributedOptions& options);

  const Device& device() const { return device_; }
  const TrainedModel& model() const { return model_; }
  // The model's first input, in one micro-batch of these shapes. Without one, it is one sample.
  Type FedType(const ShapeMap& shapes) const;

  // With the runtime of the layout's framework, unless the device names PyTorch's or a trainer's.
  Device DeviceFor(const TrainingLayout& layout) const;

  struct Request {
    const FrameworkFit* fit = nullptr;  // By default it is the framework's own.
    bool with_timelines = true;
  };
  absl::StatusOr<StepCost> Price(const ShapeMap& shapes, const TrainingLayout& layout,
                                 Request request);

  // One rank's graph, with each node's cost times how often the busiest card runs it in a step. The
  // totals are the step's. This ends the pricer's use, since it gives its graph away.
  absl::StatusOr<std::pair<Graph, GraphCost>> KernelsOf(const ShapeMap& shapes,
                                                        const StepCost& step) &&;

 private:
  absl::StatusOr<RankPrice*> PriceRank(const ShapeMap& shapes, const TrainingLayout& layout);
  absl::StatusOr<const std::vector<BlockStates>*> PriceStates(const RankPrice& rank,
                                                              const TrainingLayout& layout);
  absl::StatusOr<PlacedStep> Place(const RankPrice& rank, const TrainingLayout& layout,
                                   const FrameworkFit& fit);

  TrainedModel model_;
  Device device_;
  // Each is by all that it depends on. Failures are kept too.
  std::map<std::string, absl::StatusOr<std::vector<RankStep>>> steps_;
  std::map<std::string, absl::StatusOr<RankPrice>> prices_;
  std::map<Ints, std::vector<BlockStates>> states_;
};

}  // namespace grapnel

#endif  // GRAPNEL_DISTRIBUTED_STEP_PRICER_H_
