#ifndef GRAPNEL_RUNTIME_VERIFICATION_TRIAL_SIZES_H_
#define GRAPNEL_RUNTIME_VERIFICATION_TRIAL_SIZES_H_

#include <vector>

#include "graph/graph.h"
#include "optimizers/specialization/specialize.h"

namespace grapnel {

// The input shapes to verify a graph at, since a wrong rewrite may hold at one size. Each list
// stands for one trial: its first entry that suits the graph. The first list starts with `priced`,
// and keeps the shapes that the user has `given`. A graph without symbolic sizes gets only that.
std::vector<std::vector<ShapeMap>> TrialSizes(const Graph& graph, const ShapeMap& priced,
                                              const ShapeMap& given);

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_VERIFICATION_TRIAL_SIZES_H_
