#ifndef GRAPNEL_GRAPH_EDITING_FRAMES_H_
#define GRAPNEL_GRAPH_EDITING_FRAMES_H_

#include "absl/status/status.h"
#include "graph/graph.h"

namespace grapnel {

// Replaces each loop that is spelled as a cycle with a While, which cannot be written back. A loop
// of an unusual form stays as it is, and so do those around it.
absl::Status RaiseFrames(Graph& graph);

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_EDITING_FRAMES_H_
