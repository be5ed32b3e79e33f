#ifndef GRAPNEL_PLAN_TARGET_H_
#define GRAPNEL_PLAN_TARGET_H_

#include <optional>
#include <string>
#include <string_view>

#include "graph/ops.h"

namespace grapnel {

// Who will run the optimized graph: the framework it came from, or Grapnel's CPU kernels.
enum class Target { kStandard, kCpu };
constexpr std::string_view EnumNames(Target) { return "standard cpu"; }

// Why a rewrite may not create `op` on elements of `dtype`. Empty if it may.
std::optional<std::string> Refusal(Target target, const Op& op, DType dtype);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_TARGET_H_
