#include <algorithm>

#include "base/overloaded.h"
#include "formats/onnx/attributes.h"
#include "formats/onnx/writer.h"
#include "graph/addressing/geometry.h"
#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "graph/standard_bodies.h"

// Each op that a row adds or a pass makes, in the spelling of the model's opset.

namespace grapnel::onnx {
namespace {

absl::Status Lacking() {
  return Unsupported(
      "ONNX has no such op; a model optimized for Grapnel's kernels cannot be written back");
}

template <typename Kind, size_t kCount>
std::string_view NameIn(const std::pair<std::string_view, Kind> (&table)[kCount], Kind kind) {
  const auto* found = std::ranges::find(table, kind, &std::pair<std::string_view, Kind>::second);
  return found != std::end(table) ? found->first : "";
}

// All that come before, then all that come after.
Ints Unzipped(const Ints& pairs) {
  Ints pads(pairs.size());
  for (size_t i = 0; i < pairs.size(); ++i) pads[i % 2 * pairs.size() / 2 + i / 2] = pairs[i];
  return pads;
}

// Whether the node is written as one with the bias that it alone feeds.
bool TakesBias(const Node& core) {
  if (!core.Is<op::Conv, op::MatMul>() || core.output()->uses().size() != 1) return false;
  const auto [reader, operand] = core.output()->uses()[0];
  if (!reader->Is<op::BiasAdd>() || operand != 0) return false;
  if (core.Is<op::Conv>()) return LayoutOf(reader->op()) == Layout::kChannelsFirst;
  return core.As<op::MatMul>()->matrices && IsFloat(core.output()->dtype());
}

struct Ops {
  const Node& node;
  Writer& writer;
  const Node* bias = nullptr;

  std::string In(size_t operand) const { return writer.NameOf(node.input(operand)); }
  Names Ins(size_t count) const {
    Names names;
    for (size_t i = 0; i < count; ++i) names.push_back(In(i));
    if (bias != nullptr) names.push_back(writer.NameOf(bias->input(1)));
    return names;
  }
  std::string List(const Ints& values) const {
    return writer.Constant(Tensor::FromInts(DType::kI64, {std::ssize(values)}, values));
  }
  std::string Number(double value) const {
    return writer.Constant(Tensor::Scalar(node.output()->dtype(), value));
  }
  absl::StatusOr<Ints> Known(size_t operand) const {
    const std::optional<Ints> values = node.input(operand)->facts.KnownInts();
    if (!values) return Lacking();
    return *values;
  }
  // As a vector of int64.
  std::string ListIn(size_t operand) const {
    const Value* value = node.input(operand);
    const bool is_ready = value->dtype() == DType::kI64 && value->shape().rank() != 0;
    return is_ready || !Known(operand).ok() ? In(operand) : List(*Known(operand));
  }
  ox::NodeProto& Emit(std::string_view op, const Names& inputs) const {
    Names outputs;
    for (int i = 0; i < (node.Is<op::Split>() ? node.output_count() : 1); ++i)
      outputs.push_back(writer.NameOf((bias != nullptr ? *bias : node).output(i)));
    return writer.Emit(node, op, inputs, outputs);
  }
  absl::Status Plain(std::string_view op, const Names& inputs) const {
    if (op.empty()) return Lacking();
    Emit(op, inputs);
    return absl::OkStatus();
  }
  absl::Status WithAxis(std::string_view op, const Names& inputs, size_t operand) const {
    ASSIGN_OR_RETURN(const Ints axis, Known(operand));
    SetInt(Emit(op, inputs), "axis", axis[0]);
    return absl::OkStatus();
  }
  // From opset `since`, operand 1 is an input rather than an attribute.
  absl::StatusOr<ox::NodeProto*> WithList(std::string_view op, std::string_view attribute,
                                          int64_t since) const {
    if (writer.opset() >= since) return &Emit(op, {In(0), ListIn(1)});
    ASSIGN_OR_RETURN(const Ints values, Known(1));
    ox::NodeProto& written = Emit(op, {In(0)});
    if (!values.empty()) SetList(written, attribute, values);
    return &written;
  }
  absl::Status WriteWindow(const Window& window, const Dims& size, ox::NodeProto& written) const {
    if (window.layout != Layout::kChannelsFirst) return Lacking();
    if (const std::optional<Ints> known = KnownValues(size))
      SetList(written, "kernel_shape", *known);
    SetList(written, "strides", window.strides);
    if (std::ranges::max(window.dilations) > 1) SetList(written, "dilations", window.dilations);
    const std::optional<Ints> pads =
        ResolvePads(window, ImageShape::Of(node.input(0)->shape(), window)->spatial, size);
    if (pads && window.auto_pad.empty()) {
      SetList(written, "pads", Unzipped(*pads));
    } else {
      SetText(written, "auto_pad", window.auto_pad.empty() ? "SAME_UPPER" : window.auto_pad);
    }
    return absl::OkStatus();
  }

