#include "calibration/synthetic/variants.h"

#include "base/status.h"
#include "graph/editing/builder.h"
#include "graph/step.h"
#include "optimizers/quantization/layers.h"
#include "optimizers/training/derive.h"

namespace grapnel {

namespace {

constexpr ByteRange kRange = {0.01F, 128};

// ONNX Runtime's quantizer also rounds the results of the ops between the layers.
absl::Status RoundOtherResults(Graph& graph) {
  for (Node* node : graph.nodes()) {
    const bool is_attention_step = node->Is<op::Softmax, op::Transpose>() ||
                                   (node->Is<op::MatMul>() && node->input(1)->shape().rank() > 2);
    if (!is_attention_step &&
        !node->Is<op::Binary, op::Unary, op::Pool, op::Concat, op::Reduce, op::Composite>())
      continue;
    if (node->output()->dtype() != DType::kF32) continue;
    Value* x = node->output();
    const std::vector<Use> uses = x->uses();
    if (std::ranges::any_of(
            uses, [](const Use& use) { return use.node->Is<op::Quantize, op::Output>(); }))
      continue;
    Builder build(graph, *node);
    Value *scale = build.Constant("scale", Tensor::Scalar(DType::kF32, kRange.scale)),
          *zero = build.Constant("zero", Tensor::Scalar(DType::kU8, kRange.zero));
    Value* rounded =
        build.Add(op::Dequantize{}, {build.Add(op::Quantize{}, {x, scale, zero}), scale, zero});
    RETURN_IF_ERROR(build.status());
    for (const Use& use : uses) graph.SetInput(use.node, use.operand, rounded);
  }
  return graph.Reinfer();
}

}  // namespace

// No kernel's time depends on the integers, so they are the floats' own bytes.
absl::Status QuantizeSynthetic(SyntheticGraph& synthetic, DType weights, Quantized what) {
  ASSIGN_OR_RETURN(std::vector<Layer> layers,
                   FindLayers(synthetic.graph, /*only_matmuls=*/what == Quantized::kWeights));
  QuantizedForm form{.suits_other_runtimes = what == Quantized::kAllTensors};
  std::vector<const Layer*> chosen;
  for (Layer& layer : layers) {
    if (!layer.refusal.empty()) continue;
    const SharedBytes& floats = layer.weights.bytes();
    ASSIGN_OR_RETURN(layer.integers, Tensor::Share(weights, layer.weights.dims(),
                                                   {floats.view.substr(0, layer.weights.elements()),
                                                    floats.owner}));
    const Ints dims = layer.ShareScales({weights});
    layer.scales = Tensor::FromReals(DType::kF32, dims, std::vector(Product(dims), 1e-4));
    if (what != Quantized::kWeights) form.ranges[layer.node->input(0)] = kRange;
    if (what == Quantized::kAllTensors) form.ranges[layer.result] = kRange;
    chosen.push_back(&layer);
  }
  ASSIGN_OR_RETURN(synthetic.graph, WithQuantizedLayers(synthetic.graph, chosen, form));
  return what == Quantized::kAllTensors ? RoundOtherResults(synthetic.graph) : absl::OkStatus();
}

absl::Status TrainSynthetic(SyntheticGraph& synthetic) {
  ASSIGN_OR_RETURN(const Graph step,
                   DeriveStep(synthetic.graph, {}, {.optimizer = UpdateRule::kAdam}));
  ASSIGN_OR_RETURN(synthetic.graph, Specialize(step, {}, {}));
  for (const Node* input : synthetic.graph.NodesOf<op::Input>()) {
    if (PartOf(*input) != Part::kState) continue;
    ASSIGN_OR_RETURN(synthetic.feeds[input->As<op::Input>()->tensor],
                     Tensor::Zeros(DType::kF32, input->output()->shape().sizes()));
  }
  return absl::OkStatus();
}

}  // namespace grapnel
