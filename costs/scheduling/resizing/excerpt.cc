#include "costs/scheduling/resizing/excerpt.h"

#include <algorithm>

#include "base/status.h"
#include "graph/step.h"
#include "graph/traversal.h"

namespace grapnel {
namespace {

// A mask is read in every layer, and would draw them all in. Two readers of each class are enough
// to show that it has several.
std::vector<const Node*> SomeReaders(const Value& value, const std::vector<int>& classes,
                                     const std::vector<bool>& is_kept) {
  absl::flat_hash_map<int, int> counts;
  for (const Use& use : value.uses()) counts[classes[use.node->id()]] += is_kept[use.node->id()];
  std::vector<const Node*> readers;
  for (const Use& use : value.uses()) {
    if (!is_kept[use.node->id()] && counts[classes[use.node->id()]]++ < 2)
      readers.push_back(use.node);
  }
  return readers;
}

void KeepNeighbours(std::vector<const Node*> frontier, const std::vector<int>& classes, int reach,
                    std::vector<bool>& is_kept) {
  for (int round = 0; round < reach && !frontier.empty(); ++round) {
    const auto keep = [&](const Node* node) {
      if (!is_kept[node->id()]) frontier.push_back(node);
      is_kept[node->id()] = true;
    };
    for (const Node* node : std::exchange(frontier, {})) {
      for (const Value* operand : node->inputs()) keep(operand->node());
      for (int i = 0; i < node->output_count(); ++i)
        std::ranges::for_each(SomeReaders(*node->output(i), classes, is_kept), keep);
    }
  }
}

class ExcerptWriter {
 public:
  explicit ExcerptWriter(Excerpt& excerpt) : excerpt_(excerpt) {}

  absl::StatusOr<Node*> Copy(const Node& original) {
    std::vector<Value*> operands;
    for (const Value* operand : original.inputs()) {
      ASSIGN_OR_RETURN(operands.emplace_back(), CopyOf(*operand));
    }
    ASSIGN_OR_RETURN(Node * node, excerpt_.graph.Add(original.name(), original.op(), operands));
    if (node->output_count() != original.output_count()) return Unsupported("it has more outputs");
    for (int i = 0; i < node->output_count(); ++i) Record(*node->output(i), *original.output(i));
    return node;
  }

 private:
  absl::StatusOr<Value*> CopyOf(const Value& value) {
    if (copies_.contains(&value)) return copies_[&value];
    if (value.node()->Is<op::Input, op::Constant>()) {
      RETURN_IF_ERROR(Copy(*value.node()).status());
    } else {
      ASSIGN_OR_RETURN(Node * input, excerpt_.graph.Add("cut", op::Input{"", value.facts.type}));
      Record(*input->output(), value);
    }
    return copies_[&value];
  }

  void Record(Value& copy, const Value& original) {
    copy.facts = original.facts;
    // A runtime only asks whether the file had a name for it.
    if (!original.aliases.empty()) copy.aliases.emplace_back();
    copies_[&original] = &copy;
    excerpt_.origins.push_back({copy.node()->id(), copy.index(), &original});
  }

  Excerpt& excerpt_;
  absl::flat_hash_map<const Value*, Value*> copies_;
};

}  // namespace

absl::StatusOr<Excerpt> Excerpt::Of(const Graph& whole, const std::vector<Node*>& order,
                                    const std::vector<int>& classes, int reach) {
  std::vector<const Node*> firsts(std::ranges::max(classes) + 1);
  std::vector<bool> is_kept(whole.id_limit());
  for (const Node* node : order) {
    // What makes a graph a training step decides the types of all its nodes.
    is_kept[node->id()] = node->Is<op::Input>() && PartOf(*node) == Part::kWeight;
    if (const int of = classes[node->id()]; of >= 0 && firsts[of] == nullptr)
      firsts[of] = node, is_kept[node->id()] = true;
  }
  KeepNeighbours(firsts, classes, reach, is_kept);

  Excerpt excerpt{.exemplars = std::vector<int>(firsts.size())};
  excerpt.graph.source.storage = whole.source.storage;
  ExcerptWriter writer(excerpt);
  ASSIGN_OR_RETURN(const std::vector<Node*> topological, TopologicalOrder(whole));
  for (const Node* node : topological) {
    if (!is_kept[node->id()]) continue;
    ASSIGN_OR_RETURN(const Node* copy, writer.Copy(*node));
    if (const int of = classes[node->id()]; of >= 0 && firsts[of] == node)
      excerpt.exemplars[of] = copy->id();
  }
  return excerpt;
}

}  // namespace grapnel
