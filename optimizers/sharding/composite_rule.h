#ifndef GRAPNEL_OPTIMIZERS_SHARDING_COMPOSITE_RULE_H_
#define GRAPNEL_OPTIMIZERS_SHARDING_COMPOSITE_RULE_H_

#include <vector>

#include "optimizers/sharding/rules.h"

namespace grapnel::sharding {

// Fills in a composite's rule from those of its steps: an axis may be split if no step then needs
// an exchange or other operands. False if a step has no rule, or multiplies by weights.
bool ComposeRule(const op::Composite& composite, const Operands& in,
                 const std::vector<Origin>& origins, Rule& rule);

}  // namespace grapnel::sharding

#endif  // GRAPNEL_OPTIMIZERS_SHARDING_COMPOSITE_RULE_H_
