#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "base/arithmetic.h"
#include "base/status.h"
#include "graph/editing/builder.h"
#include "graph/editing/nesting.h"
#include "optimizers/quantization/layers.h"

// A quantized layer is still a product of floats, whose operands pass through integers. Runtimes
// find their integer kernels behind that.
//
//   matmul(x, w)  ->  matmul(dequantize(quantize(x)), dequantize(integers))
//
// Layers of one graph share their integers. A loop or a branch has its own copy, since ONNX Runtime
// fails to load a body that dequantizes an outer graph's weights for a matmul.

namespace grapnel {
namespace {

// Beside quantized weights, ONNX Runtime rounds a matmul's float operand too: each block along the
// depth goes to signed bytes, with a scale of its own. Its blocks are those of the weights, or 32.
Value* RoundedInBlocks(Builder& build, Value* x, const Layer& layer) {
  using enum BinaryKind;
  constexpr int64_t kUsualBlock = 32;
  const int64_t depth = layer.weights.dims()[1 - layer.output_axis()],
                block = std::min(
                    layer.granularity.block > 0 ? layer.granularity.block : kUsualBlock, depth),
                padded = RoundUp(depth, block);
  const auto list = [&](const Ints& values) {
    return build.Constant("list", Tensor::Indices(values));
  };
  Value* pads =
      build.Constant("pads", Tensor::FromInts(DType::kI32, {2, 2}, {0, 0, 0, padded - depth}));
  Value* blocks =
      build.Reshape(build.Add(op::Pad{}, {build.Reshape(x, {-1, depth}), pads}), {-1, block});
  Value* largest = build.Add(op::Reduce{ReduceKind::kMax, true},
                             {build.Unary(UnaryKind::kAbs, blocks), list({1})});
  Value* step = build.Binary(kMax, build.Binary(kDiv, largest, 127), 1e-30);
  Value* rounded =
      build.Binary(kMul, build.Unary(UnaryKind::kRound, build.Binary(kDiv, blocks, step)), step);
  Value* rows = build.Add(op::Slice{},
                          {build.Reshape(rounded, {-1, padded}), list({0, 0}), list({-1, depth})});
  return build.Add(op::Reshape{}, {rows, build.Add(op::ShapeOf{}, {x})});
}

// The operands that the bodies of a loop or a branch need. TensorFlow's loops also hand their
// weights on from trip to trip, which counts only if the loop's result for them is read.
std::set<int64_t> OperandsRead(const Node& owner) {
  std::set<int64_t> read;
  for (const auto& body : BodiesOf(owner)) {
    for (const Node* node : body->NodesOf<op::Input>()) {
      const op::Input& input = *node->As<op::Input>();
      if (input.operand < 0) continue;
      const auto only_hands_on = [&](const Use& use) {
        const auto* result = use.node->As<op::Output>();
        return owner.Is<op::While>() && result != nullptr && result->tensor == input.tensor &&
               (input.operand >= owner.output_count() ||
                owner.output(input.operand)->uses().empty());
      };
      if (input.varies || !std::ranges::all_of(node->output()->uses(), only_hands_on))
        read.insert(input.operand);
    }
  }
  return read;
}

// Edits a copy of one graph or body.
class ConversionInserter {
 public:
  // `depth` counts the bodies around the graph.
  ConversionInserter(const Graph& original, const QuantizedForm& form, size_t depth)
      : graph_(original.Clone()), form_(form), depth_(depth) {}

  absl::StatusOr<Graph> Run(std::span<const Layer* const> layers) && {
    for (const Layer* layer : layers) {
      if (layer->path.size() == depth_) chosen_.insert(Twin(layer->node));
    }
    while (!layers.empty()) {
      const Layer& first = *layers.front();
      const auto shares_its_body = [&](const Layer* layer) {
        return layer->path.size() > depth_ && layer->path[depth_] == first.path[depth_];
      };
      const bool is_here = first.path.size() == depth_;
      const size_t count =
          is_here ? 1 : std::ranges::find_if_not(layers, shares_its_body) - layers.begin();
      RETURN_IF_ERROR(is_here ? Insert(first) : EditBody(first.path[depth_], layers.first(count)));
      layers = layers.subspan(count);
    }
    graph_.Prune();
    RETURN_IF_ERROR(graph_.Reinfer());
    return std::move(graph_);
  }

 private:
  Node* Twin(const Node* node) const { return graph_.Find(node->name()); }

  absl::Status EditBody(EnclosingBody body, std::span<const Layer* const> layers) {
    Node* owner = Twin(body.owner);
    ASSIGN_OR_RETURN(
        Graph edited,
        ConversionInserter(*BodiesOf(*owner)[body.index], form_, depth_ + 1).Run(layers));
    const std::set<int64_t> read_before = OperandsRead(*owner);
    Op op = owner->op();
    VerbatimOf(op)->bodies[body.index] = std::make_shared<Graph>(std::move(edited));
    graph_.SetOp(owner, std::move(op));
    // The float weights go. Their operand keeps its place, since the bodies count them.
    const std::set<int64_t> read_after = OperandsRead(*owner);
    for (const int64_t operand : read_before) {
      if (!read_after.contains(operand))
        graph_.SetInput(owner, static_cast<int>(operand), graph_.AddConstant("unread", Tensor()));
    }
    return absl::OkStatus();
  }

