#include "optimizers/specialization/open_sizes.h"

#include <algorithm>

#include "base/status.h"
#include "graph/editing/expression.h"
#include "graph/traversal.h"

namespace grapnel {
namespace {

class SizeSources {
 public:
  void Add(Value* value) {
    for (int axis = 0; axis < value->shape().rank(); ++axis) {
      const Dim size = value->shape()[axis];
      if (!size.known() && Find(size) == nullptr) sources_.push_back({size, value, axis});
    }
  }

  // Null unless each size is known or has a source.
  Value* ShapeFor(ArrayBuilder& build, const Shape& shape) const {
    const auto is_at_hand = [&](Dim size) { return size.known() || Find(size) != nullptr; };
    if (shape.rank() < 1 || !std::ranges::all_of(shape.dims(), is_at_hand)) return nullptr;
    std::vector<Expr::Operand> parts;
    for (const Dim size : shape.dims()) {
      const Source* source = Find(size);
      parts.push_back(source == nullptr
                          ? Expr::Operand(size.value())
                          : build.Of(source->value).Sizes(source->axis, source->axis + 1));
    }
    return build.Join(parts);
  }

 private:
  struct Source {
    Dim size;
    Value* value;
    int axis;
  };
  const Source* Find(Dim size) const {
    const auto found = std::ranges::find(sources_, size, &Source::size);
    return found != sources_.end() ? &*found : nullptr;
  }

  std::vector<Source> sources_;
};

}  // namespace

absl::Status ReadOpenSizesAtTheirSource(Graph& graph) {
  SizeSources sources;
  for (const Node* input : graph.NodesOf<op::Input>()) sources.Add(input->output());
  ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(graph));
  for (Node* node : order) {
    if (node->pinned() || node->conditional() || node->output_count() != 1) continue;
    const bool reads_input = !node->inputs().empty() && node->input(0)->node()->Is<op::Input>();
    if (node->Is<op::Concat>() && reads_input) sources.Add(node->output());
    if (node->Is<op::ShapeOf>() && !reads_input) {
      ArrayBuilder build(graph, *node);
      if (Value* sizes = sources.ShapeFor(build, node->input(0)->shape())) {
        sizes = build.Cast(sizes, node->output()->dtype());
        RETURN_IF_ERROR(build.status());
        graph.ReplaceAllUses(node->output(), sizes);
      }
    }
    if (!node->Is<op::Reshape>() || node->output()->shape().is_static()) continue;
    if (const std::optional<Ints> sizes = node->output()->shape().SizesWithOneOpen()) {
      const Tensor list = Tensor::FromInts(node->input(1)->dtype(), {std::ssize(*sizes)}, *sizes);
      graph.SetInput(node, 1, graph.AddConstant(node->name() + "/sizes", list));
    }
  }
  graph.Prune();
  return graph.Reinfer();
}

}  // namespace grapnel
