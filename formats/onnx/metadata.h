#ifndef GRAPNEL_FORMATS_ONNX_METADATA_H_
#define GRAPNEL_FORMATS_ONNX_METADATA_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "proto/onnx.pb.h"

// What exporters note on a node, in entries that runtimes pass over.

namespace grapnel::onnx {

inline std::optional<std::string> MetadataOf(const ox::NodeProto& node, std::string_view key) {
  for (const ox::StringStringEntryProto& entry : node.metadata_props()) {
    if (entry.key() == key) return entry.value();
  }
  return std::nullopt;
}

// The call that PyTorch wrote the node for, or nothing. It reads like
// "%max_1 : [num_users=1] = call_function[target=torch.ops.aten.max.dim](args = (%x, 1), ...)".
inline std::string PyTorchCallOf(const ox::NodeProto& node) {
  return MetadataOf(node, "pkg.torch.onnx.fx_node").value_or("");
}

// Whether that call is of this ATen op, such as "max.dim".
inline bool IsExportOf(const ox::NodeProto& node, std::string_view op) {
  return absl::StrContains(PyTorchCallOf(node), absl::StrCat("[target=torch.ops.aten.", op, "]"));
}

}  // namespace grapnel::onnx

#endif  // GRAPNEL_FORMATS_ONNX_METADATA_H_
