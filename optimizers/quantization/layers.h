#ifndef GRAPNEL_OPTIMIZERS_QUANTIZATION_LAYERS_H_
#define GRAPNEL_OPTIMIZERS_QUANTIZATION_LAYERS_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "optimizers/quantization/ranges.h"

// The layers of a graph in standard ops that can be quantized, and the graph with some of them so.

namespace grapnel {

struct WeightFormat {
  DType dtype = DType::kI8;  // By output channel, or kI4 by block.
  int64_t block = 32;
};

// A convolution or a matmul with constant f32 weights.
struct Layer {
  const Node* node = nullptr;
  const Node* bias = nullptr;     // The addition of a constant vector that follows it.
  const Value* result = nullptr;  // After that, and after a Relu.
  Tensor weights;

  // These are set by QuantizeWeights().
  Tensor integers, scales;
  Granularity granularity;
  std::optional<Tensor> corrected_bias;

  int input_axis() const;  // Of its operand's channels.
  // Sets the granularity, and gives the sizes of the scales.
  Ints ShareScales(WeightFormat format);
};

// With `only_matmuls`, for a model whose activations stay floats.
absl::StatusOr<std::vector<Layer>> FindLayers(const Graph& graph, bool only_matmuls);

// With `input`, the bias makes up for what rounding the weights adds to each output on average.
absl::Status QuantizeWeights(Layer& layer, WeightFormat format, const TensorStatistics* input);

struct QuantizedForm {
  std::map<const Value*, ByteRange> ranges;  // Empty if activations stay floats.
  // ONNX Runtime takes a convolution in integers only if its bias and its result are quantized too.
  bool suits_other_runtimes = false;
};
// A copy in which `layers` read dequantized operands.
absl::StatusOr<Graph> WithQuantizedLayers(const Graph& graph,
                                          const std::vector<const Layer*>& layers,
                                          const QuantizedForm& form);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_QUANTIZATION_LAYERS_H_
