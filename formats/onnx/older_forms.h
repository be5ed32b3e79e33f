#ifndef GRAPNEL_FORMATS_ONNX_OLDER_FORMS_H_
#define GRAPNEL_FORMATS_ONNX_OLDER_FORMS_H_

#include "absl/status/status.h"
#include "graph/graph.h"

namespace grapnel::onnx {

// If the op of a verbatim node has changed between these opsets, replaces the node with those that
// mean the same in the later one.
absl::Status RaiseNode(Graph& graph, Node* node, int64_t from, int64_t to);

}  // namespace grapnel::onnx

#endif  // GRAPNEL_FORMATS_ONNX_OLDER_FORMS_H_