  static Tensor ZerosFor(DType dtype, const Tensor& scales) {
    return Tensor::FromInts(dtype, scales.dims(), Ints(scales.elements()));
  }

  Value* SharedPart(Builder& build, const Layer& layer, const std::string& role,
                    const Tensor& tensor) {
    Value*& shared = shared_[layer.weights_key + role];
    return shared != nullptr ? shared : shared = build.Constant(role, tensor);
  }

  // An embedding that is tied to this layer looks its rows up in the same integers, so the floats
  // can go. ONNX has no Gather of 4-bit numbers, so only Grapnel's own format gets this.
  absl::Status ShareWithEmbeddings(const Node& product, const Layer& layer) {
    if (form_.suits_other_runtimes || !product.Is<op::MatMul>() || layer.output_axis() != 0)
      return absl::OkStatus();
    const Value* table = product.input(1);
    std::vector<Use> uses = table->uses();
    if (table->node()->Is<op::Cast>())
      std::ranges::copy(table->node()->input(0)->uses(), std::back_inserter(uses));
    for (const Use& use : uses) {
      if (LooksUpRows(use)) RETURN_IF_ERROR(LookUpIntegers(use.node, layer));
    }
    return absl::OkStatus();
  }

  // Only the rows that are asked for are widened.
  absl::Status LookUpIntegers(Node* lookup, const Layer& layer) {
    const Ints& dims = layer.integers.dims();
    const int64_t block = layer.granularity.block > 0 ? layer.granularity.block : dims[1];
    Builder build(graph_, *lookup);
    const auto rows_of = [&](Value* matrix) {
      return build.Add(lookup->op(), {matrix, lookup->input(1), lookup->input(2)});
    };
    Value* scales = build.Reshape(SharedPart(build, layer, "scales", layer.scales),
                                  {dims[0], CeilDiv(dims[1], block)});
    Value* rows =
        build.Add(op::Dequantize{{-1, block}},
                  {rows_of(SharedPart(build, layer, "integers", layer.integers)), rows_of(scales),
                   build.Constant("zero", Tensor::Scalar(layer.integers.dtype(), 0))});
    rows = build.Cast(rows, lookup->output()->dtype());
    RETURN_IF_ERROR(build.status());
    graph_.ReplaceAllUses(lookup->output(), rows);
    return absl::OkStatus();
  }

  Value* Weights(Builder& build, const Layer& layer) {
    const auto part = [&](const std::string& role, const Tensor& tensor) {
      return SharedPart(build, layer, role, tensor);
    };
    // ONNX wants a zero point for each scale.
    const Tensor zeros = form_.suits_other_runtimes || layer.granularity.block == 0
                             ? ZerosFor(layer.integers.dtype(), layer.scales)
                             : Tensor::Scalar(layer.integers.dtype(), 0);
    return build.Add(
        op::Dequantize{layer.granularity},
        {part("integers", layer.integers), part("scales", layer.scales), part("zeros", zeros)});
  }

  Value* Bias(Builder& build, const Layer& layer) const {
    const auto range = form_.ranges.find(layer.node->input(0));
    if (!form_.suits_other_runtimes || range == form_.ranges.end() ||
        !layer.bias->Is<op::BiasAdd>())
      return build.Constant("bias", *layer.corrected_bias);
    std::vector<double> steps = layer.corrected_bias->ToReals(), scales = layer.scales.ToReals();
    for (size_t i = 0; i < steps.size(); ++i) {
      scales[i] *= range->second.scale;
      steps[i] = std::round(steps[i] / scales[i]);
    }
    const Ints& dims = layer.scales.dims();
    return build.Add(op::Dequantize{{0}},
                     {build.Constant("integers", Tensor::FromReals(DType::kI32, dims, steps)),
                      build.Constant("scales", Tensor::FromReals(DType::kF32, dims, scales)),
                      build.Constant("zeros", ZerosFor(DType::kI32, layer.scales))});
  }

  // ONNX Runtime carries a dequantize past the ops that only move elements. Where it then finds a
  // float product between that and a quantize, it quantizes the product's weights itself.
  bool LeadsToFloatProduct(const Node* node) const {
    if (HoldsProduct(*node)) return !chosen_.contains(node);
    const bool moves =
        (node->Is<op::Pool>() && !node->As<op::Pool>()->average) ||
        node->Is<op::Reshape, op::Transpose, op::Squeeze, op::ExpandDims, op::StridedSlice>();
    return moves && std::ranges::any_of(node->output()->uses(), [&](const Use& use) {
             return use.operand == 0 && LeadsToFloatProduct(use.node);
           });
  }

