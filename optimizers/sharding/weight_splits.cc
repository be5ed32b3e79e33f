#include <algorithm>
#include <vector>

#include "base/status.h"
#include "optimizers/sharding/study.h"

// Chooses the axes that tensor and expert parallelism split. Each product with weights, in order,
// has its columns split if every op that they reach allows it, and if none of those ops has a split
// already. The split then lasts until a later product sums over it. That gives Megatron's pairs:
//
//   q, k, v by columns -> attention by heads -> output by rows -> all-reduce
//   gate, up by columns -> activation        -> down by rows   -> all-reduce
//
// Columns that a norm or a router reads stay whole. After the last product an op that needs an axis
// whole is no obstacle, since one gather there costs less than a whole output head on each rank.

namespace grapnel::sharding {
namespace {

void UnifyAxes(Study& study, const Node& node) {
  Extents& extents = study.extents;
  NodeStudy& own = study[&node];
  const Rule& rule = own.rule;
  for (const Dim size : rule.sizes) {
    own.extents.push_back(extents.Add(size));
    if (node.Is<op::Input>() && !size.known())
      extents.Obstruct(own.extents.back(), Obstacle::kNeededWhole, &node);
  }
  for (const int label : rule.kept_whole)
    extents.Obstruct(own.extents[label], Obstacle::kNeededWhole, &node);
  for (const auto& [joint, left, right] : rule.relations) {
    const int joined = extents.Join(joint, own.ExtentsOf(left));
    extents.Unify(joined, extents.Join(joint, own.ExtentsOf(right)), node);
  }
  if (!own.reads_operands || node.Is<op::ShapeOf>()) return;
  for (size_t i = 0; i < rule.operands.size(); ++i) {
    const Labels given = study.ExtentsOf(*node.input(i));
    for (size_t axis = 0; axis < given.size(); ++axis) {
      if (given[axis] == kWhole) continue;
      if (const int label = rule.operands[i][axis]; label != kWhole) {
        extents.Unify(given[axis], own.extents[label], node);
      } else if (own.leads_to_weights) {
        extents.Obstruct(given[axis], rule.exists ? Obstacle::kNeededWhole : Obstacle::kNoRule,
                         &node);
      }
    }
  }
}

class SplitChooser {
 public:
  explicit SplitChooser(Study& study)
      : study_(study),
        extents_(study.extents),
        leaves_(extents_.size()),
        last_split_(study.graph.id_limit(), kWhole) {}

  void Run() {
    for (const Node* node : study_.order) Survey(*node);
    for (const Node* node : study_.order) {
      const NodeStudy& own = study_[node];
      if (own.rule.experts != kWhole) {
        SplitExperts(*node);
      } else if (own.rule.columns != kWhole) {
        SplitColumns(*node);
      } else if (IsLookup(*node) && TableSize(*node) == largest_table_) {
        const int rows = own.extents[own.rule.summed];
        if (!extents_[rows].joint && IsOpen(rows))
          Split(rows, WidthKind(rows, true), *node, kWhole);
      }
    }
    if (study_.splits.empty())
      study_.tensor_refusal.Update(Unsupported("the model has no weights that it could split"));
    for (NodeStudy& node : study_.nodes) {
      for (int& extent : node.extents) {
        const auto is_split = [&](int leaf) { return study_.splits.contains(leaf); };
        if (std::ranges::none_of(extents_.LeavesOf(extent), is_split)) extent = kWhole;
      }
    }
  }

 private:
  struct Leaf {
    std::vector<const Node*> nodes;  // Those with an axis that it is part of.
    bool is_heads = false;
    bool is_nested = false;  // It is only a part of some axis.
  };

  bool IsLookup(const Node& node) const {
    return node.Is<op::Gather>() && study_[&node].rule.summed != kWhole;
  }
  static int64_t TableSize(const Node& lookup) {
    return lookup.input(0)->shape().elements().value();
  }

  void Survey(const Node& node) {
    NodeStudy& own = study_[&node];
    for (int& extent : own.extents) {
      extent = extents_.Root(extent);
      for (const int leaf : extents_.LeavesOf(extent)) {
        std::vector<const Node*>& nodes = leaves_[leaf].nodes;
        if (nodes.empty() || nodes.back() != &node) nodes.push_back(&node);
        leaves_[leaf].is_nested |= leaf != extent;
      }
    }
    for (const int leaf : LeavesOf(own.ExtentsOf(own.rule.heads))) leaves_[leaf].is_heads = true;
    // A tensor that had one split on two axes would lack the blocks off its diagonal.
    for (const std::vector<Labels>* tensors : {&own.rule.operands, &own.rule.results}) {
      for (const Labels& labels : *tensors) {
        const Labels leaves = LeavesOf(own.ExtentsOf(labels));
        for (const int leaf : leaves) {
          if (std::ranges::count(leaves, leaf) > 1)
            extents_.Obstruct(leaf, Obstacle::kNeededWhole, &node);
        }
      }
    }
    if (IsLookup(node)) largest_table_ = std::max(largest_table_, TableSize(node));
  }

