#ifndef GRAPNEL_WORKFLOWS_REWRITING_OUTPUT_ERROR_H_
#define GRAPNEL_WORKFLOWS_REWRITING_OUTPUT_ERROR_H_

#include <vector>

#include "graph/editing/interface.h"

namespace grapnel {

// How far the outputs of some runs are from those expected. For reals it is the root of the mean
// squared difference over the standard deviation, in the part of an output where that is largest.
// For integers it is the share that differ.
double OutputError(const std::vector<TensorMap>& actual, const std::vector<TensorMap>& expected);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_REWRITING_OUTPUT_ERROR_H_
