#include "workflows/sizes/size_pricer.h"

#include <algorithm>

#include "base/status.h"
#include "graph/op_traits.h"
#include "workflows/price.h"
#include "workflows/sharded_step.h"
#include "workflows/sizes/measured_sizes.h"
#include "workflows/sizes/size_pattern.h"
#include "workflows/training.h"

namespace grapnel {
namespace {

using GivenFeed = decltype(ModelRequest::feeds)::value_type::second_type;

// Empty for a feed that gives only its name.
std::optional<Shape> ShapeOfFeed(const GivenFeed& feed) {
  if (const Tensor* tensor = std::get_if<Tensor>(&feed)) return tensor->type().shape;
  const Shape* shape = std::get_if<Shape>(&feed);
  return shape != nullptr ? std::optional(*shape) : std::nullopt;
}

// The price of a step on several cards, or of one that is made to fit, is more than a graph's sum.
bool IsSumOfOneGraph(const Model& model) {
  return !model.max_bytes && model.layout.empty() && !IsShardedStep(model) &&
         (!model.forward || model.forward->request.parallel.gpus == 1);
}

}  // namespace

absl::StatusOr<Model> WithSizes(const Model& model, const SizeRequest& request) {
  Model sized = model.Clone();
  for (const auto& [name, size] : request.dims) sized.dims[name] = size;
  for (const auto& [name, given] : request.feeds) RETURN_IF_ERROR(SetFeed(sized, name, given));
  RETURN_IF_ERROR(CheckFeeds(sized));
  return sized;
}

SizePricer::SizePricer(std::shared_ptr<const Model> model, Device device, ExecutionOptions options)
    : model_(std::move(model)),
      device_(std::move(device)),
      options_(std::move(options)),
      is_resizable_(IsSumOfOneGraph(*model_)),
      may_measure_(MayNeedMeasuring(model_->graph)) {
  for (const Node* node : model_->graph.NodesOf<op::Input>()) {
    const op::Input& input = *node->As<op::Input>();
    const InputAxes& axes = inputs_[input.tensor] = {node, SizeNames(input)};
    for (int axis = 0; axis < std::ssize(axes.names); ++axis)
      axis_of_name_.try_emplace(axes.names[axis], axis);
  }
}

const SizePricer::InputAxes* SizePricer::InputNamed(const std::string& name) const {
  if (const auto found = inputs_.find(name); found != inputs_.end()) return &found->second;
  const absl::StatusOr<Node*> node = grapnel::InputNamed(model_->graph, name);
  return node.ok() ? &inputs_.at((*node)->As<op::Input>()->tensor) : nullptr;
}

std::optional<SizePricer::Point> SizePricer::PointOf(const SizeRequest& request,
                                                     bool varies_only_batch) const {
  std::string key;
  std::vector<GivenSize> given;
  for (const auto& [name, size] : request.dims) {
    const auto axis = axis_of_name_.find(name);
    if (axis == axis_of_name_.end() || size < 0) return std::nullopt;
    absl::StrAppend(&key, name.size(), "=", name);
    given.push_back({size, axis->second, name, /*is_open=*/true});
  }
  for (const auto& [name, feed] : request.feeds) {
    const InputAxes* input = InputNamed(name);
    const Tensor* tensor = std::get_if<Tensor>(&feed);
    if (input == nullptr || (tensor != nullptr && !AsInputType(*input->node, *tensor).ok()))
      return std::nullopt;
    const std::optional<Shape> shape = ShapeOfFeed(feed);
    if (!shape) continue;
    if (!shape->is_static()) return std::nullopt;
    absl::StrAppend(&key, name.size(), ":", name, shape->rank(), ";");
    const Shape& declared = input->node->As<op::Input>()->type.shape;
    for (int axis = 0; axis < shape->rank(); ++axis) {
      GivenSize& size = given.emplace_back((*shape)[axis].value(), axis, "", /*is_open=*/true);
      if (axis < declared.rank())
        size.name = input->names[axis], size.is_open = !declared[axis].known();
    }
  }
  SizePattern pattern(given, varies_only_batch);
  pattern.AppendKey(key);
  Point point{{std::move(key), pattern.least()}, pattern.variables()};
  point.family.sample_at = [this, &request, pattern = std::move(pattern)](
                               const Ints& sizes, const ForcedChoices& forced) {
    absl::StatusOr<SizeSample> sample = Sample(request, pattern.NumbersAt(sizes), forced);
    if (sample.ok()) sample->sizes = sizes;
    return sample;
  };
  return point;
}

// `numbers` replace the request's own, in order. Its values are left out.
absl::StatusOr<SizeSample> SizePricer::Sample(const SizeRequest& request, const Ints& numbers,
                                              const ForcedChoices& forced) const {
  SizeRequest other{request.dims};
  auto next = numbers.begin();
  for (auto& [name, size] : other.dims) size = *next++;
  for (const auto& [name, feed] : request.feeds) {
    const std::optional<Shape> shape = ShapeOfFeed(feed);
    if (!shape) continue;
    other.feeds.emplace_back(name, Shape(Ints(next, next + shape->rank())));
    next += shape->rank();
  }
  ASSIGN_OR_RETURN(Model sized, WithSizes(*model_, other));
  ChoiceLog choices{forced};
  ExecutionOptions options = options_;
  // A card's runtime fuses whatever it can.
  if (!device_.runtime && is_resizable_) options.choices = &choices;
  ASSIGN_OR_RETURN(PricedModel priced, PriceWithoutRunning(std::move(sized), device_, options));
  return SizeSample{{},
                    std::move(priced.graph),
                    std::move(priced.device),
                    std::move(priced.cost),
                    std::move(choices)};
}

absl::StatusOr<CostTotals> SizePricer::Price(const SizeRequest& request) const {
  if (const std::optional<Point> point = PointOf(request, request.varies_only_batch)) {
    if (is_resizable_) {
      absl::StatusOr<CostTotals> quick = ranges_.QuickPrice(point->family, point->sizes);
      // A vision transformer may name its height and width, and yet take only one of each.
      if (absl::IsNotFound(quick.status()) && !request.varies_only_batch) {
        const Point batch = *PointOf(request, /*varies_only_batch=*/true);
        quick = ranges_.QuickPrice(batch.family, batch.sizes);
      }
      if (quick.ok()) return quick;
    }
    const std::shared_ptr<const SizeRanges::Full> full =
        ranges_.FullPrice(point->family, point->sizes);
    const bool has_values = std::ranges::any_of(request.feeds, [](const auto& feed) {
      return std::holds_alternative<Tensor>(feed.second);
    });
    if (full->is_plain || (!has_values && !may_measure_)) return full->totals;
  }
  ASSIGN_OR_RETURN(Model sized, WithSizes(*model_, request));
  Notes unread;
  ASSIGN_OR_RETURN(const PricedModel priced,
                   PriceModel(std::move(sized), device_, options_, unread));
  return CostTotals::Of(priced.cost);
}

bool SizePricer::KnowsToSuit(const SizeRequest& request) const {
  return std::ranges::any_of(std::array{false, true}, [&](bool varies_only_batch) {
    const std::optional<Point> point = PointOf(request, varies_only_batch);
    return point && ranges_.KnowsToSuit(point->family, point->sizes);
  });
}

}  // namespace grapnel
