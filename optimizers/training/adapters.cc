#include "optimizers/training/adapters.h"

#include <cmath>
#include <random>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "graph/editing/backward.h"
#include "graph/traversal.h"
#include "plan/runtimes/storage_plan.h"

namespace grapnel {
namespace {

// The stored matrix that a node multiplies by, or null if it is no linear layer.
const Node* MatrixOfLayer(const Node& node) {
  const auto* product = node.As<op::MatMul>();
  if (product == nullptr || product->transpose_a || !node.input(1)->facts.type.is_static() ||
      node.input(1)->shape().rank() != 2)
    return nullptr;
  const Node* source = node.input(1)->node();
  while (source->Is<op::Cast, op::Transpose, op::Reshape, op::Identity, op::Dequantize>())
    source = source->input(0)->node();
  const auto* constant = source->As<op::Constant>();
  return constant != nullptr && !constant->is_literal ? source : nullptr;
}

// A is uniform within 1 / sqrt(inputs), as torch.nn.Linear starts.
absl::StatusOr<Tensor> FirstValues(const Ints& dims, bool is_stand_in, std::mt19937* random) {
  if (is_stand_in) return Tensor::Stripped(DType::kF32, dims);
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Zeros(DType::kF32, dims));
  const double bound = 1 / std::sqrt(static_cast<double>(dims[1]));
  for (int64_t i = 0; random != nullptr && i < tensor.elements(); ++i) {
    const double share = static_cast<double>((*random)()) / std::mt19937::max();
    tensor.mutable_data<float>()[i] = static_cast<float>(bound * (2 * share - 1));
  }
  return tensor;
}

}  // namespace

absl::StatusOr<std::vector<Node*>> AddAdapters(Graph& graph, int64_t rank) {
  ASSIGN_OR_RETURN(std::vector<Node*> layers, TopologicalOrder(graph));
  std::erase_if(
      layers, [](const Node* node) { return MatrixOfLayer(*node) == nullptr || IsRouter(*node); });
  if (layers.empty()) return Invalid("it has no linear layer to adapt");
  if (layers.size() > 1) layers.pop_back();
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): a step is the same each time.
  std::vector<Node*> adapters;
  absl::flat_hash_map<const Node*, size_t> first_of;  // Layers that share a matrix share these too.
  for (Node* layer : layers) {
    const op::MatMul& product = *layer->As<op::MatMul>();
    if (!product.epilogue.empty())
      return Unsupported(layer->Label(),
                         ": it is fused, so adapt the model before it is optimized");
    const Node* matrix = MatrixOfLayer(*layer);
    const Ints dims = layer->input(1)->shape().sizes();
    const int64_t inputs = dims[product.transpose_b ? 1 : 0],
                  outputs = dims[product.transpose_b ? 0 : 1];
    const auto [first, is_new] = first_of.try_emplace(matrix, adapters.size());
    if (is_new) {
      const bool is_stand_in = matrix->As<op::Constant>()->value.stripped();
      ASSIGN_OR_RETURN(Tensor a, FirstValues({rank, inputs}, is_stand_in, &random));
      ASSIGN_OR_RETURN(Tensor b, FirstValues({outputs, rank}, is_stand_in, nullptr));
      const std::string module(absl::StripSuffix(matrix->name(), ".weight"));
      adapters.push_back(graph.AddConstant(module + ".lora_A.weight", std::move(a))->node());
      adapters.push_back(graph.AddConstant(module + ".lora_B.weight", std::move(b))->node());
    }
    const std::vector<Use> readers = layer->output()->uses();
    ArrayBuilder build(graph, layer->name() + "/lora");
    Expr change = build.Of(layer->input(0));
    for (const size_t i : {first->second, first->second + 1})
      change = change.MatMul(build.Cast(adapters[i]->output(), change.dtype()), true);
    Value* sum = build.Of(layer->output()) + change;
    RETURN_IF_ERROR(Within(build.status(), layer->Label()));
    for (const Use& use : readers) graph.SetInput(use.node, use.operand, sum);
    sum->aliases.swap(layer->output()->aliases);
  }
  RETURN_IF_ERROR(graph.Reinfer());
  return adapters;
}

}  // namespace grapnel
