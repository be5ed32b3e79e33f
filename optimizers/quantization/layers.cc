#include "optimizers/quantization/layers.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/status.h"
#include "graph/addressing/granules.h"
#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"
#include "kernels/reference/reference.h"
#include "optimizers/rewriter.h"

namespace grapnel {
namespace {

// Tied embeddings reach their product through a transpose.
absl::StatusOr<std::optional<Tensor>> ConstantWeights(Value* value) {
  const Tensor *stored = ConstantOf(value), *order = nullptr;
  if (stored != nullptr) return *stored;
  if (!match::OpOf<op::Transpose>(match::AnyConstant(&stored), match::AnyConstant(&order))(value))
    return std::nullopt;
  ASSIGN_OR_RETURN(const std::vector<Tensor> moved,
                   reference::Evaluate(op::Transpose{}, {*stored, *order}));
  return moved[0];
}

bool IsTensorFlowDepthwise(const Node& node) {
  return node.Is<op::Conv>() && node.As<op::Conv>()->filter == FilterLayout::kDepthwise;
}

int OutputAxis(const Layer& layer) {
  const auto* conv = layer.node->As<op::Conv>();
  const bool comes_first = conv != nullptr ? conv->filter == FilterLayout::kOihw
                                           : layer.node->As<op::MatMul>()->transpose_b;
  return comes_first ? 0 : static_cast<int>(layer.weights.dims().size()) - 1;
}

// The operand of a bias's addition that is its constant.
int BiasOperand(const Node& addition) { return ConstantOf(addition.input(1)) != nullptr ? 1 : 0; }

void FindTail(Layer& layer) {
  layer.result = layer.node->output();
  const int64_t outputs = layer.weights.dims()[OutputAxis(layer)];
  const Node* reader = SoleReader(layer.result);
  const auto* binary = reader != nullptr ? reader->As<op::Binary>() : nullptr;
  const bool adds = reader != nullptr && (reader->Is<op::BiasAdd>() ||
                                          (binary != nullptr && binary->kind == BinaryKind::kAdd));
  if (adds && LayoutOf(reader->op()) == LayoutOf(layer.node->op())) {
    const Tensor* bias = ConstantOf(reader->input(BiasOperand(*reader)));
    if (bias != nullptr && bias->dims() == Ints{outputs})
      layer.bias = reader, layer.result = reader->output();
  }
  reader = SoleReader(layer.result);
  if (reader != nullptr && reader->Is<op::Unary>() && IsClamp(reader->As<op::Unary>()->kind))
    layer.result = reader->output();
}

// Calls visit(element, its granule) for all elements, without a division for each.
void ForEachInGranules(const Tensor& weights, Granularity granularity, auto visit) {
  const Ints& dims = weights.dims();
  const int64_t size = dims[granularity.axis], inner = Product(dims, granularity.axis + 1),
                outer = Product(dims, 0, granularity.axis);
  const int64_t block = granularity.block, step = block > 0 ? 1 : 0;
  for (int64_t line = 0, element = 0; line < outer * size; ++line) {
    const int64_t first = block > 0
                              ? (line / size * CeilDiv(size, block) + line % size / block) * inner
                              : line % size;
    for (int64_t i = 0; i < inner; ++i) visit(element++, first + i * step);
  }
}

float Rounded(float weight, float scale, float least, float greatest) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves no fraction.
  return (std::clamp(weight / scale, least, greatest) + kRounder) - kRounder;
}

// Clipping the largest weights a little makes the others finer. This tries a few such scales for
// each granule, and keeps the one with the least squared error.
std::vector<float> BestScales(const Layer& layer, int64_t count, float least, float greatest) {
  const auto* w = layer.weights.data<float>();
  std::vector<float> largest(count, 1e-20F), best(count);
  ForEachInGranules(layer.weights, layer.granularity, [&](int64_t i, int64_t at) {
    largest[at] = std::max(largest[at], std::abs(w[i]));
  });
  std::vector<double> least_errors(count, INFINITY);
  for (const float share :
       greatest > 100 ? std::vector{1.0F, 0.97F} : std::vector{1.0F, 0.93F, 0.87F, 0.8F}) {
    std::vector<double> errors(count);
    const float factor = share / greatest;
    ForEachInGranules(layer.weights, layer.granularity, [&](int64_t i, int64_t at) {
      const double scale = largest[at] * factor,
                   error = w[i] - scale * Rounded(w[i], largest[at] * factor, least, greatest);
      errors[at] += error * error;
    });
    for (int64_t at = 0; at < count; ++at) {
      if (errors[at] < least_errors[at])
        least_errors[at] = errors[at], best[at] = largest[at] * factor;
    }
  }
  return best;
}

// Rounding moves each output by the weights' errors times their inputs, whose means are known.
void CorrectBias(Layer& layer, const std::vector<double>& means) {
  const Ints& dims = layer.weights.dims();
  const int axis = OutputAxis(layer), input_axis = axis == 0 ? 1 : axis - 1;
  const int64_t outputs = dims[axis], inputs = dims[input_axis],
                groups = std::ssize(means) / inputs;
  const Ints strides = StridesOf(dims);
  std::vector<double> bias = ConstantOf(layer.bias->input(BiasOperand(*layer.bias)))->ToReals();
  const auto *w = layer.weights.data<float>(), *scales = layer.scales.data<float>();
  const auto* integers = layer.integers.data<int8_t>();
  ForEachInGranules(layer.weights, layer.granularity, [&](int64_t i, int64_t at) {
    const int64_t output = i / strides[axis] % outputs,
                  input = output / (outputs / groups) * inputs + i / strides[input_axis] % inputs;
    bias[output] += (w[i] - static_cast<float>(integers[i]) * scales[at]) * means[input];
  });
  layer.corrected_bias = Tensor::FromReals(DType::kF32, {outputs}, bias);
}

class ConversionInserter {
 public:
  ConversionInserter(const Graph& original, const QuantizedForm& form)
      : graph_(original.Clone()), form_(form) {}

