#ifndef GRAPNEL_PROVIDERS_ONNXRUNTIME_MODEL_WRITER_H_
#define GRAPNEL_PROVIDERS_ONNXRUNTIME_MODEL_WRITER_H_

#include <set>
#include <string>

#include "providers/onnxruntime/values.h"

// Makes a Grapnel model of some of ONNX Runtime's nodes, which come producers first. What they read
// from elsewhere becomes its inputs and its weights.

namespace grapnel::provider {

// For a support query. The model reads the graph's weights where they lie, so it must be freed
// before the graph is. It has all the sizes that ONNX Runtime has inferred.
ModelHandle ModelToAskAbout(Ort::ConstGraph graph, const Nodes& nodes, const Values& outputs);

// The model has its own copy of the weights. It takes the declared sizes only of the inputs in
// `checked_inputs`, which ONNX Runtime holds each run to. A file may be wrong about any other.
// The initializers in `frozen` become weights too, though a run could replace them.
ModelHandle ModelToRun(Ort::ConstGraph graph, const Values& outputs,
                       const std::set<std::string>& checked_inputs,
                       const std::set<std::string>& frozen);

}  // namespace grapnel::provider

#endif  // GRAPNEL_PROVIDERS_ONNXRUNTIME_MODEL_WRITER_H_
