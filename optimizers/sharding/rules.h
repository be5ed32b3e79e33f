#ifndef GRAPNEL_OPTIMIZERS_SHARDING_RULES_H_
#define GRAPNEL_OPTIMIZERS_SHARDING_RULES_H_

#include <vector>

#include "absl/container/inlined_vector.h"
#include "graph/ops.h"
#include "graph/types/facts.h"

// What each op allows to be split, in the notation of an einsum. Axes that have one label are split
// alike, and the op then computes its part of the results from its parts of the operands:
//
//   matmul    b m k, k n -> b m n      with k split, each rank has a term of the result
//   softmax   b m -      -> b m -      "-" is kWhole
//   reshape   b m n      -> b m h d    where n = h * d
//   concat    b p, b q   -> b n        where n = p + q

namespace grapnel::sharding {

inline constexpr int kWhole = -1;
using Labels = absl::InlinedVector<int, 6>;

// How several axes make one: as its digits, outermost first, or laid end to end.
enum class Joint { kProduct, kSum };

// What an operand is computed from. A weight is made of stored matrices and of no input.
enum class Origin { kOther, kWeight, kData };

struct Rule {
  // The two lists make the same axis.
  struct Relation {
    Joint joint = Joint::kProduct;
    Labels left, right;
  };

  bool exists = true;  // Otherwise every axis is kWhole, for want of knowing better.
  Dims sizes;          // By label.
  std::vector<Labels> operands, results;
  std::vector<Relation> relations;
  Labels kept_whole;  // Those that only relations have, and that may not be split.

  int summed = kWhole;   // Is in no result, and leaves partial sums if it is split.
  int columns = kWhole;  // In a product of data and weights, the axis that the weights give.
  int experts = kWhole;
  bool attends = false;   // It multiplies data by data,
  Labels heads;           // and these are the axes along which it does so many times.
  int listed_sizes = -1;  // The operand that lists the sizes of the result.

  bool multiplies_weights() const { return columns != kWhole || experts != kWhole; }
  bool IsRelated(int label) const;
};

// What a slice does with one axis of its operand. -1 stands for none.
struct SlicedAxis {
  int entry = -1;  // In its lists of positions. Without one, it takes all of the axis.
  int result_axis = -1;
};
// For a Slice or a StridedSlice that ResolveSlice() gives a ranked output.
std::vector<SlicedAxis> AxesOfSlice(const Op& op, const Operands& in);

// `origins` has one for each operand.
Rule RuleOf(const Op& op, const Operands& in, const std::vector<Type>& out,
            const std::vector<Origin>& origins);

}  // namespace grapnel::sharding

#endif  // GRAPNEL_OPTIMIZERS_SHARDING_RULES_H_
