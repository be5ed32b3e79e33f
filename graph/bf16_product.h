#ifndef GRAPNEL_GRAPH_BF16_PRODUCT_H_
#define GRAPNEL_GRAPH_BF16_PRODUCT_H_

#include <optional>

#include "graph/ops.h"

namespace grapnel {

// Which of a product's tensors are stored in bf16.
struct Bf16Storage {
  bool image = false, side = false, result = false;
};

// A convolution or a matmul in f32, between casts from and to bf16. Its operands are the core's
// own, in their order.
struct Bf16Product {
  Op core;
  Bf16Storage stores;

  op::Composite ToOp(size_t operand_count) const;
  static std::optional<Bf16Product> Of(const Op& op, size_t operand_count);
};

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_BF16_PRODUCT_H_