  absl::StatusOr<Graph> Run(const std::vector<const Layer*>& layers) && {
    for (const Layer* layer : layers) chosen_.insert(Twin(layer->node));
    for (const Layer* layer : layers) RETURN_IF_ERROR(Insert(*layer));
    graph_.Prune();
    RETURN_IF_ERROR(graph_.Reinfer());
    return std::move(graph_);
  }

 private:
  Node* Twin(const Node* node) const { return graph_.Find(node->name()); }

  // With `shares`, residual additions and pools read the bytes too, so that the producer need write
  // nothing else.
  Value* RoundTrip(Builder& build, const Value* original, bool shares) {
    Value *x = Twin(original->node())->output(original->index()), *&rounded = rounded_[original];
    if (rounded == nullptr) {
      const ByteRange range = form_.ranges.at(original);
      Value *scale = build.Constant("scale", Tensor::Scalar(DType::kF32, range.scale)),
            *zero = build.Constant("zero", Tensor::Scalar(DType::kU8, range.zero));
      rounded =
          build.Add(op::Dequantize{}, {build.Add(op::Quantize{}, {x, scale, zero}), scale, zero});
    }
    for (const Use& use : shares&& rounded != nullptr ? x->uses() : std::vector<Use>()) {
      const bool stays_exact =
          use.node->Is<op::Output, op::Quantize>() ||
          (use.node->Is<op::Conv, op::MatMul>() && !chosen_.contains(use.node));
      if (!stays_exact) graph_.SetInput(use.node, use.operand, rounded);
    }
    return rounded;
  }

  static Value* Dequantized(Builder& build, const Tensor& integers, const Tensor& scales,
                            Granularity granularity) {
    const Tensor zeros = Tensor::FromInts(integers.dtype(), scales.dims(), Ints(scales.elements()));
    return build.Add(op::Dequantize{granularity},
                     {build.Constant("integers", integers), build.Constant("scales", scales),
                      build.Constant("zeros", zeros)});
  }

  Value* Bias(Builder& build, const Layer& layer) const {
    if (!form_.suits_other_runtimes || form_.ranges.empty() || !layer.bias->Is<op::BiasAdd>())
      return build.Constant("bias", *layer.corrected_bias);
    std::vector<double> steps = layer.corrected_bias->ToReals(), scales = layer.scales.ToReals();
    for (size_t i = 0; i < steps.size(); ++i) {
      scales[i] *= form_.ranges.at(layer.node->input(0)).scale;
      steps[i] = std::round(steps[i] / scales[i]);
    }
    return Dequantized(build, Tensor::FromReals(DType::kI32, layer.scales.dims(), steps),
                       Tensor::FromReals(DType::kF32, layer.scales.dims(), scales), {0});
  }

