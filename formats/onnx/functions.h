#ifndef GRAPNEL_FORMATS_ONNX_FUNCTIONS_H_
#define GRAPNEL_FORMATS_ONNX_FUNCTIONS_H_

#include <map>
#include <string>

#include "absl/status/status.h"
#include "proto/onnx.pb.h"

namespace grapnel::onnx {

using NodeProtos = google::protobuf::RepeatedPtrField<ox::NodeProto>;

// The version of the standard domain, or `otherwise`.
int64_t StandardOpset(const google::protobuf::RepeatedPtrField<ox::OperatorSetIdProto>& imports,
                      int64_t otherwise);

// The functions of a model, which must outlive it.
class Functions {
 public:
  explicit Functions(const ox::ModelProto& model);

  // Null if the node calls none.
  const ox::FunctionProto* CalleeOf(const ox::NodeProto& node) const;
  absl::Status CheckCallsOf(const NodeProtos& nodes) const;
  // Refuses subgraphs that nest too deep, also through calls. Those must have passed their check.
  absl::Status CheckNestingOf(const NodeProtos& nodes) const;
  // The callee's nodes, with the attributes that they take from the call.
  absl::Status Instantiate(const ox::NodeProto& call, NodeProtos& nodes) const;

 private:
  std::map<std::string, const ox::FunctionProto*> by_name_;
};

}  // namespace grapnel::onnx

#endif  // GRAPNEL_FORMATS_ONNX_FUNCTIONS_H_