  // `x` after rounding to the bytes of `original`, which it equals.
  Value* RoundTrip(Builder& build, const Value* original, Value* x) {
    Value*& rounded = rounded_[original];
    if (rounded != nullptr) return rounded;
    const ByteRange range = form_.ranges.at(original);
    Value *scale = build.Constant("scale", Tensor::Scalar(DType::kF32, range.scale)),
          *zero = build.Constant("zero", Tensor::Scalar(DType::kU8, range.zero));
    return rounded = build.Add(op::Dequantize{},
                               {build.Add(op::Quantize{}, {x, scale, zero}), scale, zero});
  }

  // Residual additions and pools read the bytes too, so that the producer need write nothing else.
  void ShareRoundTrip(Builder& build, const Value* original) {
    Value* x = Twin(original->node())->output(original->index());
    Value* rounded = RoundTrip(build, original, x);
    for (const Use& use : rounded != nullptr ? x->uses() : std::vector<Use>()) {
      if (!use.node->Is<op::Output, op::Quantize>() && !LeadsToFloatProduct(use.node))
        graph_.SetInput(use.node, use.operand, rounded);
    }
  }

  // A layer of 16 bits now computes in f32. Its readers, and its name in the file, keep their type.
  absl::Status CastBack(Builder& build, Node* node, DType dtype) {
    RETURN_IF_ERROR(graph_.Reinfer(node));
    Value* narrowed = build.Cast(node->output(), dtype);
    RETURN_IF_ERROR(build.status());
    graph_.ReplaceAllUses(node->output(), narrowed);
    graph_.SetInput(narrowed->node(), 0, node->output());
    return absl::OkStatus();
  }

  // The rows are stacked by expert again. A row with one scale is a block as long as the row.
  absl::Status InsertExperts(Builder& build, Node* node, const Layer& layer) {
    Ints dims = node->input(layer.weights_operand)->shape().sizes();
    Layer stacked = layer;
    stacked.integers = layer.integers.Reshaped(dims);
    stacked.granularity = {2, layer.granularity.block > 0 ? layer.granularity.block : dims[2]};
    dims[2] = CeilDiv(dims[2], stacked.granularity.block);
    stacked.scales = layer.scales.Reshaped(dims);
    Value* weights = Weights(build, stacked);
    RETURN_IF_ERROR(build.status());
    graph_.SetInput(node, layer.weights_operand, weights);
    for (const Layer& other : layer.other_matrices)
      RETURN_IF_ERROR(InsertExperts(build, node, other));
    return absl::OkStatus();
  }

  absl::Status Insert(const Layer& layer) {
    Node* node = Twin(layer.node);
    if (layer.is_embedding()) return LookUpIntegers(node, layer);
    Builder build(graph_, *node);
    if (node->Is<op::Experts>()) return InsertExperts(build, node, layer);
    const Value* input = layer.node->input(0);
    const bool is_f32 = input->dtype() == DType::kF32, shares = node->Is<op::Conv>() && is_f32;
    RETURN_IF_ERROR(ShareWithEmbeddings(*node, layer));
    Value* weights = Weights(build, layer);
    Value* bias = layer.corrected_bias ? Bias(build, layer) : nullptr;
    Value* x = build.Cast(node->input(0), DType::kF32);
    if (form_.ranges.contains(input)) {
      if (shares && !input->node()->Is<op::Input>()) ShareRoundTrip(build, input);
      x = RoundTrip(build, input, x);
    } else if (form_.mimics_other_runtimes) {
      x = RoundedInBlocks(build, x, layer);
    } else if (form_.may_round_inputs && node->Is<op::MatMul>()) {
      op::MatMul product = *node->As<op::MatMul>();
      product.may_round_a = true;
      graph_.SetOp(node, product);
    }
    const bool is_fetched =
        std::ranges::any_of(layer.result->uses(), &Node::Is<op::Output>, &Use::node);
    if (shares && form_.suits_other_runtimes && !is_fetched && form_.ranges.contains(layer.result))
      ShareRoundTrip(build, layer.result);
    RETURN_IF_ERROR(build.status());
    graph_.SetInput(node, 0, x);
    graph_.SetInput(node, 1, weights);
    if (bias != nullptr) graph_.SetInput(Twin(layer.bias), layer.bias_operand(), bias);
    if (const auto* conv = node->As<op::Conv>();
        conv != nullptr && conv->filter == FilterLayout::kDepthwise)
      graph_.SetOp(node, op::Conv{conv->window});
    return is_f32 ? absl::OkStatus() : CastBack(build, node, input->dtype());
  }

  Graph graph_;
  const QuantizedForm& form_;
  size_t depth_;
  std::set<const Node*> chosen_;
  std::map<const Value*, Value*> rounded_;
  std::map<std::string, Value*> shared_;
};

}  // namespace

absl::StatusOr<Graph> WithQuantizedLayers(const Graph& graph,
                                          const std::vector<const Layer*>& layers,
                                          const QuantizedForm& form) {
  return ConversionInserter(graph, form, 0).Run(layers);
}

}  // namespace grapnel
