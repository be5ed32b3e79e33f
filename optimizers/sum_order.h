#ifndef GRAPNEL_OPTIMIZERS_SUM_ORDER_H_
#define GRAPNEL_OPTIMIZERS_SUM_ORDER_H_

#include <vector>

#include "graph/graph.h"

// The rule for every pass: no rewrite distributes over, or reorders, a sum of values that arrive at
// run time, unless constants prove that the change is within each result's own rounding.
//
// Such a value may have any size, so nothing is assumed of it. In y + (1 - mask) * -1e9 the bracket
// is exactly 0 where y is to be kept. Spread out as (y - 1e9) + mask * 1e9, it erases y. Only the
// order within one op's own sum, such as a matmul's, is free: no format specifies it.
//
// These are the proofs that constants can give.

namespace grapnel::passes {

// Whether each factor is 1, 1/2, 1/4 and so on, of either sign. Multiplying by it neither rounds
// nor overflows, so it may be distributed over any sum.
bool IsExactFactor(const std::vector<double>& factors);

// Whether all the weights are multiples of 1/256, as are those that select, count or take
// differences. Their products with a mask or an index are exact, and a model may rely on that.
bool AreRoundNumbers(const Tensor& weights);

// Whether `product` has constant weights that are not round. Each term of its sum then rounds in
// any case, and a constant factor that is moved into the weights rounds no more than that.
bool HasTrainedWeights(const Node& product);

// False for the plain result of a batch norm, or of a product whose weights are not known to be
// round. Those carry a rounding of their own, beside which a fused multiply-add changes nothing.
// Anything else may be exact: at x = 255, 1 - x / 255 is 0 only if the quotient is rounded first.
bool MayBeExact(const Value& value);

// No shift larger than this is joined with another, or moved within a sum.
inline constexpr double kLargestShift = 256;

// Whether (y + first) + second may become y + (first + second). Each list holds one number, or one
// for each channel. If `second` belongs to a batch norm, `spread` is the standard deviation that
// the norm gives its result.
bool ShiftsMayJoin(const std::vector<double>& first, const std::vector<double>& second,
                   const std::vector<double>& spread = {0});

// The entry for one channel, in a list of one number or of one for each.
inline double OfChannel(const std::vector<double>& values, size_t channel) {
  return values[values.size() == 1 ? 0 : channel];
}

}  // namespace grapnel::passes

#endif  // GRAPNEL_OPTIMIZERS_SUM_ORDER_H_
