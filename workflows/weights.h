#ifndef GRAPNEL_WORKFLOWS_WEIGHTS_H_
#define GRAPNEL_WORKFLOWS_WEIGHTS_H_

#include "absl/status/status.h"
#include "graph/graph.h"

// Where a loaded model's weights live.
namespace grapnel {

// Replaces large weights with stand-ins that take no memory, so that folding no longer reads them.
absl::Status StripWeights(Graph& graph);
// The same only for a large model. Its price stays the same.
absl::Status StripWeightsIfLarge(Graph& graph);

// Copies whatever still lies in a mapped file. Someone may write over that file at any time, which
// would change the weights, and reading past its new end would kill the process.
absl::Status DetachFromFiles(Graph& graph);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_WEIGHTS_H_
