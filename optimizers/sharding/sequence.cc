#include <algorithm>
#include <ranges>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "base/status.h"
#include "graph/op_traits.h"
#include "optimizers/sharding/study.h"

// Finds the nodes that can work on a part of the sequence. Unlike a weight's axis it cannot be
// split everywhere, since attention's scores have it twice. So it is followed forward from the
// first input, and each node keeps the split of its first operand that can keep one. The queries
// then stay split, and the keys and values are gathered, as Llama 3 was trained.
//
// Masks and angles are made from sizes, and so start whole. They are split from their readers back,
// so that no rank makes the mask of the whole sequence.

namespace grapnel::sharding {
namespace {

// Splits every axis with this label, unless the op would then need an exchange.
bool SplitLabel(NodeStudy& own, int label, Dim outer) {
  if (label == kWhole || label == own.rule.summed || own.rule.IsRelated(label)) return false;
  const auto locate = [&](const std::vector<Labels>& tensors) {
    std::vector<std::optional<SequenceAxis>> axes(tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (const auto found = std::ranges::find(tensors[i], label); found != tensors[i].end())
        axes[i] = {static_cast<int>(found - tensors[i].begin()), outer};
    }
    return axes;
  };
  own.sequence_in = locate(own.rule.operands), own.sequence_out = locate(own.rule.results);
  return own.splits_sequence = std::ranges::any_of(
             own.sequence_out, [](const auto& axis) { return axis.has_value(); });
}

// A reshape that merges or parts axes keeps the split if the sequence stays within one axis, as
// from [batch, sequence, n] to [batch * sequence, n] and back.
bool SplitReshape(Study& study, const Node& node, SequenceAxis from) {
  NodeStudy& own = study[&node];
  Dim before = from.outer, passed = 1;
  for (int axis = 0; axis < from.axis; ++axis) before = before * node.input(0)->shape()[axis];
  const Shape& shape = node.output()->shape();
  for (int axis = 0; axis < shape.rank(); passed = passed * shape[axis++]) {
    const Dim outer = ExactQuotient(before, passed);
    if (!study.input_sizes.Explain(outer) ||
        !study.input_sizes.Explain(ExactQuotient(shape[axis], outer * study.sequence)) ||
        own.ExtentOf(own.rule.results[0][axis]) != kWhole)
      continue;
    own.sequence_in = {from, std::nullopt}, own.sequence_out = {SequenceAxis{axis, outer}};
    return own.splits_sequence = true;
  }
  return false;
}

// The axis of the first input that is named like a sequence, or else its second. Null if none has
// two.
const Node* SeedSequence(Study& study) {
  for (const Node* input : study.graph.NodesOf<op::Input>()) {
    const Shape& shape = input->output()->shape();
    if (shape.rank() < 2) continue;
    const std::vector<std::string> names = SizeNames(*input->As<op::Input>());
    const auto named = std::ranges::find_if(
        names, [](const std::string& name) { return absl::StrContainsIgnoreCase(name, "seq"); });
    const int axis = named - names.begin() < shape.rank() && named != names.end()
                         ? static_cast<int>(named - names.begin())
                         : 1;
    study.sequence = shape[axis];
    SplitLabel(study[input], study[input].rule.results[0][axis], 1);
    return input;
  }
  return nullptr;
}

// By node id: for a node without the sequence, an earlier one that needed it whole.
std::vector<const Node*> FollowForward(Study& study) {
  std::vector<const Node*> gatherers(study.graph.id_limit());
  for (const Node* node : study.order) {
    NodeStudy& own = study[node];
    if (!own.reads_operands || node->Is<op::ShapeOf>()) continue;
    const Node*& gatherer = gatherers[node->id()];
    for (size_t i = 0; i < node->inputs().size() && !own.splits_sequence; ++i) {
      const std::optional<SequenceAxis> given = study.SequenceOf(*node->input(i));
      if (gatherer == nullptr) gatherer = given ? node : gatherers[node->input(i)->node()->id()];
      if (!given || SplitLabel(own, own.rule.operands[i][given->axis], given->outer)) continue;
      if (i == 0 && node->Is<op::Reshape>() && own.rule.exists) SplitReshape(study, *node, *given);
    }
    if (own.splits_sequence) gatherer = nullptr;
  }
  return gatherers;
}

void FollowBack(Study& study) {
  for (const Node* node : std::views::reverse(study.order)) {
    NodeStudy& own = study[node];
    if (own.is_stream()) continue;
    own.splits_sequence = false;
    if (node->inputs().empty() || node->output_count() != 1) continue;
    std::vector<std::optional<SequenceAxis>> wanted;
    for (const Use& use : node->output()->uses()) {
      if (study[use.node].reads_operands && !use.node->Is<op::ShapeOf>())
        wanted.push_back(study[use.node].SequenceIn(use.operand));
    }
    if (!wanted.empty() && wanted[0] && std::ranges::count(wanted, wanted[0]) == std::ssize(wanted))
      SplitLabel(own, own.rule.results[0][wanted[0]->axis], wanted[0]->outer);
  }
}

}  // namespace

void FollowSequence(Study& study) {
  const Node* input = SeedSequence(study);
  if (input == nullptr) {
    study.sequence_refusal = Unsupported("no input of the model has an axis for a sequence");
    return;
  }
  // A step that decodes one token has nothing to split, and every rank runs all of it.
  if (study.sequence == 1) {
    study[input].splits_sequence = false;
    return;
  }
  const std::vector<const Node*> gatherers = FollowForward(study);
  FollowBack(study);
  for (const Node* layer : study.layers) {
    const NodeStudy& own = study[layer];
    if (own.splits_sequence || !(own.rule.attends || layer == study.layers.front())) continue;
    const Node* gatherer = gatherers[layer->id()];
    study.sequence_refusal.Update(
        gatherer != nullptr
            ? Unsupported(gatherer->Label(), " blocks it: it needs the whole sequence")
            : Unsupported(layer->Label(), " blocks it: it does not work along the sequence of ",
                          input->Label()));
  }
}

}  // namespace grapnel::sharding
