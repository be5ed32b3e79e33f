#ifndef GRAPNEL_FORMATS_ONNX_OPAQUE_NODES_H_
#define GRAPNEL_FORMATS_ONNX_OPAQUE_NODES_H_

#include <string>

#include "formats/onnx/call.h"

// The nodes that are written back as they came.

namespace grapnel::onnx {

bool IsStandard(const ox::NodeProto& node);
// Its op's name, after its domain unless that is the standard one.
std::string QualifiedName(const ox::NodeProto& node);

// Its payload has no names and no subgraphs' contents, so that equal nodes have equal payloads. An
// operand or output that is present is spelled "x". Only the first `outputs` are kept.
op::Opaque DescribeOpaque(const ox::NodeProto& node, int outputs);
// An If or a While where the node is one. Otherwise `op` itself.
Op AsControlFlow(const ox::NodeProto& node, op::Opaque op);
// The node's own name, documentation and metadata. They are never empty, so they also tell a
// file's own node from a part of one.
std::string Annotations(const ox::NodeProto& node);

// Sets what the op's definition says of the outputs' types, so that its readers can be optimized.
void GuessTypes(const ox::NodeProto& source, Node& node);

}  // namespace grapnel::onnx

#endif  // GRAPNEL_FORMATS_ONNX_OPAQUE_NODES_H_
