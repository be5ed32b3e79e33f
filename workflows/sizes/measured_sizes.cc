#include "workflows/sizes/measured_sizes.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"
#include "costs/estimator.h"
#include "plan/memory/schedule.h"
#include "runtime/random_feeds.h"
#include "runtime/session.h"

namespace grapnel {
namespace {

class Measurer {
 public:
  Measurer(const Model& model, ShapeMap shapes)
      : graph_(model.graph.Clone()), shapes_(std::move(shapes)), feeds_(model.values) {}

  absl::StatusOr<Tensor> ValueOf(const std::string& tensor) {
    constexpr int64_t kMostFlops = 200'000'000'000, kMostTrips = 1 << 14;
    if (runs_left_-- <= 0) return Unsupported("it has run often enough");
    if (!is_specialized_) {
      ASSIGN_OR_RETURN(graph_, Specialize(graph_, shapes_, feeds_));
      RETURN_IF_ERROR(FillRandomFeeds(graph_, shapes_, feeds_, {.gentle = true}));
      is_specialized_ = true;
    }
    Graph part = graph_.Clone();
    const std::vector<Node*> outputs = part.NodesOf<op::Output>();
    const TensorName name = TensorName::Parse(tensor);
    Node* node = part.Find(name.node);
    if (node == nullptr || name.index >= node->output_count()) return Unsupported("it is gone");
    RETURN_IF_ERROR(AddOutput(part, "^size", node->output(name.index)));
    for (Node* output : outputs) part.RemoveIfUnused(output);
    const SessionOptions options{.winograd = false};
    ASSIGN_OR_RETURN(const GraphCost cost,
                     Estimator(options.device(), Estimator::kAssume).Price(part));
    if (cost.work.flops > kMostFlops) return Unsupported("it would take too long");
    ASSIGN_OR_RETURN(const std::unique_ptr<Session> session, Session::Over(part, options));
    ASSIGN_OR_RETURN(const TensorMap results, session->Run(feeds_, {.most_trips = kMostTrips}));
    const Tensor& value = results.at("^size");
    return IsFloat(value.dtype()) ? Tensor::FromReals(value.dtype(), value.dims(), value.ToReals())
                                  : Tensor::FromInts(value.dtype(), value.dims(), value.ToInts());
  }

 private:
  Graph graph_;
  ShapeMap shapes_;
  TensorMap feeds_;
  bool is_specialized_ = false;
  int runs_left_ = 8;
};

}  // namespace

bool MayNeedMeasuring(const Graph& graph) {
  constexpr int64_t kMostWeightBytes = int64_t{1} << 30;
  const auto makes_indices = [](const Node* cast) {
    return IsFloat(cast->input(0)->dtype()) && IsIndex(cast->output()->dtype());
  };
  return std::ranges::any_of(graph.NodesOf<op::Cast>(), makes_indices) &&
         WeightBytes(graph) <= kMostWeightBytes &&
         std::ranges::none_of(graph.NodesOf<op::Constant>(), [](const Node* node) {
           return node->As<op::Constant>()->value.stripped();
         });
}

decltype(Assumptions::measure) SizeMeasurer(const Model& model, const ShapeMap& shapes,
                                            Notes& notes) {
  if (!MayNeedMeasuring(model.graph)) return nullptr;
  const bool is_fed = model.values.size() >= shapes.size();
  return [measurer = std::make_shared<Measurer>(model, shapes), is_fed, &notes,
          first_note = notes.size()](const std::string& tensor) -> std::optional<Tensor> {
    const absl::StatusOr<Tensor> value = measurer->ValueOf(tensor);
    if (!value.ok()) return std::nullopt;
    if (notes.size() == first_note && value->elements() > 0) {
      notes.push_back(absl::StrCat(
          "the sizes after ", Quoted(tensor), " depend on data: it is ", value->FirstReal(),
          value->elements() > 1 ? ", ..." : "",
          is_fed ? " on these inputs" : " on random inputs; --feed NAME=FILE.npy gives real ones"));
    }
    return *value;
  };
}

}  // namespace grapnel
