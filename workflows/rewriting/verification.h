#ifndef GRAPNEL_WORKFLOWS_REWRITING_VERIFICATION_H_
#define GRAPNEL_WORKFLOWS_REWRITING_VERIFICATION_H_

#include "runtime/verification/verifier.h"
#include "workflows/model.h"

namespace grapnel {

// Runs `rewritten` against the model's graph at the `priced` shapes, and at others where sizes are
// symbolic. The model's values are fed where they fit, and random ones elsewhere.
Verdict Verify(const Model& model, const Graph& rewritten, const ShapeMap& priced,
               const VerifierOptions& options);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_REWRITING_VERIFICATION_H_
