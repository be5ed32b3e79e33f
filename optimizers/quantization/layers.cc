#include "optimizers/quantization/layers.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "graph/attributes.h"
#include "graph/editing/nesting.h"
#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"
#include "kernels/reference/reference.h"
#include "optimizers/rewriter.h"

namespace grapnel {
namespace {

using BodyPath = std::vector<EnclosingBody>;

constexpr int kExpertMatrices[] = {ExpertsForm::kGate, ExpertsForm::kUp, ExpertsForm::kDown};

BodyPath Entering(BodyPath path, const Node& owner, size_t index) {
  path.push_back({&owner, index});
  return path;
}

template <typename... Kinds>
bool IsOrHolds(const Node& node) {
  return node.Is<Kinds...>() || std::ranges::any_of(BodiesOf(node), [](const auto& body) {
           return std::ranges::any_of(NodesAtAnyDepth(*body), &Node::Is<Kinds...>);
         });
}

// A stored constant, and the nodes that move or convert it on the way to a product, last first.
struct WeightsRoute {
  const Tensor* stored = nullptr;  // Null if the value does not come from a constant of reals.
  std::vector<const Node*> steps;
};

// Tied embeddings reach their product through a transpose, 16-bit weights through a cast, and
// those of a loop or a branch through the operands of its owner.
WeightsRoute RouteOf(const Value* value, std::span<const EnclosingBody> path) {
  WeightsRoute route;
  while (ConstantOf(value) == nullptr) {
    const Node& node = *value->node();
    if (const auto* input = node.As<op::Input>()) {
      if (path.empty() || input->varies || input->operand < 0 ||
          input->operand >= std::ssize(path.back().owner->inputs()))
        return {};
      value = path.back().owner->input(input->operand);
      path = path.first(path.size() - 1);
      continue;
    }
    if (!node.Is<op::Identity, op::Cast, op::Transpose, op::Reshape, op::Squeeze, op::ExpandDims,
                 op::Slice, op::StridedSlice>() ||
        node.pinned() || value->index() != 0 ||
        !std::all_of(node.inputs().begin() + 1, node.inputs().end(), ConstantOf))
      return {};
    // Weights are widened only as they are rounded, one layer at a time.
    if (!node.Is<op::Cast>() || value->dtype() != DType::kF32) route.steps.push_back(&node);
    value = node.input(0);
  }
  if (IsFloat(value->dtype())) route.stored = ConstantOf(value);
  return route;
}

bool MultipliesByWeights(const Node& node, const BodyPath& path) {
  const auto is_stored = [&](int operand) {
    return RouteOf(node.input(operand), path).stored != nullptr;
  };
  if (node.Is<op::Conv, op::MatMul>()) return is_stored(1);
  if (node.Is<op::Experts>()) return std::ranges::all_of(kExpertMatrices, is_stored);
  for (size_t i = 0; i < BodiesOf(node).size(); ++i) {
    const BodyPath inside = Entering(path, node, i);
    for (const Node* inner : BodiesOf(node)[i]->nodes()) {
      if (MultipliesByWeights(*inner, inside)) return true;
    }
  }
  return false;
}

// Gives a loop or a branch its own copies of its bodies, which `edit` may change.
absl::Status EditOwnBodies(Graph& graph, Node* owner, const BodyPath& path,
                           const std::function<absl::Status(Graph&, const BodyPath&)>& edit) {
  Op op = owner->op();
  Bodies& bodies = VerbatimOf(op)->bodies;
  for (size_t i = 0; i < bodies.size(); ++i) {
    auto copy = std::make_shared<Graph>(bodies[i]->Clone());
    RETURN_IF_ERROR(edit(*copy, Entering(path, *owner, i)));
    bodies[i] = std::move(copy);
  }
  graph.SetOp(owner, std::move(op));
  return absl::OkStatus();
}

// `may_open` is asked with the name of each call that multiplies by weights.
absl::Status OpenCalls(Graph& graph, const BodyPath& path,
                       const std::function<bool(const std::string&)>& may_open) {
  // Calls inside a call are added after it, and so are reached too.
  for (int id = 0; id < graph.id_limit(); ++id) {
    Node* node = graph.node(id);
    if (node->removed() || !node->Is<op::Call, op::If, op::While>() ||
        !MultipliesByWeights(*node, path))
      continue;
    const auto* call = node->As<op::Call>();
    if (call == nullptr) {
      RETURN_IF_ERROR(EditOwnBodies(graph, node, path, [&](Graph& body, const BodyPath& inside) {
        return OpenCalls(body, inside, may_open);
      }));
    } else if (!call->disputed && may_open(call->name)) {
      const std::shared_ptr<const Graph> body = call->bodies[0];
      RETURN_IF_ERROR(Inline(graph, node, *body).status());
    }
  }
  return absl::OkStatus();
}

// As in "merged[1]/scores", for a node in the second body of "merged".
std::string NameAlong(const BodyPath& path, const Node& node) {
  std::string name;
  for (const auto& [owner, index] : path) absl::StrAppend(&name, owner->name(), "[", index, "]/");
  return name + node.name();
}

// Two bodies may use one name, and inlining changes it. What a node replaced survives both.
absl::Status NameNestedProducts(Graph& graph, const BodyPath& path) {
  for (Node* node : graph.nodes()) {
    if (!path.empty() && HoldsProduct(*node)) node->notes.replaced = {NameAlong(path, *node)};
    if (node->Is<op::If, op::While>())
      RETURN_IF_ERROR(EditOwnBodies(graph, node, path, NameNestedProducts));
  }
  return absl::OkStatus();
}

void FindTail(Layer& layer) {
  layer.result = layer.node->output();
  // A layer of 16 bits computes in f32, and is cast back before its bias.
  if (layer.result->dtype() != DType::kF32) return;
  const int64_t outputs = layer.weights.dims()[layer.output_axis()];
  const Node* reader = SoleReader(layer.result);
  const auto* binary = reader != nullptr ? reader->As<op::Binary>() : nullptr;
  const bool adds = reader != nullptr && (reader->Is<op::BiasAdd>() ||
                                          (binary != nullptr && binary->kind == BinaryKind::kAdd));
  if (adds && LayoutOf(reader->op()) == LayoutOf(layer.node->op())) {
    layer.bias = reader;
    const Tensor* bias = ConstantOf(reader->input(layer.bias_operand()));
    if (bias == nullptr || bias->dims() != Ints{outputs}) layer.bias = nullptr;
    if (layer.bias != nullptr) layer.result = reader->output();
  }
  reader = SoleReader(layer.result);
  if (reader != nullptr && reader->Is<op::Unary>() && IsClamp(reader->As<op::Unary>()->kind))
    layer.result = reader->output();
}

// A table that a head reads too gets its integers from that. A small one, such as that of
// positions or of segments, would save little, and its error would reach every token.
bool IsLargeEmbedding(const Node& node) {
  constexpr int64_t kLeastRows = 4096;
  const Tensor* table = node.Is<op::Gather>() ? ConstantOf(node.input(0)) : nullptr;
  return table != nullptr && (table->dtype() == DType::kF32 || IsHalf(table->dtype())) &&
         table->dims().size() == 2 && table->dims()[0] >= kLeastRows &&
         std::ranges::all_of(node.input(0)->uses(), LooksUpRows);
}

class LayerFinder {
 public:
  LayerFinder(bool only_matmuls, bool with_embeddings)
      : only_matmuls_(only_matmuls), with_embeddings_(with_embeddings) {}

