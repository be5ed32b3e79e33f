#ifndef GRAPNEL_OPTIMIZERS_RECURRENCE_LINEAR_FORM_H_
#define GRAPNEL_OPTIMIZERS_RECURRENCE_LINEAR_FORM_H_

#include <map>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace grapnel {

// A matrix of f32 as a bias plus a sum of other matrices, each times constant weights. It is the
// same however the products, sums, joins and splits were spelled: concat(x, h) * K, and
// x * W + h * U, both have the sources x and h. That makes them one product's sum, so there is no
// form for round weights, or for biases that may not be joined: see sum_order.h.
struct LinearForm {
  std::vector<double> bias;                             // One for each column.
  std::map<const Value*, std::vector<double>> weights;  // By source, in row-major order.

  static std::optional<LinearForm> Of(const Value* value);
};

// What a value is a plain copy of.
const Value* BehindIdentities(const Value* value);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_RECURRENCE_LINEAR_FORM_H_
