// ONNX Runtime shows a provider its graph only through getters. This writes what they give as an
// ONNX file in memory, whose weights are external data that is lent to Grapnel.

#include "providers/onnxruntime/model_writer.h"

#include <cstring>
#include <list>
#include <new>
#include <string_view>
#include <utility>
#include <vector>

#include "providers/onnxruntime/wire_message.h"

namespace grapnel::provider {
namespace {

// The numbers of the fields in onnx.proto.
struct ModelField {
  enum { kIrVersion = 1, kGraph = 7, kOpset = 8 };
};
struct GraphField {
  enum { kNode = 1, kInitializer = 5, kInput = 11, kOutput = 12, kValueInfo = 13 };
};
struct NodeField {
  enum { kInput = 1, kOutput = 2, kName = 3, kOpType = 4, kAttribute = 5, kDomain = 7 };
};
struct AttributeField {
  enum { kName = 1, kF, kI, kS, kT, kG, kFloats, kInts, kStrings, kType = 20 };
};
struct TensorField {
  enum { kDims = 1, kDataType = 2, kName = 8, kRawData = 9, kExternalData = 13, kLocation = 14 };
};

enum class Declared { kElementType, kRank, kSizes, kSizesAndNames };

// A ValueInfoProto. It has no type unless the value is a tensor.
WireMessage Describe(Ort::ConstValueInfo value, Declared declared) {
  WireMessage info;
  info.Add(1, value.GetName());
  if (ElementTypeOf(value) == ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED) return info;
  const auto type = value.TypeInfo().GetTensorTypeAndShapeInfo();
  WireMessage tensor;
  tensor.Add(1, type.GetElementType());
  if (declared != Declared::kElementType && type.HasShape()) {
    const std::vector<int64_t> sizes = type.GetShape();
    const std::vector<const char*> names = type.GetSymbolicDimensions();
    WireMessage shape;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      WireMessage size;
      if (sizes[axis] >= 0 && declared != Declared::kRank) size.Add(1, sizes[axis]);
      if (sizes[axis] < 0 && declared == Declared::kSizesAndNames) size.Add(2, names[axis]);
      shape.Add(1, size);
    }
    tensor.Add(2, shape);
  }
  return info.Add(2, WireMessage().Add(1, tensor));
}

template <typename Element>
std::vector<Element> ListIn(Ort::ConstOpAttr attribute) {
  std::vector<Element> list;
  Ort::ThrowOnError(attribute.GetValueArray(list));
  return list;
}

template <typename Element>
Element ValueIn(Ort::ConstOpAttr attribute) {
  Element value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

WireMessage TypeAndSizesOf(Ort::ConstValue value) {
  const Ort::TensorTypeAndShapeInfo type = value.GetTensorTypeAndShapeInfo();
  WireMessage tensor;
  for (const int64_t size : type.GetShape()) tensor.Add(TensorField::kDims, size);
  return tensor.Add(TensorField::kDataType, type.GetElementType());
}

// Empty for a body, which ONNX Runtime lists apart. It throws for a kind that it cannot give.
WireMessage WriteAttribute(Ort::ConstOpAttr attribute) {
  enum AttributeType { kFloat = 1, kInt, kString, kTensor, kFloats = 6, kInts, kStrings };
  WireMessage written;
  written.Add(AttributeField::kName, attribute.GetName());
  const auto as = [&](AttributeType type) -> WireMessage& {
    return written.Add(AttributeField::kType, type);
  };
  switch (attribute.GetType()) {
    case ORT_OP_ATTR_FLOAT:
      return as(kFloat).AddFloat(AttributeField::kF, ValueIn<float>(attribute));
    case ORT_OP_ATTR_INT:
      return as(kInt).Add(AttributeField::kI, ValueIn<int64_t>(attribute));
    case ORT_OP_ATTR_STRING:
      return as(kString).Add(AttributeField::kS, ValueIn<std::string>(attribute));
    case ORT_OP_ATTR_FLOATS:
      for (const float x : ListIn<float>(attribute)) written.AddFloat(AttributeField::kFloats, x);
      return as(kFloats);
    case ORT_OP_ATTR_INTS:
      for (const int64_t x : ListIn<int64_t>(attribute)) written.Add(AttributeField::kInts, x);
      return as(kInts);
    case ORT_OP_ATTR_STRINGS:
      for (const std::string& x : ListIn<std::string>(attribute))
        written.Add(AttributeField::kStrings, x);
      return as(kStrings);
    case ORT_OP_ATTR_TENSOR: {
      Ort::Value value;
      Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(value));
      return as(kTensor).Add(
          AttributeField::kT,
          TypeAndSizesOf(value.GetConst()).Add(TensorField::kRawData, BytesOf(value.GetConst())));
    }
    case ORT_OP_ATTR_GRAPH:
      return {};
    default:
      throw Ort::Exception("an attribute is of an unknown kind", ORT_NOT_IMPLEMENTED);
  }
}

class ModelWriter {
 public:
  // Without `checked_inputs`, the model is only asked about.
  explicit ModelWriter(const std::set<std::string>* checked_inputs)
      : checked_inputs_(checked_inputs) {}
  ModelWriter(const ModelWriter&) = delete;
  ModelWriter& operator=(const ModelWriter&) = delete;
  ~ModelWriter() {
    for (const grapnel_loan& loan : loans_) FreeCopy(loan.user);
  }

