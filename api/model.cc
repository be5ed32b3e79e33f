#include "api/model.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/enum_names.h"
#include "base/memory.h"
#include "base/status.h"
#include "base/text.h"
#include "costs/estimator.h"
#include "formats/files.h"

namespace grapnel {
namespace {

std::string Canonical(const std::string& name) { return TensorName::Parse(name).ToString(); }

template <typename... Kinds>
Feed FeedOf(const std::string& name, const std::variant<Kinds...>& given) {
  const Tensor* tensor = std::get_if<Tensor>(&given);
  return {name, tensor != nullptr ? tensor->dtype() : DType::kUnknown};
}

// NumPy has no quantized type, so int8 stands for it.
absl::StatusOr<Tensor> AsInputType(const Node& input, const Tensor& tensor) {
  const DType dtype = input.output()->dtype();
  if (tensor.dtype() == dtype) return tensor;
  if (tensor.dtype() == DType::kI8 && dtype == DType::kQI8)
    return Tensor::Share(dtype, tensor.dims(), tensor.bytes());
  return Invalid("input ", Quoted(input.As<op::Input>()->tensor), " is ", NameOf(dtype),
                 ", but is fed ", NameOf(tensor.dtype()));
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

absl::Status ApplyRequest(const ModelRequest& request, Model& model) {
  std::vector<Feed> feeds;
  feeds.reserve(request.feeds.size() + request.bindings.size());
  for (const auto& [name, given] : request.feeds) feeds.push_back(FeedOf(name, given));
  for (const auto& [name, given] : request.bindings) feeds.push_back(FeedOf(name, given));
  RETURN_IF_ERROR(SelectInterface(model.graph, feeds, request.fetches));
  const auto input_for = [&](const std::string& name) -> absl::StatusOr<Node*> {
    if (Node* input = FindInput(model.graph, Canonical(name))) return input;
    return Invalid(Quoted(name), " is another name for an input; feed that instead");
  };
  for (const auto& [name, given] : request.feeds) {
    ASSIGN_OR_RETURN(const Node* input, input_for(name));
    if (const Shape* shape = std::get_if<Shape>(&given)) model.shapes[Canonical(name)] = *shape;
    if (const Tensor* tensor = std::get_if<Tensor>(&given)) {
      ASSIGN_OR_RETURN(model.values[Canonical(name)], AsInputType(*input, *tensor));
      model.shapes[Canonical(name)] = tensor->dims();
    }
  }
  for (const auto& [name, given] : request.bindings) {
    ASSIGN_OR_RETURN(Node * input, input_for(name));
    ASSIGN_OR_RETURN(const Tensor value, BoundValue(*input, given));
    RETURN_IF_ERROR(BindInput(model.graph, input, value));
  }
  if (model.shapes.empty()) return absl::OkStatus();
  Graph trial = model.graph.Clone();
  return PinShapes(trial, model.shapes);
}

std::string FeedFlag(const std::string& tensor, const Shape& shape) {
  const auto append = [](std::string* text, Dim dim) {
    absl::StrAppend(text, dim.known() ? absl::StrCat(dim.value()) : "?");
  };
  return absl::StrCat("--feed ", Printable(tensor), "=",
                      shape.ranked() ? absl::StrJoin(shape.dims(), "x", append) : "SHAPE");
}

}  // namespace

absl::StatusOr<Model> LoadModel(const ModelRequest& request) {
  Model model;
  ASSIGN_OR_RETURN(model.graph, ReadModel(request.path));
  RETURN_IF_ERROR(Within(ApplyRequest(request, model), Printable(request.path)));
  return model;
}

absl::StatusOr<ShapeMap> ChooseShapes(const Model& model, UnknownSizes policy, Notes& notes) {
  const std::vector<Node*> inputs = model.graph.NodesOf<op::Input>();
  const auto lacks_batch = [](const Shape& shape) { return shape.rank() > 0 && !shape[0].known(); };
  Dim batch = 1;
  for (const Node* node : inputs) {
    const auto given = model.shapes.find(node->As<op::Input>()->tensor);
    if (given != model.shapes.end() && lacks_batch(node->output()->shape()))
      batch = given->second[0];
  }
  ShapeMap shapes = model.shapes;
  std::vector<std::string> assumed;
  std::string example;
  for (const Node* node : inputs) {
    const std::string& tensor = node->As<op::Input>()->tensor;
    if (shapes.contains(tensor) || !node->inputs().empty() || !node->used()) continue;
    const Shape& declared = node->output()->shape();
    Shape shape = declared;
    if (lacks_batch(shape)) shape.at(0) = batch;
    if (!shape.is_static() && policy == UnknownSizes::kAsk) {
      return Invalid("input ", Quoted(tensor), " has the shape ", declared.ToString(),
                     "; give its sizes with ", FeedFlag(tensor, shape));
    }
    if (shape.ranked()) shapes[tensor] = shape = AssumeSizes(shape);
    if (declared.is_static()) continue;
    assumed.push_back(
        absl::StrCat(Quoted(tensor), " as ", shape.ranked() ? shape.ToString() : "unknown"));
    if (example.empty()) example = FeedFlag(tensor, shape);
  }
  constexpr size_t kMaxListed = 4;
  if (assumed.size() > kMaxListed) {
    assumed[kMaxListed - 1] =
        absl::StrCat("and likewise ", assumed.size() - kMaxListed + 1, " more");
    assumed.resize(kMaxListed);
  }
  if (!assumed.empty()) {
    notes.push_back(absl::StrCat("unknown batch or sizes: taking ", absl::StrJoin(assumed, ", "),
                                 "; choose with ", example));
  }
  return shapes;
}

}  // namespace grapnel
