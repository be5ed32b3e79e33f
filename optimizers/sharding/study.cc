#include "optimizers/sharding/study.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/status.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"

namespace grapnel::sharding {
namespace {

// Vectors do not count, since the frequencies of a rotary embedding are often stored as one.
bool IsStoredMatrix(const op::Constant& constant) {
  return !constant.is_literal && !IsIndex(constant.value.dtype()) &&
         constant.value.dtype() != DType::kBool &&
         std::ranges::count_if(constant.value.dims(), [](int64_t size) { return size > 1; }) > 1;
}

bool AsksOnlyInputSizes(const Study& study, const Node& node) {
  return node.Is<op::ShapeOf>() && std::ranges::all_of(node.inputs(), [&](const Value* operand) {
           return study.input_sizes.Explains(operand->shape());
         });
}

void StudyNode(Study& study, const Node& node) {
  NodeStudy& own = study[&node];
  std::vector<Origin> origins;
  for (const Value* operand : node.inputs()) {
    const NodeStudy& maker = study[operand->node()];
    own.reads_inputs |= maker.reads_inputs, own.reads_weights |= maker.reads_weights;
    origins.push_back(maker.reads_inputs    ? Origin::kData
                      : maker.reads_weights ? Origin::kWeight
                                            : Origin::kOther);
  }
  const bool is_known =
      node.output_count() == 1 && node.output()->facts.tracked && node.output()->facts.KnownInts();
  if (const auto* constant = node.As<op::Constant>()) {
    own.reads_weights = IsStoredMatrix(*constant);
  } else if (is_known || AsksOnlyInputSizes(study, node)) {
    own.reads_operands = own.reads_weights = false;
    own.reads_inputs = !is_known;
  } else if (node.Is<op::Input>()) {
    own.reads_inputs = true;
  } else if (MayHaveEffects(node.op())) {
    own.reads_inputs = own.reads_weights = true;
  }
  own.rule = RuleOf(own.reads_operands ? node.op() : op::NoOp(), node.operands(),
                    node.output_types(), origins);
  // Exporters store equal vectors once, such as biases that are all zeros. That must not tie their
  // readers' axes together, so such a vector stays whole, and each reader takes its part.
  if (node.Is<op::Constant>() && !own.reads_weights && node.output()->uses().size() > 1)
    std::ranges::fill(own.rule.results[0], kWhole);
  if (node.pinned() || ClosesLoop(node) || node.conditional())
    study.refusal.Update(Unsupported(node.Label(), " blocks it, as part of control flow"));
}

// Attention in plain ops is two products of data. Only the first of them starts a layer.
std::vector<const Node*> FindLayers(const Study& study) {
  std::vector<const Node*> attention, products;
  std::vector<bool> follows_attention(study.graph.id_limit());
  for (const Node* node : study.order) {
    const NodeStudy& own = study[node];
    if (!own.is_stream()) continue;
    if (own.rule.multiplies_weights()) {
      products.push_back(node);
      continue;
    }
    const bool follows = std::ranges::any_of(node->inputs(), [&](const Value* operand) {
      return follows_attention[operand->node()->id()];
    });
    if (own.rule.attends && !follows) attention.push_back(node);
    follows_attention[node->id()] = follows || own.rule.attends;
  }
  return attention.empty() ? products : attention;
}

}  // namespace

absl::StatusOr<Study> Study::Of(Graph specialized) {
  Study study;
  study.graph = std::move(specialized);
  ASSIGN_OR_RETURN(study.order, TopologicalOrder(study.graph));
  study.nodes.resize(study.graph.id_limit());
  study.input_sizes = InputSizes(study.graph);
  for (int place = 0; const Node* node : study.order) {
    study[node].place = place++;
    StudyNode(study, *node);
  }
  if (!study.refusal.ok()) return study;
  for (const Node* node : std::views::reverse(study.order)) {
    NodeStudy& own = study[node];
    own.leads_to_weights |= own.rule.multiplies_weights();
    if (!own.leads_to_weights || !own.reads_operands) continue;
    for (const Value* operand : node->inputs()) study[operand->node()].leads_to_weights = true;
  }
  study.layers = FindLayers(study);
  ChooseWeightSplits(study);
  FollowSequence(study);
  FindBlocks(study);
  return study;
}

int Study::LastReader(const Value& value) const {
  int last = -1;
  for (const Use& use : value.uses()) {
    const NodeStudy& reader = (*this)[use.node];
    if (reader.reads_operands && !use.node->Is<op::Output>()) last = std::max(last, reader.place);
  }
  return last;
}

}  // namespace grapnel::sharding
