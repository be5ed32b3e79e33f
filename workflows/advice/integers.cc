#include <algorithm>

#include "base/status.h"
#include "optimizers/quantization/layers.h"
#include "workflows/advice/ideas.h"

// The graph that `quantize` would write, with stand-ins for its integers and its ranges. A price
// depends on neither, so this needs no samples and reads no weights.

namespace grapnel::advice {
namespace {

absl::Status GiveStandIns(Layer& layer, const WeightFormat& format) {
  const Ints scale_sizes = layer.ShareScales(format);
  ASSIGN_OR_RETURN(layer.integers, Tensor::Stripped(DType::kI8, layer.weights.dims()));
  layer.scales =
      Tensor::FromReals(DType::kF32, scale_sizes, std::vector(Product(scale_sizes), 1.0 / 128));
  for (Layer& other : layer.other_matrices) RETURN_IF_ERROR(GiveStandIns(other, format));
  return absl::OkStatus();
}

// Each gets a scale of its own, as real ones have, since conversions between equal ranges cancel.
ByteRange StandInRange(const Value& value, size_t number) {
  const auto* unary = value.node()->As<op::Unary>();
  const bool is_positive =
      unary != nullptr && (unary->kind == UnaryKind::kRelu || unary->kind == UnaryKind::kRelu6);
  return {0.01F + 1e-6F * static_cast<float>(number), is_positive ? 0 : 128};
}

absl::StatusOr<Advice> TryIntegers(Trials& trials, bool narrows_only_weights) {
  // Batch norms are folded before the weights are rounded, which takes a rewriting of its own.
  ASSIGN_OR_RETURN(Model model, trials.Copy(/*rewritings=*/2));
  RETURN_IF_ERROR(OpenProducts(model.graph, [](const Graph&) { return true; }));
  RETURN_IF_ERROR(
      RunPipeline(model.graph, {.device = trials.device(), .host = model.extensions.rules})
          .status());
  ASSIGN_OR_RETURN(std::vector<Layer> layers,
                   FindLayers(model.graph, /*only_matmuls=*/narrows_only_weights,
                              /*with_embeddings=*/narrows_only_weights));
  std::vector<const Layer*> chosen;
  QuantizedForm form{.may_round_inputs = true};
  for (Layer& layer : layers) {
    if (!layer.refusal.empty()) continue;
    RETURN_IF_ERROR(GiveStandIns(layer, {.has_blocks_of_bytes = narrows_only_weights}));
    chosen.push_back(&layer);
    const Value* input = layer.node->input(0);
    if (!narrows_only_weights && layer.path.empty() && !layer.node->Is<op::Experts>())
      form.ranges.try_emplace(input, StandInRange(*input, chosen.size()));
  }
  if (chosen.empty()) return Invalid("no layer can be quantized");
  ASSIGN_OR_RETURN(model.graph, WithQuantizedLayers(model.graph, chosen, form));
  ASSIGN_OR_RETURN(const PricedModel changed, trials.Price(std::move(model)));
  const std::string count = absl::StrCat(chosen.size(), chosen.size() == 1 ? " layer" : " layers");
  return Advice{
      .kind = AdviceKind::kQuantize,
      .message =
          narrows_only_weights
              ? absl::StrCat("Reading weights takes most of the time. Round those of ", count,
                             " to int8 with `grapnel quantize --target cpu --weights int8`.")
              : absl::StrCat("Quantize ", count,
                             " to int8 with `grapnel quantize --target cpu --data "
                             "SAMPLES.npz`. It leaves out any that add too much error."),
      .time_us = changed.cost.time_us};
}

bool MultipliesFloats(const NodeCost& step) {
  using enum KernelId;
  const KernelId kernel = step.cost.kernel.id;
  if (kernel == kNarrowWeights)
    return std::ranges::any_of(step.node->inputs(), IsHalf, &Value::dtype);
  return step.cost.work.macs > 0 && kernel != kInteger && kernel != kRoundedInputs &&
         kernel != kReference && kernel != kAttention;
}

}  // namespace

std::vector<Idea> Quantize(Trials& trials) {
  if (trials.device().card || trials.priced().step || !trials.options().optimize) return {};
  const double products_us = trials.Where(MultipliesFloats).time_us;
  // With few rows, a matmul waits for its weights, and rounding its inputs would gain nothing.
  const Suspects waiting = trials.Where([](const NodeCost& step) {
    return MultipliesFloats(step) && step.cost.bound == Bound::kMemory &&
           (step.node->Is<op::MatMul, op::Experts>() ||
            step.cost.kernel.id == KernelId::kNarrowWeights);
  });
  const bool narrows_only_weights = waiting.time_us > trials.priced().cost.time_us / 2;
  return {{products_us / 2,
           [&trials, narrows_only_weights] { return TryIntegers(trials, narrows_only_weights); }}};
}

}  // namespace grapnel::advice
