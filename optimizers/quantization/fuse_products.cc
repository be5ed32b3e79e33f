#include <algorithm>

#include "base/status.h"
#include "graph/composite.h"
#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "optimizers/passes.h"
#include "optimizers/quantization/conversions.h"
#include "plan/ops/quantized_products.h"

// A product of dequantized tensors is one of integers, times their scales. With its epilogue and
// the quantize that follows, it reads and writes bytes. If only its weights are quantized, they are
// widened as they are read.
//
//   quantize(conv+bias+relu(dequantize(x), dequantize(w), b))  ->  integer_conv(x, w, b, ...)
//   matmul(x, dequantize(w))                                   ->  narrow_matmul(x, w, ...)

namespace grapnel::passes {
namespace {

Node* DequantizeBehind(const Value* value) {
  Node* node = value->node();
  return (node->Is<op::Dequantize>() || WidensWeights(*node)) && !node->pinned() ? node : nullptr;
}

template <typename Kind>
Node* SoleReaderOfKind(const Node* node) {
  Node* reader = node != nullptr ? SoleReader(node->output()) : nullptr;
  return reader != nullptr && reader->Is<Kind>() && !reader->pinned() ? reader : nullptr;
}

// Files quantize both terms of a residual sum. These are the quantize, dequantize, add and clamp
// that follow such a term, or none.
std::vector<Node*> ResidualAfter(const Node* product) {
  Node* quantize = SoleReaderOfKind<op::Quantize>(product);
  Node* dequantize = SoleReaderOfKind<op::Dequantize>(quantize);
  Node* sum = SoleReaderOfKind<op::Binary>(dequantize);
  if (sum == nullptr) return {};
  std::vector<Node*> nodes = {quantize, dequantize, sum};
  Node* activation = SoleReaderOfKind<op::Unary>(sum);
  if (activation != nullptr && IsClamp(activation->As<op::Unary>()->kind))
    nodes.push_back(activation);
  return nodes;
}

bool ScalesColumns(const Rewriter& rewriter, const Node* node) {
  return rewriter.target() == Target::kCpu && node != nullptr && node->Is<op::Binary>() &&
         !node->pinned() &&
         grapnel::ScalesColumns(*node->As<op::Binary>(), node->input(0)->facts,
                                node->input(1)->facts);
}

// The quantize that ends a product, after any constant factor for each column. SmoothQuant leaves
// such a factor there, and so does a scale for each channel.
std::vector<Node*> QuantizingAfter(const Rewriter& rewriter, const Node* last) {
  std::vector<Node*> nodes;
  if (Node* scaling = SoleReader(last->output()); ScalesColumns(rewriter, scaling))
    last = nodes.emplace_back(scaling);
  Node* reader = SoleReaderOfKind<op::Quantize>(last);
  if (reader == nullptr || !IsPerTensorConversion(*reader) || !IsByte(reader->output()->dtype()) ||
      reader->input(0) != last->output())
    return {};
  nodes.push_back(reader);
  return nodes;
}

// Replaces the nodes around `product` with one. False if no kernel takes that.
absl::StatusOr<bool> TryComposite(Rewriter& rewriter, Node* product, CompositeKind kind,
                                  const std::vector<Node*>& nodes) {
  const CompositeCall call = MakeComposite(kind, nodes);
  Builder build(rewriter.graph(), *nodes.back());
  Node* fused = build.AddNode("quantized", call.composite, call.operands);
  RETURN_IF_ERROR(build.status());
  const KernelChoice kernel = rewriter.Price(*fused).kernel;
  if (!kernel.IsOnePass() || kernel.leaves_card || !rewriter.HostTakes(fused->op())) {
    rewriter.Discard(build);
    return false;
  }
  // The model's author chose the arithmetic, and it is no slower than widening each operand first.
  rewriter.RecordApplied(nodes.back(), OpName(fused->op()), nodes);
  fused->notes.replaced = NamesBehind({product, nodes.back()});
  rewriter.Replace(nodes.back(), fused->output());
  return true;
}

absl::StatusOr<bool> TryQuantizedForm(Rewriter& rewriter, Node* product, CompositeKind kind,
                                      const std::vector<Node*>& residual = {}) {
  std::vector<Node*> nodes = {DequantizeBehind(product->input(1))};
  const auto take_bytes = [&](const Value* operand) {
    Node* node = DequantizeBehind(operand);
    const bool suits = node != nullptr && node->Is<op::Dequantize>() &&
                       IsPerTensorConversion(*node) && IsByte(node->input(0)->dtype());
    if (suits && std::ranges::count(nodes, node) == 0) nodes.push_back(node);
    return suits;
  };
  if (kind == CompositeKind::kIntegerProduct) {
    Node* scaling = product->input(0)->node();
    const bool is_scaled = ScalesColumns(rewriter, scaling);
    if (!take_bytes((is_scaled ? scaling : product)->input(0))) return false;
    if (is_scaled) nodes.push_back(scaling);
    if (const int side = LocateEpilogue(product->op(), product->inputs().size()).side; side >= 0)
      take_bytes(product->input(side));
  }
  if (!residual.empty()) {
    const Node& sum = *residual[2];
    const Value* side = sum.input(sum.input(0)->node() == residual[1]);
    if (side->node() == residual[1]) return false;
    take_bytes(side);
  }
  nodes.push_back(product);
  nodes.insert(nodes.end(), residual.begin(), residual.end());
  std::ranges::copy(QuantizingAfter(rewriter, nodes.back()), std::back_inserter(nodes));
  return TryComposite(rewriter, product, kind, nodes);
}

absl::Status FuseNarrowExperts(Rewriter& rewriter, Node* experts) {
  std::vector<Node*> nodes;
  for (const int matrices : {ExpertsForm::kGate, ExpertsForm::kUp, ExpertsForm::kDown}) {
    Node* widening = DequantizeBehind(experts->input(matrices));
    if (widening != nullptr && std::ranges::count(nodes, widening) == 0) nodes.push_back(widening);
  }
  if (nodes.empty()) return absl::OkStatus();
  nodes.push_back(experts);
  return TryComposite(rewriter, experts, CompositeKind::kNarrowProduct, nodes).status();
}

}  // namespace

absl::Status FuseQuantizedProducts(Rewriter& rewriter) {
  if (rewriter.writes_standard() || rewriter.awaits_sizes) return absl::OkStatus();
  return rewriter.ForEachNode([&](Node* node) -> absl::Status {
    if (node->Is<op::Experts>() && !node->pinned() && rewriter.target() == Target::kCpu)
      return FuseNarrowExperts(rewriter, node);
    if (!node->Is<op::Conv, op::MatMul>() || node->pinned() ||
        node->output()->dtype() != DType::kF32)
      return absl::OkStatus();
    const Node* weights = DequantizeBehind(node->input(1));
    if (weights == nullptr || ConstantOf(weights->input(0)) == nullptr) return absl::OkStatus();
    if (const std::vector<Node*> residual = ResidualAfter(node); !residual.empty()) {
      ASSIGN_OR_RETURN(const bool is_fused,
                       TryQuantizedForm(rewriter, node, CompositeKind::kIntegerProduct, residual));
      if (is_fused) return absl::OkStatus();
    }
    for (const CompositeKind kind :
         {CompositeKind::kIntegerProduct, CompositeKind::kNarrowProduct}) {
      ASSIGN_OR_RETURN(const bool is_fused, TryQuantizedForm(rewriter, node, kind));
      if (is_fused) return absl::OkStatus();
    }
    if (weights->Is<op::Dequantize>())
      rewriter.RecordRefusal(node, "quantized product",
                             "no kernel takes its form, so it runs in floats");
    return absl::OkStatus();
  });
}

}  // namespace grapnel::passes
