#ifndef GRAPNEL_FORMATS_ONNX_VALUE_INFO_H_
#define GRAPNEL_FORMATS_ONNX_VALUE_INFO_H_

#include <string>

#include "absl/container/flat_hash_map.h"
#include "formats/onnx/tensors.h"
#include "graph/graph.h"

namespace grapnel::onnx {

// Declares the sizes that are proved for the activations that `names` has and `proto` does not yet
// declare. A runtime fuses a residual with its norm, for one, only if it sees that they are equal.
void DeclareProvedSizes(const Graph& graph, const std::vector<Node*>& order,
                        const absl::flat_hash_map<const Value*, std::string>& names,
                        ox::GraphProto& proto);

}  // namespace grapnel::onnx

#endif  // GRAPNEL_FORMATS_ONNX_VALUE_INFO_H_
