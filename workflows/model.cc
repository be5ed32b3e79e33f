#include "workflows/model.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/enum_names.h"
#include "base/memory.h"
#include "base/status.h"
#include "base/suggestions.h"
#include "base/text.h"
#include "formats/files.h"
#include "graph/editing/nesting.h"
#include "plan/memory/schedule.h"
#include "workflows/sizes/input_shapes.h"
#include "workflows/sizes/measured_sizes.h"
#include "workflows/weights.h"

namespace grapnel {
namespace {

template <typename... Kinds>
Feed FeedOf(const std::string& name, const std::variant<Kinds...>& given) {
  const Tensor* tensor = std::get_if<Tensor>(&given);
  return {name, tensor != nullptr ? tensor->dtype() : DType::kUnknown};
}

absl::StatusOr<Tensor> BoundValue(const Node& input, const std::variant<double, Tensor>& given) {
  if (const Tensor* tensor = std::get_if<Tensor>(&given)) return AsInputType(input, *tensor);
  const Shape shape = input.output()->shape().ranked() ? input.output()->shape() : Shape::Scalar();
  if (!shape.is_static())
    return Invalid(input.Label(), " is ", shape.ToString(), ", so bind it to a .npy file");
  const double number = std::get<double>(given);
  const DType dtype = input.output()->dtype();
  if (!IsFloat(dtype) && Tensor::Scalar(dtype, number).FirstReal() != number) {
    return Invalid(input.Label(), " is ", NameOf(dtype), ", which cannot hold ", number);
  }
  RETURN_IF_ERROR(CheckFitsInMemory(shape.elements().value() * 2 * sizeof(double)));
  return Tensor::FromReals(dtype, shape.sizes(), std::vector(shape.elements().value(), number));
}

// An input that goes by a key answers to its tensor's name too.
void UseKey(const Graph& graph, std::string& name) {
  const Node* node = graph.Find(CanonicalName(graph, name));
  if (graph.source.dialect.has_input_keys && node != nullptr && node->Is<op::Input>() &&
      FindInput(graph, CanonicalName(graph, name)) == nullptr)
    name = node->As<op::Input>()->tensor;
}

std::set<std::string> InnerTensorsOf(const Graph& loaded) {
  std::set<std::string> names;
  if (!loaded.source.dialect.names_each_output) return names;
  for (const Node* node : loaded.nodes()) {
    for (int i = 0; i < node->output_count(); ++i) {
      if (node->output(i)->aliases.empty()) names.insert(node->output(i)->name());
    }
  }
  return names;
}

absl::Status ApplyRequest(ModelRequest request, Model& model) {
  model.inner_tensors = std::make_shared<std::set<std::string>>(InnerTensorsOf(model.graph));
  for (auto& [name, given] : request.feeds) UseKey(model.graph, name);
  for (auto& [name, given] : request.bindings) UseKey(model.graph, name);
  std::vector<Feed> feeds;
  feeds.reserve(request.feeds.size() + request.bindings.size());
  for (const auto& [name, given] : request.feeds) feeds.push_back(FeedOf(name, given));
  for (const auto& [name, given] : request.bindings) feeds.push_back(FeedOf(name, given));
  RETURN_IF_ERROR(SelectInterface(model.graph, feeds, request.fetches));
  for (const auto& [name, given] : request.feeds) RETURN_IF_ERROR(SetFeed(model, name, given));
  for (const auto& [name, given] : request.bindings) {
    ASSIGN_OR_RETURN(Node * input, InputNamed(model.graph, name));
    ASSIGN_OR_RETURN(const Tensor value, BoundValue(*input, given));
    RETURN_IF_ERROR(BindInput(model.graph, input, value));
  }
  return CheckFeeds(model);
}

}  // namespace

absl::StatusOr<Tensor> AsInputType(const Node& input, const Tensor& tensor) {
  const DType dtype = input.output()->dtype();
  if (tensor.dtype() == dtype) return tensor;
  if (tensor.dtype() == DType::kI8 && dtype == DType::kQI8)
    return Tensor::Share(dtype, tensor.dims(), tensor.bytes());
  if (tensor.dtype() == DType::kF32 && dtype == DType::kBf16)
    return Tensor::FromReals(dtype, tensor.dims(), tensor.ToReals());
  return Invalid("input ", Quoted(input.As<op::Input>()->tensor), " is ", NameOf(dtype),
                 ", but is fed ", NameOf(tensor.dtype()));
}

absl::StatusOr<Node*> InputNamed(const Graph& graph, std::string name) {
  UseKey(graph, name);
  if (Node* input = FindInput(graph, CanonicalName(graph, name))) return input;
  std::vector<std::string> names;
  for (const Node* input : graph.NodesOf<op::Input>())
    names.push_back(input->As<op::Input>()->tensor);
  const std::string nearest = DidYouMean(name, names);
  for (std::string& known : names) known = Quoted(known);
  // A training step has hundreds.
  constexpr size_t kMostListed = 12;
  if (names.size() > kMostListed) names.resize(kMostListed), names.emplace_back("...");
  return Invalid(Quoted(name), " is not among the inputs: ", absl::StrJoin(names, ", "), nearest);
}

absl::Status SetFeed(Model& model, std::string name,
                     const std::variant<std::monostate, Shape, Tensor>& given) {
  ASSIGN_OR_RETURN(const Node* input, InputNamed(model.graph, name));
  name = input->As<op::Input>()->tensor;
  if (const Shape* shape = std::get_if<Shape>(&given)) {
    model.shapes[name] = *shape;
    model.values.erase(name);
  }
  if (const Tensor* tensor = std::get_if<Tensor>(&given)) {
    ASSIGN_OR_RETURN(model.values[name], AsInputType(*input, *tensor));
    model.shapes[name] = tensor->dims();
  }
  return absl::OkStatus();
}

absl::Status CheckFeeds(const Model& model) {
  ASSIGN_OR_RETURN(const ShapeMap shapes, GivenShapes(model));
  if (shapes.empty()) return absl::OkStatus();
  Graph trial = model.graph.Clone();
  return PinShapes(trial, shapes);
}

absl::StatusOr<Model> LoadModel(ModelRequest request, Notes& notes) {
  const ReadOptions options{request.signature,
                            request.use == ModelRequest::kStep && request.fetches.empty(),
                            request.use == ModelRequest::kValues,
                            request.extensions.rules.ops,
                            request.tags,
                            request.use == ModelRequest::kShapes,
                            request.lent_data};
  ASSIGN_OR_RETURN(ModelFile file, request.bytes ? ParseModel(*request.bytes, request.path, options)
                                                 : ReadModel(request.path, options));
  std::ranges::copy(file.notes, std::back_inserter(notes));
  const bool is_native = file.is_native || !file.graph.source.dialect.is_written;
  Model model{.graph = std::move(file.graph),
              .data_files = std::move(file.data_files),
              .format = is_native ? ModelFormat::kNative : ModelFormat::kStandard,
              .extensions = request.extensions,
              .dims = request.dims,
              .trips = request.trips,
              .file = std::move(file.summary),
              .page_title = request.page_title};
  if (request.fetches.empty()) model.step_ends = std::move(file.step_ends);
  if (request.use != ModelRequest::kValues && !MayNeedMeasuring(model.graph))
    RETURN_IF_ERROR(StripWeightsIfLarge(model.graph));
  if (request.complete) RETURN_IF_ERROR(request.complete(model.graph, request));
  RETURN_IF_ERROR(Within(ApplyRequest(request, model), Printable(request.path)));
  model.nodes = file.nodes > 0 ? file.nodes : model.graph.size();
  return model;
}

}  // namespace grapnel
