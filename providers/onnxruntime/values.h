#ifndef GRAPNEL_PROVIDERS_ONNXRUNTIME_VALUES_H_
#define GRAPNEL_PROVIDERS_ONNXRUNTIME_VALUES_H_

#include <vector>

#include "providers/onnxruntime/interfaces.h"

// The values of ONNX Runtime's graphs, and what they are to Grapnel.

namespace grapnel::provider {

using Nodes = std::vector<Ort::ConstNode>;
using Values = std::vector<Ort::ConstValueInfo>;

// GRAPNEL_UNKNOWN unless both sides store such elements alike. They differ on 4-bit integers.
grapnel_dtype DTypeOf(ONNXTensorElementDataType type);
// Undefined for a sequence, a map or an optional.
ONNXTensorElementDataType ElementTypeOf(Ort::ConstValueInfo value);
std::string_view BytesOf(Ort::ConstValue value);

// Whether it can pass between ONNX Runtime and Grapnel during a run.
inline bool CanPass(Ort::ConstValueInfo value) {
  return DTypeOf(ElementTypeOf(value)) != GRAPNEL_UNKNOWN;
}
// Whether it is a constant whose elements are plain bytes.
bool IsWeight(Ort::ConstValueInfo value);

// A node's operands, and what its bodies read from outside. Absent ones are left out, as they are
// from its results.
Values ReadsOf(Ort::ConstNode node);
Values ResultsOf(Ort::ConstNode node);

}  // namespace grapnel::provider

#endif  // GRAPNEL_PROVIDERS_ONNXRUNTIME_VALUES_H_
