#include <algorithm>

#include "graph/composite.h"
#include "graph/editing/pattern.h"
#include "optimizers/passes.h"

// A quantized file rounds after each of attention's ops, which hides it from the pass for floats.
// Starting at a softmax, this gathers those ops with their conversions. The kernel's plan says
// whether it takes what was gathered.
//
//   transpose(quantize(matmul(round(softmax(round(matmul(q', k')))), v')))  ->  attention(q, k, v)
//
// Here round is a quantize and a dequantize, and q' is dequantize(transpose(q)).

namespace grapnel::passes {
namespace {

class ByteAttentionFinder {
 public:
  // Empty if the softmax lies between no such products. Producers come first.
  std::vector<Node*> Around(Node* softmax) {
    Node* rounded = ReaderOf<op::Dequantize>(ReaderOf<op::Quantize>(softmax));
    Node* mixing = ReaderOf<op::MatMul>(rounded);
    if (mixing == nullptr || mixing->input(0) != rounded->output() ||
        !TakeFactor(mixing->input(1)) || !TakeScores(softmax->input(0)))
      return {};
    nodes_.insert(nodes_.end(), {softmax, rounded->input(0)->node(), rounded, mixing});
    if (Node* quantize = ReaderOf<op::Quantize>(mixing)) nodes_.push_back(quantize);
    const Node* last = nodes_.back();
    if (Node* transpose = ReaderOf<op::Transpose>(last)) {
      const std::optional<Ints> axes = transpose->input(1)->facts.KnownInts();
      if (axes && axes->back() == std::ssize(*axes) - 1) nodes_.push_back(transpose);
    }
    return nodes_;
  }

 private:
  template <typename Kind>
  static Node* ReaderOf(const Node* node) {
    Node* reader = node != nullptr ? SoleReader(node->output()) : nullptr;
    return reader != nullptr && reader->Is<Kind>() ? reader : nullptr;
  }
  template <typename Kind>
  static Node* ProducerOf(const Node* node, int operand = 0) {
    Value* value = node != nullptr ? node->input(operand) : nullptr;
    return value != nullptr && value->node()->Is<Kind>() && IsAbsorbable(value) ? value->node()
                                                                                : nullptr;
  }

  bool TakeFactor(const Value* factor) {
    Node* dequantize = factor->node();
    if (!dequantize->Is<op::Dequantize>() || !IsAbsorbable(factor)) return false;
    std::vector<Node*> taken = {dequantize};
    // PyTorch's attention scales both the queries and the keys, after their transposes.
    Node *quantize = ProducerOf<op::Quantize>(dequantize),
         *scale = ProducerOf<op::Binary>(quantize), *earlier = ProducerOf<op::Dequantize>(scale);
    if (earlier != nullptr && scale->input(1)->shape().elements() == 1 &&
        (scale->As<op::Binary>()->kind == BinaryKind::kMul ||
         scale->As<op::Binary>()->kind == BinaryKind::kDiv))
      taken.insert(taken.end(), {quantize, scale, earlier});
    if (Node* transpose = ProducerOf<op::Transpose>(taken.back())) {
      // The kernel reads lines of bytes that lie together.
      const std::optional<Ints> axes = transpose->input(1)->facts.KnownInts();
      if (axes && axes->size() >= 2 &&
          std::count(axes->end() - 2, axes->end(), std::ssize(*axes) - 1) == 1)
        taken.push_back(transpose);
    }
    nodes_.insert(nodes_.end(), taken.rbegin(), taken.rend());
    return true;
  }

  // Either operand of a sum could be the scores, so it tries each.
  bool TakeScores(const Value* scores, int steps = 0) {
    constexpr int kMostSteps = 10;
    Node* node = scores->node();
    if (!IsAbsorbable(scores) || steps > kMostSteps) return false;
    const size_t before = nodes_.size();
    bool is_found = false;
    if (node->Is<op::MatMul>()) {
      is_found = TakeFactor(node->input(0)) && TakeFactor(node->input(1));
    } else if (node->Is<op::Quantize, op::Dequantize, op::Binary>()) {
      is_found = TakeScores(node->input(0), steps + 1) ||
                 (node->Is<op::Binary>() && TakeScores(node->input(1), steps + 1));
    }
    is_found ? nodes_.push_back(node) : nodes_.resize(before);
    return is_found;
  }

  std::vector<Node*> nodes_;
};

}  // namespace

absl::Status FuseQuantizedAttention(Rewriter& rewriter) {
  if (rewriter.target() != Target::kCpu || rewriter.awaits_sizes) return absl::OkStatus();
  return rewriter.ForEachNode([&](Node* node) {
    if (!node->Is<op::Softmax>()) return absl::OkStatus();
    const std::vector<Node*> nodes = ByteAttentionFinder().Around(node);
    if (nodes.empty() || nodes.size() > kMaxBodySteps) return absl::OkStatus();
    const CompositeCall call = MakeComposite(CompositeKind::kQuantizedAttention, nodes);
    Builder build(rewriter.graph(), *nodes.back());
    return rewriter.ReplaceIfOneKernelPays(
        nodes, build, build.AddNode("attention", call.composite, call.operands));
  });
}

}  // namespace grapnel::passes
