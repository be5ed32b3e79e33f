#include "calibration/synthetic_variants.h"

#include "base/status.h"
#include "graph/step.h"
#include "optimizers/quantization/layers.h"
#include "optimizers/training/derive.h"

namespace grapnel {

// No kernel's time depends on the integers, so they are the floats' own bytes.
absl::Status QuantizeSynthetic(SyntheticGraph& synthetic, bool activations_too, DType weights) {
  ASSIGN_OR_RETURN(std::vector<Layer> layers,
                   FindLayers(synthetic.graph, /*only_matmuls=*/!activations_too));
  QuantizedForm form;
  std::vector<const Layer*> chosen;
  for (Layer& layer : layers) {
    if (!layer.refusal.empty()) continue;
    const SharedBytes& floats = layer.weights.bytes();
    ASSIGN_OR_RETURN(layer.integers, Tensor::Share(weights, layer.weights.dims(),
                                                   {floats.view.substr(0, layer.weights.elements()),
                                                    floats.owner}));
    const Ints dims = layer.ShareScales({weights});
    layer.scales = Tensor::FromReals(DType::kF32, dims, std::vector(Product(dims), 1e-4));
    if (activations_too) form.ranges[layer.node->input(0)] = {0.01F, 128};
    chosen.push_back(&layer);
  }
  ASSIGN_OR_RETURN(synthetic.graph, WithQuantizedLayers(synthetic.graph, chosen, form));
  return absl::OkStatus();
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
