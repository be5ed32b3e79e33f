#ifndef GRAPNEL_OPTIMIZERS_FUSION_COLUMNS_H_
#define GRAPNEL_OPTIMIZERS_FUSION_COLUMNS_H_

#include <algorithm>

#include "graph/editing/pattern.h"
#include "graph/op_traits.h"

namespace grapnel::passes {

// Whether it is a product whose other operands are constants, each with its outputs along the last
// axis. Such a product can be joined with others, or cut, along that axis.
inline bool HasColumnsLast(const Node& node) {
  const auto* conv = node.As<op::Conv>();
  const auto* product = node.As<op::MatMul>();
  if ((conv == nullptr && product == nullptr) || node.pinned() || node.conditional() ||
      node.output()->dtype() != DType::kF32 || !node.output()->shape().is_static())
    return false;
  const Shape& filter = node.input(1)->shape();
  const Epilogue& epilogue = *EpilogueOf(node.op());
  const bool is_dense = conv != nullptr
                            ? conv->filter == FilterLayout::kHwio && filter.rank() == 4 &&
                                  conv->window.layout == Layout::kChannelsLast &&
                                  filter[2] == node.input(0)->shape().dims().back()
                            : filter.rank() == 2 && !product->transpose_b;
  return is_dense && epilogue.operand_count() == epilogue.bias &&
         std::all_of(node.inputs().begin() + 1, node.inputs().end(), [&](const Value* value) {
           return ConstantOf(value) != nullptr && value->shape().rank() > 0 &&
                  value->shape().dims().back() == filter.dims().back();
         });
}

}  // namespace grapnel::passes

#endif  // GRAPNEL_OPTIMIZERS_FUSION_COLUMNS_H_
