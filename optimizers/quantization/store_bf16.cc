#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "graph/bf16_product.h"
#include "graph/op_traits.h"
#include "optimizers/passes.h"

// A product in bf16 rounds its image as it reads it. Where only such products read a result, its
// producer can do the rounding, which halves the bytes and lets them read it in place.
//
//   conv(conv(x))  ->  conv(widen(narrow(conv(x)))), with each cast inside its convolution
//
// That changes no number. Rounding a side input does, so a residual stream is rounded only a few
// times, however many blocks add to it.

namespace grapnel::passes {
namespace {

// Each adds an error of about what one product's rounded operands do.
constexpr int kMostRoundingsOfStream = 6;

class StorageChooser {
 public:
  explicit StorageChooser(Rewriter& rewriter) : rewriter_(rewriter) {}

  // The node's readers have been visited.
  absl::Status Visit(Node* node) {
    std::optional<Bf16Product> producer = ProductOf(*node);
    if (!producer) return absl::OkStatus();
    Value* value = node->output();
    std::vector<Node*> absorbed = {node};
    int& roundings = roundings_[node->name()];
    bool suits = true;
    for (const Use& use : value->uses()) {
      const std::optional<Bf16Product> reader = ProductOf(*use.node);
      const bool is_side =
          reader && use.operand == LocateEpilogue(reader->core, use.node->inputs().size()).side;
      if (is_side) roundings = std::max(roundings, 1 + RoundingsAfter(*use.node));
      suits &= reader && (is_side || use.operand == 0);
      if (std::ranges::count(absorbed, use.node) == 0) absorbed.push_back(use.node);
    }
    if (!suits || absorbed.size() == 1 || roundings > kMostRoundingsOfStream)
      return absl::OkStatus();

    Builder build(rewriter_.graph(), *node);
    producer->stores.result = true;
    Value* narrow = build.Add("bf16", producer->ToOp(node->inputs().size()), node->inputs());
    for (size_t i = 1; i < absorbed.size(); ++i) AddReader(build, *absorbed[i], value, narrow);
    RETURN_IF_ERROR(build.status());
    const auto has_kernel = [&](const Node* added) { return RunsInBf16(*added); };
    if (!std::ranges::all_of(build.added(), has_kernel)) {
      rewriter_.Discard(build);
      return absl::OkStatus();
    }
    if (!rewriter_.Pays(node, "stored in bf16", absorbed, build)) return absl::OkStatus();
    const std::string name = node->name();
    for (size_t i = 0; i < absorbed.size(); ++i) build.added()[i]->notes = absorbed[i]->notes;
    for (size_t i = 1; i < absorbed.size(); ++i)
      rewriter_.Replace(absorbed[i], build.added()[i]->output());
    rewriter_.graph().Rename(narrow->node(), name);
    return absl::OkStatus();
  }

 private:
  bool RunsInBf16(const Node& node) const {
    const KernelChoice kernel = rewriter_.Price(node).kernel;
    return kernel.id == KernelId::kDirect && kernel.in_bf16 && !kernel.converts;
  }

  std::optional<Bf16Product> ProductOf(const Node& node) const {
    if (node.pinned()) return std::nullopt;
    if (!node.Is<op::Conv, op::MatMul>()) return Bf16Product::Of(node.op(), node.inputs().size());
    return RunsInBf16(node) ? std::optional(Bf16Product{node.op()}) : std::nullopt;
  }

  int RoundingsAfter(const Node& node) const {
    const auto found = roundings_.find(node.name());
    return found != roundings_.end() ? found->second : 0;
  }

  void AddReader(Builder& build, const Node& reader, Value* wide, Value* narrow) const {
    Bf16Product product = *ProductOf(reader);
    std::vector<Value*> operands = reader.inputs();
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i] != wide) continue;
      operands[i] = narrow;
      (i == 0 ? product.stores.image : product.stores.side) = true;
    }
    build.Add("reader", product.ToOp(operands.size()), operands);
  }

  Rewriter& rewriter_;
  // The side inputs in a row that a node's result goes through. By name, which a node's heir keeps.
  absl::flat_hash_map<std::string, int> roundings_;
};

}  // namespace

absl::Status StoreInBf16(Rewriter& rewriter) {
  if (rewriter.target() != Target::kCpu || rewriter.awaits_sizes ||
      rewriter.device().precision != Precision::kBf16)
    return absl::OkStatus();
  StorageChooser chooser(rewriter);
  return rewriter.ForEachNodeBackwards([&](Node* node) { return chooser.Visit(node); });
}

}  // namespace grapnel::passes