  absl::Status Visit(const Graph& graph, const BodyPath& path) {
    ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(graph));
    for (const Node* node : order) {
      if (node->Is<op::If, op::While>()) {
        for (size_t i = 0; i < BodiesOf(*node).size(); ++i)
          RETURN_IF_ERROR(Visit(*BodiesOf(*node)[i], Entering(path, *node, i)));
      } else if (HoldsProduct(*node) || MayBeUnknownProduct(*node, path)) {
        Layer& layer = layers.emplace_back(Layer{node, path, RefusalOf(*node, path)});
        if (layer.refusal.empty())
          RETURN_IF_ERROR(node->Is<op::Experts>() ? ReadExperts(layer) : ReadWeights(layer));
      } else if (with_embeddings_ && path.empty() && IsLargeEmbedding(*node)) {
        RETURN_IF_ERROR(
            ReadWeights(layers.emplace_back(Layer{.node = node, .weights_operand = 0})));
      }
    }
    return absl::OkStatus();
  }

  std::vector<Layer> layers;

 private:
  static bool MayBeUnknownProduct(const Node& node, const BodyPath& path) {
    return node.Is<op::Opaque>() && RoleOf(node.op()) == Role::kNone &&
           std::ranges::any_of(node.inputs(), [&](const Value* value) {
             return value->shape().rank() >= 2 && RouteOf(value, path).stored != nullptr;
           });
  }