  Labels LeavesOf(const Labels& extents) const {
    Labels leaves;
    for (const int extent : extents) {
      if (extent == kWhole) continue;
      const Labels& own = extents_.LeavesOf(extent);
      leaves.insert(leaves.end(), own.begin(), own.end());
    }
    return leaves;
  }

  bool IsDivisible(int leaf) const {
    return extents_[leaf].size.known() && extents_[leaf].size.value() > 1;
  }
  bool IsOpen(int leaf) const {
    return extents_[leaf].obstacle == Obstacle::kNone && IsDivisible(leaf);
  }
  SplitLeaf::Kind WidthKind(int leaf, bool is_vocabulary) const {
    return is_vocabulary && !leaves_[leaf].is_nested ? SplitLeaf::kVocabulary : SplitLeaf::kColumns;
  }

  // Two leaves at one node need different ranks to split them, as those of one chain have.
  bool MayFollow(int leaf, int previous) const {
    return std::ranges::all_of(leaves_[leaf].nodes, [&](const Node* node) {
      int earlier = previous;
      while (earlier != kWhole && earlier != last_split_[node->id()])
        earlier = study_.splits.at(earlier).previous;
      return earlier == last_split_[node->id()];
    });
  }

  bool Split(int leaf, SplitLeaf::Kind kind, const Node& node, int previous) {
    if (study_.splits.contains(leaf)) return true;
    if (!MayFollow(leaf, previous)) return false;
    SplitLeaf split{kind, &node, previous};
    if (previous != kWhole) {
      SplitLeaf& before = study_.splits.at(previous);
      before.ends_chain = false;
      split.places_before = before.places_before * extents_[previous].size.value();
    }
    study_.splits[leaf] = split;
    for (const Node* holder : leaves_[leaf].nodes) last_split_[holder->id()] = leaf;
    return true;
  }

  void SplitColumns(const Node& product) {
    const NodeStudy& own = study_[&product];
    const Labels& leaves = extents_.LeavesOf(own.extents[own.rule.columns]);
    const bool has_heads =
        std::ranges::any_of(leaves, [&](int leaf) { return leaves_[leaf].is_heads; });
    const bool is_last = std::ranges::none_of(product.output()->uses(), [&](const Use& use) {
      return study_[use.node].leads_to_weights;
    });
    int previous = kWhole, obstructed = kWhole;
    for (const int leaf : leaves) {
      if (!IsDivisible(leaf) || (has_heads && !leaves_[leaf].is_heads)) continue;
      if (!IsOpen(leaf)) {
        if (has_heads || (extents_[leaf].obstacle == Obstacle::kNoRule && MayFollow(leaf, kWhole)))
          obstructed = leaf;
      } else if (Split(leaf, has_heads ? SplitLeaf::kHeads : WidthKind(leaf, is_last), product,
                       previous)) {
        previous = leaf;
        if (!has_heads) break;
      }
    }
    if (previous != kWhole || obstructed == kWhole) return;
    const Extent& extent = extents_[obstructed];
    if (extent.obstructor == nullptr) return;
    study_.tensor_refusal.Update(Unsupported(
        extent.obstructor->Label(), " blocks it: ",
        extent.obstacle == Obstacle::kNoRule ? "no rule lets it take a part" : "it needs all",
        " of the ", has_heads ? "heads" : "columns", " of ", product.Label()));
  }

  void SplitExperts(const Node& node) {
    const NodeStudy& own = study_[&node];
    const int experts = own.extents[own.rule.experts],
              width = extents_.LeavesOf(own.extents[own.rule.summed]).front();
    const bool has_split = !extents_[experts].joint && IsOpen(experts) &&
                           Split(experts, SplitLeaf::kExperts, node, kWhole);
    if (IsOpen(width)) Split(width, SplitLeaf::kExpertColumns, node, has_split ? experts : kWhole);
  }

  Study& study_;
  Extents& extents_;
  std::vector<Leaf> leaves_;     // By extent.
  std::vector<int> last_split_;  // By node id.
  int64_t largest_table_ = 0;    // That is the vocabulary's. Tables of positions stay whole.
};

}  // namespace

void ChooseWeightSplits(Study& study) {
  for (const Node* node : study.order) UnifyAxes(study, *node);
  study.extents.Finish();
  SplitChooser(study).Run();
}

}  // namespace grapnel::sharding
