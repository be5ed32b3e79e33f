#ifndef GRAPNEL_RUNTIME_VERIFICATION_STAND_INS_H_
#define GRAPNEL_RUNTIME_VERIFICATION_STAND_INS_H_

#include "graph/graph.h"
#include "optimizers/specialization/specialize.h"

namespace grapnel {

// Cuts two specialized forms of one graph down to the stretches that can run. The results of an op
// without a kernel become stand-ins: new Inputs, the same in both. Its operands become Outputs, so
// that they are compared. Switches and loop entries just pass their data on, which runs both sides
// of a branch and one trip of a loop. Returns the shapes of the stand-ins.
absl::StatusOr<ShapeMap> CutAroundMissingKernels(Graph& original, Graph& rewritten,
                                                 bool runs_custom_ops);

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_VERIFICATION_STAND_INS_H_