  absl::Status operator()(const op::Identity&) const {
    return Plain(node.output_count() == 1 ? "Identity" : "", Ins(1));
  }
  absl::Status operator()(const op::Select&) const { return Plain("Where", Ins(3)); }
  absl::Status operator()(const op::ShapeOf& shape) const {
    return Plain(shape.to == DType::kI64 ? "Shape" : "", Ins(1));
  }
  absl::Status operator()(const op::SizeOf&) const { return Plain("Size", Ins(1)); }
  absl::Status operator()(const op::Range&) const { return Plain("Range", Ins(3)); }
  absl::Status operator()(const op::Tile&) const { return Plain("Tile", {In(0), ListIn(1)}); }
  absl::Status operator()(const op::BroadcastTo&) const {
    return Plain("Expand", {In(0), ListIn(1)});
  }
  absl::Status operator()(const op::Binary& binary) const {
    return Plain(NameIn(kBinaryOps, binary.kind), Ins(2));
  }
  absl::Status operator()(const op::Concat&) const {
    return WithAxis("Concat", Ins(node.inputs().size() - 1), node.inputs().size() - 1);
  }
  absl::Status operator()(const op::Gather&) const { return WithAxis("Gather", Ins(2), 2); }
  absl::Status operator()(const op::ExpandDims&) const {
    return WithList("Unsqueeze", "axes", 13).status();
  }
  absl::Status operator()(const op::Transpose&) const {
    return WithList("Transpose", "perm", INT64_MAX).status();
  }

  absl::Status operator()(const op::Unary& unary) const {
    if (unary.kind == UnaryKind::kLeakyRelu) {
      SetFloat(Emit("LeakyRelu", Ins(1)), "alpha", unary.alpha);
    } else if (unary.kind == UnaryKind::kRelu6 && writer.opset() >= 11) {
      Emit("Clip", {In(0), Number(0), Number(6)});
    } else if (unary.kind == UnaryKind::kRelu6) {
      ox::NodeProto& clip = Emit("Clip", Ins(1));
      SetFloat(clip, "min", 0);
      SetFloat(clip, "max", 6);
    } else if (unary.kind == UnaryKind::kGelu || unary.kind == UnaryKind::kGeluTanh) {
      if (writer.opset() < 20) return Lacking();
      SetText(Emit("Gelu", Ins(1)), "approximate",
              unary.kind == UnaryKind::kGelu ? "none" : "tanh");
    } else if (unary.kind == UnaryKind::kHardSwish && writer.opset() < 14) {
      const std::string gate = writer.FreshName(node.name() + "/gate");
      SetFloat(writer.Emit(node, "HardSigmoid", Ins(1), {gate}), "alpha", 1.0 / 6);
      Emit("Mul", {In(0), gate});
    } else {
      return Plain(NameIn(kUnaryOps, unary.kind), Ins(1));
    }
    return absl::OkStatus();
  }
  absl::Status operator()(const op::Composite& composite) const {
    using enum NormBody::Operand;
    if (NormBody::Of(composite) != NormBody{.centers = true} || writer.opset() < 17 ||
        Known(kAxes).value_or(Ints()) != Ints{-1} || !node.input(kEpsilon)->facts.KnownScalar())
      return Lacking();
    SetFloat(Emit("LayerNormalization", {In(kX), In(kScale), In(kBias)}), "epsilon",
             *node.input(kEpsilon)->facts.KnownScalar());
    return absl::OkStatus();
  }

  absl::Status operator()(const op::BiasAdd& add) const {
    const Node& core = *node.input(0)->node();
    if (TakesBias(core)) return *VisitIfHandled<absl::Status>(Ops{core, writer, &node}, core.op());
    if (add.layout == Layout::kChannelsLast) return Plain("Add", Ins(2));
    const Tensor* values = ConstantOf(node.input(1));
    if (values == nullptr || !node.input(0)->shape().ranked()) return Lacking();
    Ints column(node.input(0)->shape().rank() - 1, 1);
    column[0] = values->elements();
    return Plain("Add", {In(0), writer.Constant(values->Reshaped(column))});
  }
  absl::Status operator()(const op::Cast& cast) const {
    SetInt(Emit("Cast", Ins(1)), "to", WriteDType(cast.to));
    return absl::OkStatus();
  }
  template <OneOf<op::Quantize, op::Dequantize> Conversion>
  absl::Status operator()(const Conversion& conversion) const {
    ox::NodeProto& written =
        Emit(node.Is<op::Quantize>() ? "QuantizeLinear" : "DequantizeLinear", Ins(3));
    if (node.input(1)->shape().rank() > 0) SetInt(written, "axis", conversion.granularity.axis);
    if (conversion.granularity.block > 0)
      SetInt(written, "block_size", conversion.granularity.block);
    return absl::OkStatus();
  }

