#ifndef GRAPNEL_FORMATS_ONNX_TENSORS_H_
#define GRAPNEL_FORMATS_ONNX_TENSORS_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/types/tensor.h"
#include "proto/onnx.pb.h"

namespace grapnel::onnx {

// AttributeProto's types.
enum AttributeType { kFloat = 1, kInt = 2, kString = 3, kTensor = 4, kInts = 7 };

// The opaque nodes for what is no node in the file. A dense initializer's operand is its bytes.
inline constexpr std::string_view kOtherInput = "Input", kOtherInitializer = "Initializer";

// The package of a graph's source, if so.
inline constexpr std::string_view kHadExternalData = "external data";

DType ReadDType(int64_t type);  // kUnknown for types that Grapnel lacks.
int32_t WriteDType(DType type);

// Unimplemented for such a type.
absl::StatusOr<Tensor> ReadTensor(const ox::TensorProto& proto);
// With zeros for the elements that it does not list.
absl::StatusOr<Tensor> ReadSparseTensor(const ox::SparseTensorProto& proto);
void WriteTensor(const Tensor& tensor, ox::TensorProto& proto);

// A size that has a name is Dim::Named(), unless the name only stands for "unknown".
absl::StatusOr<Type> ReadType(const ox::TypeProto& proto);
// The same names, as an Input holds them.
std::string ReadSizeNames(const ox::TypeProto& proto);
// Keeps the names of the sizes that are unknown.
void WriteType(const Type& type, ox::TypeProto& proto);

// Maps every tensor's external data into it, from what is `lent` under its location or else from a
// file, and returns the files.
absl::StatusOr<std::vector<std::string>> LoadExternalData(
    ox::ModelProto& model, const std::string& path, const std::map<std::string, SharedBytes>& lent);
// Moves the large tensors out, into a file whose path `choose_path` gives from its contents. The
// file has no bytes if no tensor is large.
FileContents StoreExternalData(ox::ModelProto& model,
                               const std::function<std::string(const absl::Cord&)>& choose_path);

// Tensors and nodes both have these, and a Constant node becomes an initializer.
void CopyDocumentation(const auto& from, auto& to) {
  if (from.has_doc_string()) to.set_doc_string(from.doc_string());
  to.mutable_metadata_props()->MergeFrom(from.metadata_props());
}

// Calls `visit` on the graphs in the node's attributes, in their order.
void ForEachSubgraph(auto& node, auto visit) {
  if constexpr (std::is_const_v<std::remove_reference_t<decltype(node)>>) {
    for (const ox::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) visit(attribute.g());
      for (const ox::GraphProto& graph : attribute.graphs()) visit(graph);
    }
  } else {
    for (ox::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) visit(*attribute.mutable_g());
      for (ox::GraphProto& graph : *attribute.mutable_graphs()) visit(graph);
    }
  }
}

}  // namespace grapnel::onnx

#endif  // GRAPNEL_FORMATS_ONNX_TENSORS_H_
