#ifndef GRAPNEL_OPTIMIZERS_QUANTIZATION_CONVERSIONS_H_
#define GRAPNEL_OPTIMIZERS_QUANTIZATION_CONVERSIONS_H_

#include "graph/graph.h"

namespace grapnel {

// Whether it quantizes or dequantizes with one scale and one zero point.
inline bool IsPerTensorConversion(const Node& node) {
  return node.Is<op::Quantize, op::Dequantize>() && node.input(1)->shape().elements() == 1 &&
         node.input(2)->shape().elements() == 1;
}

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_QUANTIZATION_CONVERSIONS_H_
