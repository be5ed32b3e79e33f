#include "providers/onnxruntime/values.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace grapnel::provider {
namespace {

Values Present(Values values) {
  std::erase_if(values, [](const OrtValueInfo* value) { return value == nullptr; });
  return values;
}

}  // namespace

grapnel_dtype DTypeOf(ONNXTensorElementDataType type) {
  using Pair = std::pair<ONNXTensorElementDataType, grapnel_dtype>;
  static constexpr Pair kPairs[] = {{ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, GRAPNEL_F32},
                                    {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, GRAPNEL_I64},
                                    {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, GRAPNEL_I32},
                                    {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16, GRAPNEL_I16},
                                    {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, GRAPNEL_I8},
                                    {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64, GRAPNEL_U64},
                                    {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32, GRAPNEL_U32},
                                    {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16, GRAPNEL_U16},
                                    {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, GRAPNEL_U8},
                                    {ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, GRAPNEL_BOOL},
                                    {ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE, GRAPNEL_F64},
                                    {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, GRAPNEL_F16},
                                    {ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, GRAPNEL_BF16}};
  const Pair* found = std::ranges::find(kPairs, type, &Pair::first);
  return found != std::end(kPairs) ? found->second : GRAPNEL_UNKNOWN;
}

ONNXTensorElementDataType ElementTypeOf(Ort::ConstValueInfo value) {
  // ONNX Runtime gives an error for a value whose type it has not inferred.
  const OrtTypeInfo* known = nullptr;
  const Ort::Status status(Ort::GetApi().GetValueInfoTypeInfo(value, &known));
  const Ort::ConstTypeInfo type(known);
  return status.IsOK() && known != nullptr && type.GetONNXType() == ONNX_TYPE_TENSOR
             ? type.GetTensorTypeAndShapeInfo().GetElementType()
             : ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
}

std::string_view BytesOf(Ort::ConstValue value) {
  return {static_cast<const char*>(value.GetTensorRawData()), value.GetTensorSizeInBytes()};
}

bool IsWeight(Ort::ConstValueInfo value) {
  const ONNXTensorElementDataType type = ElementTypeOf(value);
  return value.IsConstantInitializer() && type != ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED &&
         type != ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING;
}

Values ReadsOf(Ort::ConstNode node) {
  Values reads = node.GetInputs();
  std::ranges::copy(node.GetImplicitInputs(), std::back_inserter(reads));
  return Present(std::move(reads));
}

Values ResultsOf(Ort::ConstNode node) { return Present(node.GetOutputs()); }

}  // namespace grapnel::provider
