#ifndef GRAPNEL_RUNTIME_VERIFICATION_COMPARE_H_
#define GRAPNEL_RUNTIME_VERIFICATION_COMPARE_H_

#include <vector>

#include "graph/types/tensor.h"

namespace grapnel {

// A sum that cancels keeps the rounding of its terms, so an element near zero cannot be judged by
// its own magnitude. It is judged by that of the elements like it, among which neither a mask's
// -1e9 nor a raster's no-data value counts, however many there are.
enum class Grain {
  kCoarse,  // The largest of those elements. Right results stay well within this.
  kFine,    // A small one of them, and no more than the largest in its own row or column.
};

struct Comparison {
  // The largest difference of an element, over its scale. NaN equals NaN. Infinite for another type
  // or shape, a stray NaN or infinity, or integers that differ.
  double error = 0;
  int64_t finite = 0;      // How many expected elements are.
  bool overflows = false;  // Whether one of those became NaN or infinite.
};

// `leeway` may give each element a difference that does not count.
Comparison Compare(const Tensor& actual, const Tensor& expected, Grain grain = Grain::kCoarse,
                   const std::vector<float>& leeway = {});

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_VERIFICATION_COMPARE_H_
