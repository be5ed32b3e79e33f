#include "base/status.h"
#include "formats/dialects.h"
#include "formats/huggingface/decoder_parts.h"
#include "graph/editing/interface.h"
#include "graph/standard_bodies.h"

namespace grapnel::huggingface {
namespace {

absl::StatusOr<Tensor> Converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  if (tensor.stripped()) return Tensor::Stripped(dtype, tensor.dims());
  return Tensor::FromReals(dtype, tensor.dims(), tensor.ToReals());
}

}  // namespace

ModuleWriter::ModuleWriter(const Architecture& architecture, const DecoderOptions& chosen,
                           const WeightSource& source)
    : model(architecture), options(chosen), source_(source), build_(graph_, "inputs") {
  SetFormat(graph_, SourceFormat::kHuggingFace);
  graph_.source.header = model.config;
  graph_.source.storage = model.storage;
  if (!source) graph_.source.missing_weights = "it was built from a config alone";
}

ArrayBuilder& ModuleWriter::Enter(const std::string& module) {
  if (build_.status().ok()) build_ = ArrayBuilder(graph_, module);
  return build_;
}

Expr ModuleWriter::Input(const std::string& name, Type type, const std::string& size_names,
                         Value* otherwise) {
  op::Input input{.tensor = name, .type = std::move(type), .size_names = size_names};
  Node* node = build_.AddNode("input", std::move(input),
                              otherwise != nullptr ? Values{otherwise} : Values());
  if (node == nullptr) return build_.Of(nullptr);
  graph_.Rename(node, name);
  return build_.Of(node->output());
}

void ModuleWriter::Output(const std::string& name, Value* value) {
  if (build_.status().ok()) build_.Fail(AddOutput(graph_, name, value));
}

Expr ModuleWriter::Weight(const std::string& name, const Ints& dims, std::optional<DType> dtype) {
  if (!build_.status().ok()) return build_.Of(nullptr);
  if (const Node* tied = graph_.Find(name)) return build_.Of(tied->output());
  absl::StatusOr<Tensor> tensor =
      source_ ? source_(name, dims)
              : Within(Tensor::Stripped(dtype.value_or(model.dtype), dims), name);
  if (tensor.ok() && dtype) tensor = Converted(*tensor, *dtype);
  if (!tensor.ok()) return build_.Of(build_.Fail(tensor.status()));
  Value* value = graph_.AddConstant(name, *std::move(tensor));
  weights_.insert(value->node());
  return build_.Of(value);
}

Expr ModuleWriter::Matrix(const std::string& name, const Ints& dims) {
  return Weight(name, dims, options.weights);
}

Expr ModuleWriter::Vector(const std::string& name, const Ints& dims) {
  return Weight(name, dims, DType::kF32);
}

Expr ModuleWriter::Literal(const Tensor& value) {
  Value*& literal = literals_[absl::StrCat(value.type().ToString(), value.bytes().view)];
  if (literal == nullptr) literal = graph_.AddConstant("literal", value);
  return build_.Of(literal);
}

Expr ModuleWriter::List(const Ints& values) {
  return Literal(Tensor::FromInts(DType::kI64, {std::ssize(values)}, values));
}
Expr ModuleWriter::Index(int64_t value) {
  return Literal(Tensor::FromInts(DType::kI64, {}, {value}));
}
Expr ModuleWriter::Number(double value) { return Literal(Tensor::Scalar(DType::kF32, value)); }

Expr ModuleWriter::Reshape(Expr x, const Ints& sizes) {
  return x.Then(op::Reshape{.zero_copies = true}, {List(sizes)});
}

Expr ModuleWriter::Part(Expr x, int axis, int64_t begin, int64_t size) {
  if (!build_.status().ok()) return x;
  Ints begins(x.Rank(), 0), sizes(x.Rank(), -1);
  begins[axis] = begin, sizes[axis] = size;
  return x.Then(op::Slice{}, {List(begins), List(sizes)});
}

Expr ModuleWriter::Linear(const std::string& module, Expr x, int64_t outputs, bool has_bias) {
  if (!Enter(module).status().ok()) return x;
  const int64_t inputs = x.shape().dims().back().value();
  const Expr weights =
      Matrix(module + ".weight", model.has_conv1d ? Ints{inputs, outputs} : Ints{outputs, inputs});
  const Expr y = x.MatMul(weights.As(DType::kF32), /*transposes_other=*/!model.has_conv1d);
  return has_bias ? y.Then(op::BiasAdd{}, {Vector(module + ".bias", {outputs})}) : y;
}

Expr ModuleWriter::Norm(const std::string& module, Expr x, double epsilon) {
  if (!Enter(module).status().ok()) return x;
  const int64_t size = x.shape().dims().back().value();
  const Expr scale = Vector(module + ".weight", {size});
  Value*& zeros = literals_[absl::StrCat("zeros ", size)];
  if (!model.centers && zeros == nullptr)
    zeros =
        graph_.AddConstant("zeros", Tensor::FromReals(DType::kF32, {size}, std::vector(size, 0.0)));
  Value* bias = model.centers ? static_cast<Value*>(Vector(module + ".bias", {size})) : zeros;
  return build_.Of(build_.Add(model.centers ? "layer_norm" : "rms_norm",
                              NormBody{model.centers}.ToOp(),
                              {x, List({-1}), Number(epsilon), scale, bias}));
}

absl::StatusOr<Graph> ModuleWriter::Finish() && {
  RETURN_IF_ERROR(build_.status());
  graph_.Prune();
  for (Node* node : graph_.NodesOf<op::Constant>()) {
    if (!weights_.contains(node))
      graph_.SetOp(node, op::Constant{node->As<op::Constant>()->value, /*is_literal=*/true});
  }
  RETURN_IF_ERROR(graph_.Reinfer());
  return std::move(graph_);
}

}  // namespace grapnel::huggingface