  absl::Status Insert(const Layer& layer) {
    Node* node = Twin(layer.node);
    Builder build(graph_, *node);
    const bool is_conv = node->Is<op::Conv>();
    Value* weights = Dequantized(build, layer.integers, layer.scales, layer.granularity);
    Value* bias = layer.corrected_bias ? Bias(build, layer) : nullptr;
    const Value* input = layer.node->input(0);
    Value* x = form_.ranges.empty()
                   ? node->input(0)
                   : RoundTrip(build, input, is_conv && !input->node()->Is<op::Input>());
    const bool is_fetched =
        std::ranges::any_of(layer.result->uses(), &Node::Is<op::Output>, &Use::node);
    if (is_conv && form_.suits_other_runtimes && !is_fetched && form_.ranges.contains(layer.result))
      RoundTrip(build, layer.result, /*shares=*/true);
    RETURN_IF_ERROR(build.status());
    graph_.SetInput(node, 0, x);
    graph_.SetInput(node, 1, weights);
    if (bias != nullptr) graph_.SetInput(Twin(layer.bias), BiasOperand(*layer.bias), bias);
    if (IsTensorFlowDepthwise(*node)) graph_.SetOp(node, op::Conv{node->As<op::Conv>()->window});
    return absl::OkStatus();
  }

  Graph graph_;
  const QuantizedForm& form_;
  std::set<const Node*> chosen_;
  std::map<const Value*, Value*> rounded_;
};

}  // namespace

int Layer::input_axis() const {
  return ChannelAxis(LayoutOf(node->op()), node->input(0)->shape().rank());
}

Ints Layer::ShareScales(WeightFormat format) {
  const int axis = OutputAxis(*this);
  Ints dims = weights.dims();
  granularity =
      format.dtype == DType::kI4 ? Granularity{1 - axis, format.block} : Granularity{axis};
  if (granularity.block == 0) return {dims[axis]};
  dims[1 - axis] = CeilDiv(dims[1 - axis], format.block);
  return dims;
}

absl::StatusOr<std::vector<Layer>> FindLayers(const Graph& graph, bool only_matmuls) {
  ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(graph));
  std::vector<Layer> layers;
  for (const Node* node : order) {
    const auto* product = node->As<op::MatMul>();
    const bool is_product = product != nullptr
                                ? !product->transpose_a && node->input(1)->shape().rank() == 2
                                : node->Is<op::Conv>() && !only_matmuls;
    if (!is_product || IsFused(node->op()) || node->pinned() || node->conditional() ||
        node->output()->dtype() != DType::kF32 || node->input(0)->shape().rank() < 2)
      continue;
    ASSIGN_OR_RETURN(std::optional<Tensor> weights, ConstantWeights(node->input(1)));
    if (!weights || weights->elements() == 0) continue;
    const auto* values = weights->data<float>();
    if (!std::all_of(values, values + weights->elements(),
                     [](float w) { return std::isfinite(w); }))
      continue;
    if (IsTensorFlowDepthwise(*node)) {
      Ints dims = weights->dims();
      dims.back() *= std::exchange(dims.end()[-2], 1);
      weights = weights->Reshaped(dims);
    }
    FindTail(layers.emplace_back(Layer{.node = node, .weights = *weights}));
  }
  return layers;
}

absl::Status QuantizeWeights(Layer& layer, WeightFormat format, const TensorStatistics* input) {
  const bool in_blocks = format.dtype == DType::kI4;
  const Ints dims = layer.ShareScales(format);
  const float greatest = in_blocks ? 7 : 127, least = in_blocks ? -8 : -127;
  std::vector<float> scales = BestScales(layer, Product(dims), least, greatest);
  const bool corrects = input != nullptr && layer.bias != nullptr;
  if (corrects && !in_blocks) {
    // A bias may be stored in 32 bits, in steps of the input's scale times this one.
    const std::vector<double> bias =
        ConstantOf(layer.bias->input(BiasOperand(*layer.bias)))->ToReals();
    const double reach = input->BestRange().scale * 0x1p29;
    for (size_t i = 0; i < scales.size(); ++i)
      scales[i] = std::max(scales[i], static_cast<float>(std::abs(bias[i]) / reach));
  }
  layer.scales = Tensor::FromReals(DType::kF32, dims, {scales.begin(), scales.end()});
  ASSIGN_OR_RETURN(layer.integers, Tensor::Allocate(format.dtype, layer.weights.dims()));
  auto* integers = layer.integers.mutable_data<int8_t>();
  const auto* w = layer.weights.data<float>();
  ForEachInGranules(layer.weights, layer.granularity, [&](int64_t i, int64_t at) {
    integers[i] = static_cast<int8_t>(Rounded(w[i], scales[at], least, greatest));
  });
  if (corrects) CorrectBias(layer, input->ChannelMeans());
  return absl::OkStatus();
}

absl::StatusOr<Graph> WithQuantizedLayers(const Graph& graph,
                                          const std::vector<const Layer*>& layers,
                                          const QuantizedForm& form) {
  return ConversionInserter(graph, form).Run(layers);
}

}  // namespace grapnel