  ModelHandle Write(Ort::ConstGraph graph, const Nodes& nodes, const Values& outputs,
                    const std::set<std::string>& frozen = {}) {
    WireMessage written;
    std::set<std::string> defined;
    for (const Ort::ConstNode& node : nodes) {
      for (const Ort::ConstValueInfo& read : ReadsOf(node)) {
        if (!defined.insert(read.GetName()).second) continue;
        IsWeight(read) || frozen.contains(read.GetName())
            ? written.Add(GraphField::kInitializer, WriteWeight(read))
            : written.Add(GraphField::kInput, Describe(read, DeclaredOfInput(read)));
      }
      for (const Ort::ConstValueInfo& result : ResultsOf(node)) defined.insert(result.GetName());
    }
    AddNodes(nodes, outputs, written);

    WireMessage model;
    model.Add(ModelField::kIrVersion, graph.GetOnnxIRVersion()).Add(ModelField::kGraph, written);
    for (const auto& [domain, version] : graph.GetOperatorSets())
      model.Add(ModelField::kOpset, WireMessage().Add(1, domain).Add(2, version));
    const std::vector<grapnel_loan> loans = std::exchange(loans_, {});
    grapnel_model* parsed = nullptr;
    Check(grapnel_model_parse_borrowing(model.bytes().data(), model.bytes().size(), loans.data(),
                                        loans.size(), nullptr, &parsed));
    return {parsed, grapnel_model_free};
  }

 private:
  static constexpr std::align_val_t kCacheLine{64};
  static void FreeCopy(void* copy) { operator delete(copy, kCacheLine); }

  bool is_to_run() const { return checked_inputs_ != nullptr; }

  // The names of sizes are left out, since ONNX Runtime lets two inputs differ in a size that they
  // name alike. It also takes any tensor for a scalar, and a loop's counters as vectors.
  Declared DeclaredOfInput(Ort::ConstValueInfo input) const {
    if (!is_to_run() || !CanPass(input)) return Declared::kSizesAndNames;
    const size_t rank = input.TypeInfo().GetTensorTypeAndShapeInfo().GetDimensionsCount();
    if (rank > 0 && checked_inputs_->contains(input.GetName())) return Declared::kSizes;
    return rank > 1 ? Declared::kRank : Declared::kElementType;
  }

