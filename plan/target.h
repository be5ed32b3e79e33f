#ifndef GRAPNEL_PLAN_TARGET_H_
#define GRAPNEL_PLAN_TARGET_H_

#include <optional>
#include <string>
#include <string_view>

#include "graph/graph.h"

namespace grapnel {

// Who will run the optimized graph: the framework it came from, or Grapnel's own kernels.
enum class Target { kStandard, kCpu, kCuda };
constexpr std::string_view EnumNames(Target) { return "standard cpu cuda"; }

// The arithmetic of convolutions and matmuls. Their sums are always in fp32. Those from kInt8 on
// can only be priced. kInt4 narrows only the weights, and multiplies in 16 bits.
enum class Precision { kFp32, kTf32, kFp16, kBf16, kInt8, kFp8, kFp4, kInt4 };
constexpr std::string_view EnumNames(Precision) { return "fp32 tf32 fp16 bf16 int8 fp8 fp4 int4"; }

// Why a rewrite may not create `op` on elements of `dtype`. Empty if it may.
std::optional<std::string> Refusal(Target target, const Dialect& dialect, const Op& op,
                                   DType dtype);

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_TARGET_H_