  absl::Status operator()(const op::Reduce& reduce) const {
    const std::string_view op = NameIn(kReduceOps, reduce.kind);
    if (op.empty()) return Lacking();
    ASSIGN_OR_RETURN(ox::NodeProto * written,
                     WithList(op, "axes", reduce.kind == ReduceKind::kSum ? 13 : 18));
    SetInt(*written, "keepdims", reduce.keep_dims);
    return absl::OkStatus();
  }
  absl::Status operator()(const op::Softmax& softmax) const {
    SetInt(Emit(softmax.log ? "LogSoftmax" : "Softmax", Ins(1)), "axis",
           std::max(node.input(0)->shape().rank() - 1, -1));
    return absl::OkStatus();
  }
  absl::Status operator()(const op::Reshape& reshape) const {
    ox::NodeProto& written = Emit("Reshape", {In(0), ListIn(1)});
    if (!reshape.zero_copies && writer.opset() >= 14 &&
        std::ranges::count(Known(1).value_or(Ints{0}), 0) > 0)
      SetInt(written, "allowzero", 1);
    return absl::OkStatus();
  }
  absl::Status operator()(const op::Squeeze& squeeze) const {
    if (squeeze.axes.empty()) return Plain("Squeeze", Ins(1));
    if (writer.opset() >= 13) return Plain("Squeeze", {In(0), List(squeeze.axes)});
    SetList(Emit("Squeeze", Ins(1)), "axes", squeeze.axes);
    return absl::OkStatus();
  }
  absl::Status operator()(const op::Split& split) const {
    ASSIGN_OR_RETURN(const Ints axis, Known(split.sized ? 2 : 0));
    ASSIGN_OR_RETURN(ox::NodeProto * written,
                     split.sized ? WithList("Split", "split", 13) : &Emit("Split", {In(1)}));
    SetInt(*written, "axis", axis[0]);
    if (!split.sized && writer.opset() >= 18) SetInt(*written, "num_outputs", split.count);
    return absl::OkStatus();
  }
  absl::Status operator()(const op::Fill&) const {
    const Tensor* value = ConstantOf(node.input(1));
    if (value == nullptr) return Lacking();
    WriteTensor(value->Reshaped({1}),
                *AddAttribute(Emit("ConstantOfShape", {ListIn(0)}), "value", kTensor).mutable_t());
    return absl::OkStatus();
  }
  absl::Status operator()(const op::Pad& pad) const {
    ASSIGN_OR_RETURN(const Ints pairs, Known(1));
    const bool has_value = node.inputs().size() == 3;
    Names inputs = Ins(1);
    if (writer.opset() >= 11) inputs.push_back(List(Unzipped(pairs)));
    if (writer.opset() >= 11 && has_value) inputs.push_back(In(2));
    ox::NodeProto& written = Emit("Pad", inputs);
    if (writer.opset() < 11) SetList(written, "pads", Unzipped(pairs));
    if (writer.opset() < 11 && has_value)
      SetFloat(written, "value", node.input(2)->facts.KnownScalar().value_or(0));
    if (pad.mode != PadMode::kConstant) SetText(written, "mode", "reflect");
    return absl::OkStatus();
  }
  absl::Status operator()(const op::MatMul& product) const {
    if (bias == nullptr && !product.transpose_a && !product.transpose_b)
      return Plain("MatMul", Ins(2));
    Names inputs = Ins(2);
    if (bias == nullptr && writer.opset() < 11) inputs.push_back(Number(0));
    ox::NodeProto& written = Emit("Gemm", inputs);
    if (product.transpose_a) SetInt(written, "transA", 1);
    if (product.transpose_b) SetInt(written, "transB", 1);
    return absl::OkStatus();
  }
  absl::Status operator()(const op::Conv& conv) const {
    if (conv.filter != FilterLayout::kOihw) return Lacking();
    ox::NodeProto& written = Emit("Conv", Ins(2));
    SetInt(written, "group", conv.groups);
    return WriteWindow(
        conv.window,
        FilterShape::Of(node.input(1)->shape(), conv.filter, conv.window.rank())->spatial, written);
  }
  absl::Status operator()(const op::Pool& pool) const {
    return WriteWindow(pool.window, Shape(pool.size).dims(),
                       Emit(pool.average ? "AveragePool" : "MaxPool", Ins(1)));
  }
  absl::Status operator()(const op::BatchNorm& norm) const {
    if (norm.layout != Layout::kChannelsFirst) return Lacking();
    SetFloat(Emit("BatchNormalization", Ins(5)), "epsilon", norm.epsilon);
    return absl::OkStatus();
  }
};

}  // namespace

absl::Status WriteNode(const Node& node, Writer& writer) {
  if (IsFused(node.op()) && !node.Is<op::Composite>()) return Lacking();
  if (TakesBias(node)) return absl::OkStatus();
  const std::optional<absl::Status> status =
      VisitIfHandled<absl::Status>(Ops{node, writer}, node.op());
  return status ? *status : Lacking();
}

}  // namespace grapnel::onnx