  void AddNodes(const Nodes& nodes, const Values& outputs, WireMessage& graph) {
    const Declared declared = is_to_run() ? Declared::kRank : Declared::kSizesAndNames;
    for (const Ort::ConstNode& node : nodes) {
      graph.Add(GraphField::kNode, WriteNode(node));
      for (const Ort::ConstValueInfo& result : ResultsOf(node))
        graph.Add(GraphField::kValueInfo, Describe(result, declared));
    }
    for (const Ort::ConstValueInfo& output : outputs)
      graph.Add(GraphField::kOutput, Describe(output, declared));
  }

  WireMessage WriteNode(Ort::ConstNode node) {
    const auto name_of = [](Ort::ConstValueInfo value) {
      return value != nullptr ? value.GetName() : "";
    };
    WireMessage written;
    for (const Ort::ConstValueInfo& x : node.GetInputs())
      written.Add(NodeField::kInput, name_of(x));
    for (const Ort::ConstValueInfo& y : node.GetOutputs())
      written.Add(NodeField::kOutput, name_of(y));
    written.Add(NodeField::kName, node.GetName()).Add(NodeField::kOpType, node.GetOperatorType());
    std::string domain = node.GetDomain();
    try {
      for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
        if (const WireMessage one = WriteAttribute(attribute); !one.bytes().empty())
          written.Add(NodeField::kAttribute, one);
      }
    } catch (const Ort::Exception&) {
      // Without that attribute it would be another op. In this domain Grapnel knows none.
      domain = "unreadable";
    }
    for (const auto& [name, body] : node.GetSubgraphs()) {
      constexpr int64_t kGraphType = 5;
      written.Add(NodeField::kAttribute, WireMessage()
                                             .Add(AttributeField::kName, name)
                                             .Add(AttributeField::kType, kGraphType)
                                             .Add(AttributeField::kG, WriteBody(body)));
    }
    return written.Add(NodeField::kDomain, domain);
  }

  WireMessage WriteBody(Ort::ConstGraph body) {
    WireMessage written;
    for (const Ort::ConstValueInfo& input : body.GetInputs())
      written.Add(GraphField::kInput, Describe(input, Declared::kRank));
    for (const Ort::ConstValueInfo& weight : body.GetInitializers()) {
      if (!weight.IsFromOuterScope()) written.Add(GraphField::kInitializer, WriteWeight(weight));
    }
    AddNodes(body.GetNodes(), body.GetOutputs(), written);
    return written;
  }

  // Each weight is a loan of its own, so that Grapnel can free each as it packs it.
  WireMessage WriteWeight(Ort::ConstValueInfo weight) {
    Ort::ConstValue value;
    Ort::ThrowOnError(weight.GetInitializer(value));
    const std::string_view bytes = BytesOf(value);
    const std::string& location = locations_.emplace_back(std::to_string(loans_.size()));
    grapnel_loan& loan = loans_.emplace_back(
        grapnel_loan{.name = location.c_str(), .data = bytes.data(), .size = bytes.size()});
    if (is_to_run() && !bytes.empty()) {
      loan.user = operator new(bytes.size(), kCacheLine);
      loan.data = std::memcpy(loan.user, bytes.data(), bytes.size());
      loan.release = FreeCopy;
    }
    constexpr int64_t kExternal = 1;
    return TypeAndSizesOf(value)
        .Add(TensorField::kName, weight.GetName())
        .Add(TensorField::kLocation, kExternal)
        .Add(TensorField::kExternalData, WireMessage().Add(1, "location").Add(2, location));
  }

  const std::set<std::string>* checked_inputs_;
  std::list<std::string> locations_;
  std::vector<grapnel_loan> loans_;  // Until Grapnel has them.
};

}  // namespace

ModelHandle ModelToAskAbout(Ort::ConstGraph graph, const Nodes& nodes, const Values& outputs) {
  return ModelWriter(nullptr).Write(graph, nodes, outputs);
}

ModelHandle ModelToRun(Ort::ConstGraph graph, const Values& outputs,
                       const std::set<std::string>& checked_inputs,
                       const std::set<std::string>& frozen) {
  return ModelWriter(&checked_inputs).Write(graph, graph.GetNodes(), outputs, frozen);
}

}  // namespace grapnel::provider