  std::string RefusalOf(const Node& node, const BodyPath& path) const {
    if (const auto* opaque = node.As<op::Opaque>())
      return "its op is unknown" + (opaque->reason.empty() ? "" : ": " + opaque->reason);
    if (IsOrHolds<op::Dequantize>(node) ||
        (node.Is<op::Conv, op::MatMul>() && IsOrHolds<op::Dequantize>(*node.input(1)->node())) ||
        (node.Is<op::Experts>() && node.input(ExpertsForm::kGate)->node()->Is<op::Dequantize>()))
      return std::string(Layer::kQuantizedAlready);
    if (IsOrHolds<op::Recurrent, op::ConvBackpropInput>(node) || IsFused(node.op()))
      return "no quantized kernel takes its op";
    if (node.pinned() || node.conditional()) return "it has control edges, or follows a switch";
    const auto* product = node.As<op::MatMul>();
    if (!MultipliesByWeights(node, path)) {
      return product != nullptr && RouteOf(node.input(0), path).stored != nullptr
                 ? "its weights are its left operand"
                 : "it has no constant weights";
    }
    if (node.Is<op::Call>()) return "its op cannot be written in parts";
    if (node.output()->dtype() != DType::kF32 && !IsHalf(node.output()->dtype()))
      return "it computes in neither 32 nor 16 bits";
    if (node.Is<op::Experts>())
      return node.output()->dtype() == DType::kF32 ? "" : "it does not compute in f32";
    if (product == nullptr && only_matmuls_)
      return "a convolution needs 8-bit weights and quantized activations";
    if (product == nullptr && !path.empty())
      return "a convolution in a loop or a branch has no measured range";
    if (product != nullptr && product->transpose_a) return "its left operand is transposed";
    if (product != nullptr && node.input(1)->shape().rank() != 2)
      return "its weights are a batch of matrices";
    if (path.empty() && node.input(0)->shape().rank() < 2) return "its input's rank is unknown";
    return "";
  }

  // Follows a route only once, however many layers take it.
  absl::Status FollowRoute(Layer& layer) {
    const WeightsRoute route = RouteOf(layer.node->input(layer.weights_operand), layer.path);
    layer.weights = layer.stored = *route.stored;
    layer.weights_key = absl::StrCat(absl::Hex(layer.stored.address()),  //
                                     layer.stored.type().ToString());
    for (auto step = route.steps.rbegin(); step != route.steps.rend(); ++step) {
      const OpText text = ToText((*step)->op());
      absl::StrAppend(&layer.weights_key, text.name,
                      absl::StrJoin(text.attributes, ",", absl::PairFormatter("=")));
      std::vector<Tensor> operands = {layer.weights};
      for (size_t i = 1; i < (*step)->inputs().size(); ++i) {
        operands.push_back(*ConstantOf((*step)->input(i)));
        absl::StrAppend(&layer.weights_key, "(", absl::StrJoin(operands.back().ToInts(), ","), ")");
      }
      if (const Shape& shape = (*step)->output()->shape();
          layer.weights.stripped() && shape.is_static()) {
        ASSIGN_OR_RETURN(layer.weights,
                         Tensor::Stripped((*step)->output()->dtype(), shape.sizes()));
        continue;
      }
      if (!moved_.contains(layer.weights_key)) {
        ASSIGN_OR_RETURN(const std::vector<Tensor> results,
                         reference::Evaluate((*step)->op(), operands));
        moved_.emplace(layer.weights_key, results[0]);
      }
      layer.weights = moved_.at(layer.weights_key);
    }
    return absl::OkStatus();
  }

