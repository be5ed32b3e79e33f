#ifndef GRAPNEL_OPTIMIZERS_SHARDING_STUDY_H_
#define GRAPNEL_OPTIMIZERS_SHARDING_STUDY_H_

#include <map>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/graph.h"
#include "optimizers/sharding/extents.h"
#include "optimizers/sharding/input_sizes.h"
#include "optimizers/sharding/rules.h"

// All that sharding decides about a model before it knows how many cards there are.

namespace grapnel::sharding {

// Where the sequence lies in a tensor. A reshape may have merged it with what came before it, so
// that the axis is `outer` sequences end to end.
struct SequenceAxis {
  int axis = 0;
  Dim outer = 1;
  bool operator==(const SequenceAxis&) const = default;
};

struct NodeStudy {
  Rule rule;
  Labels extents;  // By label. Once the splits are chosen, kWhole for those without any.
  int place = 0;   // In the topological order.

  // A node with both is part of the *stream*, which one pipeline stage runs. Each stage has its own
  // copy of any other node that it needs, such as a weight or a mask.
  bool reads_inputs = false, reads_weights = false;
  bool reads_operands = true;  // Not if its elements are known, or follow from the inputs' sizes.
  bool leads_to_weights = false;  // Whether it, or a node after it, multiplies by weights.

  bool splits_sequence = false;
  // By operand and by result. Both are empty unless it splits the sequence.
  std::vector<std::optional<SequenceAxis>> sequence_in, sequence_out;

  bool is_stream() const { return reads_inputs && reads_weights; }
  int ExtentOf(int label) const { return label == kWhole ? kWhole : extents[label]; }
  Labels ExtentsOf(const Labels& labels) const {
    Labels found;
    for (const int label : labels) found.push_back(ExtentOf(label));
    return found;
  }
  std::optional<SequenceAxis> SequenceIn(size_t operand) const {
    return splits_sequence ? sequence_in[operand] : std::nullopt;
  }
  std::optional<SequenceAxis> SequenceOut(size_t result) const {
    return splits_sequence ? sequence_out[result] : std::nullopt;
  }
};

// A leaf of an extent that is split among ranks.
struct SplitLeaf {
  // The first three are split by tp. Only kVocabulary may have parts of unequal size.
  enum Kind { kHeads, kColumns, kVocabulary, kExperts, kExpertColumns };

  Kind kind = kColumns;
  const Node* node = nullptr;  // Whose weights it was chosen for.
  // Leaves form chains, such as the heads of keys and then the queries that share each. tp splits a
  // leaf only with the ranks that are left once all those before it are split as far as they go.
  int previous = kWhole;
  int64_t places_before = 1;  // The product of those leaves' sizes.
  bool ends_chain = true;
};

// Consecutive nodes of the stream that no pipeline separates.
struct Block {
  int end = 0;  // Its last node's place, plus 1.
  double macs = 0;
  bool is_layer = true;  // Otherwise it is the embedding or the head.
};

struct Study {
  static absl::StatusOr<Study> Of(Graph specialized);

  NodeStudy& operator[](const Node* node) { return nodes[node->id()]; }
  const NodeStudy& operator[](const Node* node) const { return nodes[node->id()]; }
  Labels ExtentsOf(const Value& value) const {
    const NodeStudy& maker = (*this)[value.node()];
    return maker.ExtentsOf(maker.rule.results[value.index()]);
  }
  std::optional<SequenceAxis> SequenceOf(const Value& value) const {
    return (*this)[value.node()].SequenceOut(value.index());
  }
  // The place of the last node that needs its elements, not counting outputs, or else -1.
  int LastReader(const Value& value) const;

  Graph graph;
  std::vector<Node*> order;
  std::vector<NodeStudy> nodes;  // By id.
  InputSizes input_sizes;
  // Each layer's first attention, or in a model without any, each product with weights.
  std::vector<const Node*> layers;

  Extents extents;
  std::map<int, SplitLeaf> splits;  // By leaf.
  Dim sequence;
  std::vector<Block> blocks;

  // Why the model cannot be split at all, by tp, or along its sequence.
  absl::Status refusal, tensor_refusal, sequence_refusal;
};

// The later steps of Study::Of(), in their order.
void ChooseWeightSplits(Study& study);
void FollowSequence(Study& study);
void FindBlocks(Study& study);

// Where each of so many stages ends, as in Block.
absl::StatusOr<std::vector<int>> EndsOfStages(const Study& study, int64_t stages,
                                              bool equal_layers);

}  // namespace grapnel::sharding

#endif  // GRAPNEL_OPTIMIZERS_SHARDING_STUDY_H_
