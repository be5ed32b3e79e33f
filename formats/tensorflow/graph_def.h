#ifndef GRAPNEL_FORMATS_TENSORFLOW_GRAPH_DEF_H_
#define GRAPNEL_FORMATS_TENSORFLOW_GRAPH_DEF_H_

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "base/file.h"
#include "graph/graph.h"

namespace grapnel::tensorflow {

enum class Encoding { kBinary, kText };

// Weights in a binary GraphDef stay in `bytes`. The graph has no Outputs yet.
absl::StatusOr<Graph> ReadGraphDef(const SharedBytes& bytes, Encoding encoding);

// Inputs and Outputs keep the names they are fed and fetched by. Fails on ops that TensorFlow
// lacks.
absl::StatusOr<absl::Cord> WriteGraphDef(const Graph& graph, Encoding encoding);

}  // namespace grapnel::tensorflow

#endif  // GRAPNEL_FORMATS_TENSORFLOW_GRAPH_DEF_H_
