#ifndef GRAPNEL_WORKFLOWS_SESSIONS_FIRST_SIZES_H_
#define GRAPNEL_WORKFLOWS_SESSIONS_FIRST_SIZES_H_

#include <string>

#include "absl/status/statusor.h"
#include "optimizers/specialization/specialize.h"

namespace grapnel {

// The sizes that a state starts with when it is not fed. It is the graph's `input`, and `output`
// gives its next value. Each size that the model leaves open is the first of these that applies:
//
//   1. The size of the same name among the `fed` inputs.
//   2. Zero, on an axis along which the model joins something to it.
//   3. The fed size that its next value provably has there.
//   4. The feeds' batch on the first axis, and zero on any other.
//
// It is an error if the feeds give several answers.
absl::StatusOr<Ints> FirstSizes(const Graph& graph, const std::string& input,
                                const std::string& output, const ShapeMap& fed);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_SESSIONS_FIRST_SIZES_H_
