#ifndef GRAPNEL_OPTIMIZERS_QUANTIZATION_LAYERS_H_
#define GRAPNEL_OPTIMIZERS_QUANTIZATION_LAYERS_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "optimizers/quantization/ranges.h"
#include "optimizers/quantization/round_blocks.h"

// The layers of a graph in standard ops (layers.cc), their weights as integers (round_weights.cc),
// and the graph with some of them quantized (insert_conversions.cc).

namespace grapnel {

struct WeightFormat {
  DType dtype = DType::kI8;  // Or kI4.
  int64_t block = 32;
  bool has_blocks_of_bytes = false;

  // Otherwise each output channel has one scale.
  bool has_blocks() const { return dtype == DType::kI4 || has_blocks_of_bytes; }
};

// One of the bodies of a loop or a branch.
struct EnclosingBody {
  const Node* owner = nullptr;
  size_t index = 0;
  bool operator==(const EnclosingBody&) const = default;
};

// A convolution, a matmul, a layer of experts, an op that holds one, or an embedding.
struct Layer {
  static constexpr std::string_view kQuantizedAlready = "it is quantized already";

  const Node* node = nullptr;
  std::vector<EnclosingBody> path;  // From the outermost graph to the node's own.
  std::string refusal;              // Why it cannot be quantized. The rest is then not set.

  const Node* bias = nullptr;     // The addition of a constant vector that follows it.
  const Value* result = nullptr;  // After that, and after a Relu.
  Tensor stored;                  // The constant that its weights come from.
  Tensor weights;                 // As the node reads them, though perhaps still in 16 bits.
  std::string weights_key;        // Layers with the same one can share their integers.
  int weights_operand = 1;
  // A layer of experts has three sets of weights, each read as the rows of all its experts. This is
  // the gate's, and these are the other two.
  std::vector<Layer> other_matrices;

  // These are set by QuantizeWeights().
  Tensor integers, scales;
  Granularity granularity;
  std::optional<Tensor> corrected_bias;

  // Unique among all layers. A price lists it among the names behind the layer's kernel.
  std::string name() const;
  bool is_embedding() const { return node->Is<op::Gather>(); }
  int input_axis() const;    // Of its operand's channels.
  int output_axis() const;   // Of its weights.
  int bias_operand() const;  // The operand of `bias` that is its constant.
  absl::StatusOr<Tensor> WeightsInF32() const;
  // Sets the granularity, and gives the sizes of the scales.
  Ints ShareScales(WeightFormat format);
};

// Whether the reader takes whole rows of the value, as an embedding does.
bool LooksUpRows(const Use& use);

// Whether it is a convolution, a matmul of any kind or a layer of experts, or has one in its
// bodies.
bool HoldsProduct(const Node& node);

// Replaces each call that multiplies by constant weights with its parts, in loops and branches
// too. A Gemm with an alpha is such a call. One stays whole if its parts fail `can_be_written`.
absl::Status OpenProducts(Graph& graph, const std::function<bool(const Graph&)>& can_be_written);

// Lists every product, at any depth, and gives those in bodies their names. With `only_matmuls`,
// for a model whose activations stay floats, convolutions are refused. `with_embeddings` adds the
// large tables that are only looked up.
absl::StatusOr<std::vector<Layer>> FindLayers(Graph& graph, bool only_matmuls,
                                              bool with_embeddings = false);

struct ObservedLayer {
  Layer* layer = nullptr;
  // With it, the bias makes up for what rounding the weights adds to each output on average.
  const TensorStatistics* input = nullptr;
  const SecondMoments* moments = nullptr;  // With them, weights in blocks make up for each other.
};
// Rounds the weights that `sharers` have in common, once. With `avoids_saturation`, 8-bit ones stay
// within 64 of zero.
absl::Status QuantizeWeights(const std::vector<ObservedLayer>& sharers, WeightFormat format,
                             bool avoids_saturation);

struct QuantizedForm {
  std::map<const Value*, ByteRange> ranges;  // A layer's input that has none stays in floats.
  // ONNX Runtime takes a convolution in integers only if its bias and its result are quantized too.
  bool suits_other_runtimes = false;
  // For a graph that is only measured: it also rounds what ONNX Runtime rounds of its own accord.
  bool mimics_other_runtimes = false;
  bool may_round_inputs = false;  // Of the matmuls whose input has no range.
};
// A copy in which `layers`, which are in the order of FindLayers(), read dequantized operands.
absl::StatusOr<Graph> WithQuantizedLayers(const Graph& graph,
                                          const std::vector<const Layer*>& layers,
                                          const QuantizedForm& form);

}  // namespace grapnel

#endif  // GRAPNEL_OPTIMIZERS_QUANTIZATION_LAYERS_H_
