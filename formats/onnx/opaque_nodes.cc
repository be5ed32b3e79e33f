#include "formats/onnx/opaque_nodes.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/text.h"
#include "formats/onnx/onnx.h"
#include "google/protobuf/unknown_field_set.h"
#include "graph/editing/nesting.h"
#include "graph/op_traits.h"

namespace grapnel::onnx {
namespace {

// Lists start and end with a space.
constexpr std::string_view kRandom =
    " Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike ";
constexpr std::string_view kKeepShape =
    " Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Tan Shrink Hardmax Trilu Dropout "
    "BitwiseNot CumProd "
    "ScatterND ScatterElements Scatter ReverseSequence MeanVarianceNormalization "
    "BatchNormalization LRN "
    "Cast IsInf QuantizeLinear DequantizeLinear ";
constexpr std::string_view kKeepRank =
    " Resize Pad Slice MaxPool AveragePool LpPool GlobalLpPool MaxUnpool ConvTranspose DeformConv "
    "GridSample RoiAlign CenterCropPad Conv ";
constexpr std::string_view kKeepType =
    " Einsum Squeeze Unsqueeze GatherND Compress ReduceLogSumExp LSTM GRU RNN Attention ";

bool IsIn(std::string_view list, const ox::NodeProto& node) {
  return IsStandard(node) && absl::StrContains(list, absl::StrCat(" ", node.op_type(), " "));
}

DType FirstOutputType(const ox::NodeProto& source, const Node& node) {
  const std::string& op = source.op_type();
  for (const ox::AttributeProto& attribute : source.attribute()) {
    if ((attribute.name() == "to" || attribute.name() == "output_dtype") && attribute.i() != 0)
      return ReadDType(attribute.i());
  }
  if (op == "IsInf") return DType::kBool;
  if (op == "QuantizeLinear") return node.inputs().size() > 2 ? node.input(2)->dtype() : DType::kU8;
  return (op == "DequantizeLinear" && node.inputs().size() > 1 ? node.input(1) : node.input(0))
      ->dtype();
}

void GuessFromBodies(Node& node) {
  const bool chooses = node.Is<op::If>();
  // A loop's body gives its condition first.
  const size_t skipped = OpName(node.op()) == "Loop";
  for (const auto& body : BodiesOf(node)) {
    const Values results = ResultsOf(*body);
    for (size_t i = 0; i < node.output_count() && i + skipped < results.size(); ++i) {
      Type& type = node.output(i)->facts.type;
      const Shape given = results[i + skipped]->shape().KnownPart();
      if (type.dtype == DType::kUnknown) type.dtype = results[i + skipped]->dtype();
      if (chooses && body == BodiesOf(node).front()) type.shape = given;
      if (type.shape.rank() != given.rank()) type.shape = Shape();
      for (int axis = 0; axis < type.shape.rank(); ++axis) {
        if (type.shape[axis] != given[axis]) type.shape.at(axis) = Dim();
      }
    }
  }
}

}  // namespace

bool IsStandard(const ox::NodeProto& node) {
  return node.domain().empty() || node.domain() == "ai.onnx";
}

std::string QualifiedName(const ox::NodeProto& node) {
  return IsStandard(node) ? node.op_type() : absl::StrCat(node.domain(), ".", node.op_type());
}

op::Opaque DescribeOpaque(const ox::NodeProto& node, int outputs) {
  ox::NodeProto payload;
  payload.set_op_type(node.op_type());
  if (!node.domain().empty()) payload.set_domain(node.domain());
  if (!node.overload().empty()) payload.set_overload(node.overload());
  for (const std::string& name : node.input()) payload.add_input(name.empty() ? "" : "x");
  for (int i = 0; i < std::min(outputs, node.output_size()); ++i)
    payload.add_output(node.output(i).empty() ? "" : "x");
  *payload.mutable_attribute() = node.attribute();
  bool has_subgraphs = false;
  ForEachSubgraph(payload, [&](ox::GraphProto& graph) { graph.Clear(), has_subgraphs = true; });

  op::Opaque op{{.name = QualifiedName(node),
                 .payload = payload.SerializeAsString(),
                 .pure = IsStandard(node) && !has_subgraphs && !IsIn(kRandom, node)}};
  if (IsIn(kKeepShape, node)) op.role = Role::kShapedLikeOperand;
  return op;
}

Op AsControlFlow(const ox::NodeProto& node, op::Opaque op) {
  if (op.bodies.empty()) return op;
  if (IsIn(" If ", node)) return op::If{op};
  if (IsIn(" Loop Scan SequenceMap ", node)) return op::While{op};
  return op;
}

Attributes AttributesOf(const op::Verbatim& op) {
  ox::NodeProto node;
  Attributes attributes;
  if (!node.ParseFromString(op.payload)) return attributes;
  for (const ox::AttributeProto& value : node.attribute()) {
    if (value.has_t() || value.has_g() || value.has_sparse_tensor()) continue;
    attributes.emplace_back(
        value.name(), value.has_f() ? ShortestText(value.f())
                      : value.has_i()
                          ? absl::StrCat(value.i())
                          : absl::StrCat(value.s(), absl::StrJoin(value.ints(), ","),
                                         absl::StrJoin(value.floats(), ",", AppendShortestText)));
  }
  return attributes;
}

std::string PayloadOf(const OpText& text, int operands, int outputs) {
  constexpr int32_t kString = 3;
  ox::NodeProto node;
  const size_t dot = text.name.rfind('.');
  if (dot != std::string::npos) node.set_domain(text.name.substr(0, dot));
  node.set_op_type(text.name.substr(dot + 1));
  for (int i = 0; i < operands; ++i) node.add_input("x");
  for (int i = 0; i < outputs; ++i) node.add_output("x");
  for (const auto& [name, value] : text.attributes) {
    ox::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    attribute.set_type(kString);
    attribute.set_s(value);
  }
  return node.SerializeAsString();
}

std::string Annotations(const ox::NodeProto& node) {
  ox::NodeProto kept;
  kept.set_name(node.name());
  CopyDocumentation(node, kept);
  kept.mutable_unknown_fields()->MergeFrom(node.unknown_fields());
  return kept.SerializeAsString();
}

void GuessTypes(const ox::NodeProto& source, Node& node) {
  if (node.output_count() == 0 || node.inputs().empty()) return;
  // In a body it waits for its weights, and the nodes that follow it need not.
  if (QualifiedName(source) == "com.microsoft.MatMulNBits") {
    Type& type = node.output()->facts.type = node.input(0)->facts.type.KnownPart();
    if (type.shape.rank() > 0) type.shape.at(type.shape.rank() - 1) = Dim();
  }
  if (!IsStandard(source)) return;
  if (node.Is<op::If, op::While>()) {
    if (source.op_type() != "SequenceMap") GuessFromBodies(node);
    return;
  }
  Type& type = node.output()->facts.type;
  const Shape& first = node.input(0)->shape();
  if (IsIn(kKeepShape, source) || IsIn(kKeepRank, source) || IsIn(kKeepType, source))
    type.dtype = FirstOutputType(source, node);
  if (IsIn(kKeepRank, source) && first.ranked()) type.shape = Shape::OfRank(first.rank());
  if (IsIn(" NonZero NonMaxSuppression ", source)) type = {DType::kI64, Shape::OfRank(2)};
}

}  // namespace grapnel::onnx