  absl::Status ReadWeights(Layer& layer) {
    RETURN_IF_ERROR(FollowRoute(layer));
    if (!layer.weights.stripped()) {
      ASSIGN_OR_RETURN(const Tensor floats, layer.WeightsInF32());
      const std::span values(floats.data<float>(), floats.elements());
      if (values.empty() ||
          !std::ranges::all_of(values, [](float w) { return std::isfinite(w); })) {
        layer.refusal = "its weights are empty or not finite";
        return absl::OkStatus();
      }
    }
    if (layer.node->Is<op::Experts>()) {
      const Ints dims = layer.weights.dims();
      layer.weights = layer.weights.Reshaped({dims[0] * dims[1], dims[2]});
      return absl::OkStatus();
    }
    const auto* conv = layer.node->As<op::Conv>();
    if (conv != nullptr && conv->filter == FilterLayout::kDepthwise) {
      Ints dims = layer.weights.dims();
      dims.back() *= std::exchange(dims.end()[-2], 1);
      layer.weights = layer.weights.Reshaped(dims);
    }
    absl::StrAppend(&layer.weights_key, layer.weights.type().ToString(), layer.output_axis());
    if (!layer.is_embedding()) FindTail(layer);
    return absl::OkStatus();
  }

  absl::Status ReadExperts(Layer& layer) {
    for (const int operand : kExpertMatrices) {
      Layer& part = operand == ExpertsForm::kGate
                        ? layer
                        : layer.other_matrices.emplace_back(Layer{layer.node, layer.path});
      part.weights_operand = operand;
      RETURN_IF_ERROR(ReadWeights(part));
      if (!part.refusal.empty()) layer.refusal = part.refusal;
    }
    return absl::OkStatus();
  }

  const bool only_matmuls_, with_embeddings_;
  std::map<std::string, Tensor> moved_;  // By the key of the route so far.
};

}  // namespace

std::string Layer::name() const { return NameAlong(path, *node); }

int Layer::input_axis() const {
  return ChannelAxis(LayoutOf(node->op()), node->input(0)->shape().rank());
}

int Layer::output_axis() const {
  if (node->Is<op::Experts, op::Gather>()) return 0;
  const auto* conv = node->As<op::Conv>();
  const bool comes_first =
      conv != nullptr ? conv->filter == FilterLayout::kOihw : node->As<op::MatMul>()->transpose_b;
  return comes_first ? 0 : static_cast<int>(weights.dims().size()) - 1;
}

int Layer::bias_operand() const { return ConstantOf(bias->input(1)) != nullptr ? 1 : 0; }

absl::StatusOr<Tensor> Layer::WeightsInF32() const {
  if (weights.dtype() == DType::kF32) return weights;
  ASSIGN_OR_RETURN(const std::vector<Tensor> widened,
                   reference::Evaluate(op::Cast{DType::kF32}, {weights}));
  return widened[0];
}

bool LooksUpRows(const Use& use) {
  const auto* gather = use.node->As<op::Gather>();
  return gather != nullptr && use.operand == 0 && gather->batch_dims == 0 && !use.node->pinned() &&
         use.node->input(2)->facts.KnownInts() == Ints{0};
}

bool HoldsProduct(const Node& node) {
  return IsOrHolds<op::Conv, op::MatMul, op::ConvBackpropInput, op::Recurrent, op::Experts>(node);
}

absl::Status OpenProducts(Graph& graph, const std::function<bool(const Graph&)>& can_be_written) {
  std::set<std::string> found, refused;
  Graph opened;
  const auto try_opening = [&]() -> absl::StatusOr<bool> {
    opened = graph.Clone();
    RETURN_IF_ERROR(OpenCalls(opened, {}, [&](const std::string& name) {
      found.insert(name);
      return !refused.contains(name);
    }));
    return found.empty() || can_be_written(opened);
  };
  ASSIGN_OR_RETURN(const bool opens_all, try_opening());
  if (!opens_all) {
    // Some op has a part that the format lacks, so the ops are admitted one at a time.
    refused = found;
    for (const std::string& name : std::set(found)) {
      refused.erase(name);
      ASSIGN_OR_RETURN(const bool opens, try_opening());
      if (!opens) refused.insert(name);
    }
    RETURN_IF_ERROR(try_opening().status());
  }
  graph = std::move(opened);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Layer>> FindLayers(Graph& graph, bool only_matmuls,
                                              bool with_embeddings) {
  RETURN_IF_ERROR(NameNestedProducts(graph, {}));
  LayerFinder finder(only_matmuls, with_embeddings);
  RETURN_IF_ERROR(finder.Visit(graph, {}));
  return std::move(finder.layers);
}

}  // namespace grapnel
