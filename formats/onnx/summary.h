#ifndef GRAPNEL_FORMATS_ONNX_SUMMARY_H_
#define GRAPNEL_FORMATS_ONNX_SUMMARY_H_

#include <string>

#include "formats/model_file.h"
#include "formats/onnx/tensors.h"
#include "proto/onnx.pb.h"

// A model in the words of the people who made it.

namespace grapnel::onnx {

FileSummary Summarize(const ox::ModelProto& model);

}  // namespace grapnel::onnx

#endif  // GRAPNEL_FORMATS_ONNX_SUMMARY_H_
