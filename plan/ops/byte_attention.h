#ifndef GRAPNEL_PLAN_OPS_BYTE_ATTENTION_H_
#define GRAPNEL_PLAN_OPS_BYTE_ATTENTION_H_

#include <array>
#include <optional>
#include <vector>

#include "plan/ops/attention.h"

namespace grapnel {

// Attention on bytes, with every rounding that a quantized file puts between its ops. Operands are
// positions among the node's, or -1.
struct ByteAttentionPlan {
  struct Code {
    int scale = -1, zero = -1;
  };
  // What is done to each element.
  struct Step {
    enum Kind { kMultiply, kDivide, kAdd, kRound };
    Kind kind;
    int operand = -1;  // One number, or the addend.
    Code code;         // For kRound, which quantizes and dequantizes.
    StridedView addend;
  };
  // The queries, the keys or the values.
  struct Factor {
    int values = -1;
    Code code;
    std::vector<Step> rescaling;  // Empty, or a product or a quotient and then its rounding.

    Code last_code() const { return rescaling.empty() ? code : rescaling.back().code; }
  };

  AttentionPlan heads;
  std::array<Factor, 3> factors;
  std::vector<Step> on_scores;
  Code weights;  // Rounds the result of the softmax.
  Code result;   // Without it, the result is in f32.

  // For static types. Empty if the kernel does not take the op.
  static std::optional<ByteAttentionPlan> Of(const Op& op, const std::vector<Facts>& in);
};

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_OPS_BYTE_ATTENTION_H_
