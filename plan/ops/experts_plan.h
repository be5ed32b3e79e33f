#ifndef GRAPNEL_PLAN_OPS_EXPERTS_PLAN_H_
#define GRAPNEL_PLAN_OPS_EXPERTS_PLAN_H_

#include <array>
#include <optional>
#include <vector>

#include "graph/experts.h"

namespace grapnel {

// A layer of experts as the CPU's kernel takes it. Operands are positions among the node's, or -1.
struct ExpertsPlan {
  // The kernel holds the sums of so many tokens and outputs in registers.
  static constexpr int64_t kTileRows = 3, kTileColumns = 4;
  static constexpr int64_t kColumnsAtOnce = 32;  // One piece of work.

  // One matrix for each expert, of f32, of 16-bit floats, or of signed integers.
  struct Matrices {
    int values = -1, scales = -1, bias = -1;
    DType dtype = DType::kF32;
    int64_t outputs = 0, depth = 0;
    int64_t block = 0;  // The stretch of a row that shares a scale.
  };

  ExpertsForm form;
  ExpertsSizes sizes;
  int x = -1, ids = -1, shares = -1;
  std::array<Matrices, 3> layers;  // The gate, up and down.

  // So many of an expert's tokens stay in the second cache while its weights pass over them.
  int64_t block_rows() const;

  // For static types, and for the op itself or a narrow product that ends in it. Empty if the
  // kernel does not take it.
  static std::optional<ExpertsPlan> Of(const Op& op, const std::vector<Facts>& in);
};

}  // namespace grapnel

#endif  // GRAPNEL_PLAN_OPS_EXPERTS_PLAN_H_
