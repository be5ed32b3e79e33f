#ifndef GRAPNEL_WORKFLOWS_REWRITING_SAMPLES_H_
#define GRAPNEL_WORKFLOWS_REWRITING_SAMPLES_H_

#include <vector>

#include "workflows/model.h"

namespace grapnel {

// Cuts arrays, one for each input, into the feeds of single runs. The samples lie along each
// array's first axis, which is the input's own batch axis or one more. A model with a fixed batch
// takes that many at a time.
absl::StatusOr<std::vector<TensorMap>> SplitIntoRuns(const Model& model, const TensorMap& arrays);

// Marks `count` of so many runs, one from each equal stretch of them, since data is often sorted.
// Its place there is drawn from a fixed series, since classes may also take turns.
std::vector<bool> SpreadOverRuns(size_t runs, size_t count);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_REWRITING_SAMPLES_H_
