#ifndef GRAPNEL_REPORTS_PRICES_STEPS_H_
#define GRAPNEL_REPORTS_PRICES_STEPS_H_

#include <string>
#include <vector>

#include "costs/estimator.h"

// What the tables and the pages say of each step of a price.

namespace grapnel {

// As OpSummary(), but a quantized product reads "int8 matmul+bias" or "matmul, narrow weights".
std::string StepLabel(const Op& op);
// As in "f32[1,128,384]". Empty for a node without results.
std::string ResultText(const Node& node);
// Steps with the same form do the same work on tensors of the same types, as repeated layers do.
std::string FormOf(const Node& node, const Work& work);

struct StepBytes {
  int64_t weight_bytes = 0;  // A shared weight counts for its first reader.
  int64_t result_bytes = 0;
};
// One for each of the cost's nodes.
std::vector<StepBytes> MemoryOfSteps(const GraphCost& cost);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_PRICES_STEPS_H_
