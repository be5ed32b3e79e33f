#include "optimizers/sharding/stage_writer.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "base/status.h"
#include "graph/editing/interface.h"

namespace grapnel::sharding {
namespace {

// Stage 2 receives "stage2/NAME", and may pass it on as "stage3/NAME".
std::string CrossingName(int64_t receiver, const Value& value) {
  return absl::StrCat("stage", receiver, "/", value.name());
}

}  // namespace

StageWriter::StageWriter(const Study& study, Shares& shares, const ShardOptions& options,
                         int64_t number)
    : study_(study),
      shares_(shares),
      layout_(shares.layout()),
      options_(options),
      number_(number),
      build_(stage_.graph, "") {
  stage_.graph.source = study.graph.source;
}

absl::StatusOr<ShardedStage> StageWriter::Write(int begin, int end,
                                                std::vector<Crossing>& crossings) && {
  std::vector<const Value*> stream;
  for (const Crossing& crossing : crossings) Receive(crossing), stream.push_back(crossing.value);
  for (const Node* node : NodesToWrite(begin, end)) {
    RETURN_IF_ERROR(build_.status());
    WriteNode(*node);
    for (int i = 0; study_[node].is_stream() && i < node->output_count(); ++i)
      stream.push_back(node->output(i));
  }
  crossings.clear();
  for (const Value* value : stream) {
    if (build_.status().ok() && study_.LastReader(*value) >= end) crossings.push_back(Send(*value));
  }
  RETURN_IF_ERROR(build_.status());
  stage_.layers = std::ranges::count_if(study_.layers, [&](const Node* layer) {
    return study_[layer].place >= begin && study_[layer].place < end;
  });
  stage_.graph.Prune();
  return std::move(stage_);
}

void StageWriter::Enter(const std::string& scope) {
  if (build_.status().ok()) build_ = ArrayBuilder(stage_.graph, scope);
}

// An output belongs to the stage that computes it, or else to the last. Inputs come first, so that
// sizes are read from those that the stage has anyway.
std::vector<const Node*> StageWriter::NodesToWrite(int begin, int end) const {
  std::vector<const Node*> nodes;
  for (int place = begin; place < end; ++place) {
    const Node* node = study_.order[place];
    if (!study_[node].is_stream() || node->Is<op::Output>()) continue;
    nodes.push_back(node);
    for (int i = 0; i < node->output_count(); ++i) {
      for (const Use& use : node->output(i)->uses()) {
        if (use.node->Is<op::Output>()) nodes.push_back(use.node);
      }
    }
  }
  if (end == std::ssize(study_.order)) {
    for (const Node* output : study_.graph.NodesOf<op::Output>()) {
      if (!study_[output].is_stream() && !output->inputs().empty()) nodes.push_back(output);
    }
  }
  absl::flat_hash_set<const Node*> copied;
  for (size_t next = 0; next < nodes.size(); ++next) {
    if (!study_[nodes[next]].reads_operands) continue;
    for (const Value* operand : nodes[next]->inputs()) {
      if (!study_[operand->node()].is_stream() && copied.insert(operand->node()).second)
        nodes.push_back(operand->node());
    }
  }
  std::vector<std::pair<int, const Node*>> turns;
  turns.reserve(nodes.size());
  for (const Node* node : nodes) {
    const int before_all = node->Is<op::Input>() ? static_cast<int>(study_.order.size()) : 0;
    turns.emplace_back(study_[node].place - before_all, node);
  }
  std::ranges::sort(turns);
  std::ranges::transform(turns, nodes.begin(), &std::pair<int, const Node*>::second);
  return nodes;
}

void StageWriter::WriteNode(const Node& node) {
  const NodeStudy& own = study_[&node];
  if (node.Is<op::Input>()) return WriteInput(node);
  if (node.Is<op::Constant>()) return WriteConstant(node);
  if (node.Is<op::Output>()) return WriteOutput(node);
  if (!own.reads_operands && !own.reads_inputs) {
    const Value& known = *node.output();
    const Tensor elements =
        Tensor::FromInts(known.dtype(), known.shape().sizes(), *known.facts.KnownInts());
    return Record(known, {stage_.graph.AddConstant(node.name(), elements)});
  }
  if (node.Is<op::ShapeOf>()) return WriteShapeOf(node);

  const bool adds_terms = AddsTerms(node);
  for (const Value* operand : node.inputs()) {
    if (!adds_terms) Summed(*operand);
  }
  const SequenceLevel level = LevelOf(node);
  Values operands;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    operands.push_back(
        Moved(*node.input(i), own.ExtentsOf(own.rule.operands[i]), own.SequenceIn(i), level));
  }
  if (!build_.status().ok()) return;
  Enter(node.name());
  const Share& summed = shares_.Of(own.ExtentOf(own.rule.summed));
  if (summed.overlaps) {
    build_.Fail(Unsupported(node.Label(), " blocks it: it sums over an axis that is partly split"));
    return;
  }
  if (own.rule.experts != kWhole) return WriteExperts(node, std::move(operands), level);
  if (node.Is<op::Gather>() && !summed.groups.empty())
    return WriteLookup(node, std::move(operands), level);

  Op op = node.op();
  if (own.rule.listed_sizes >= 0) FitListedSizes(node, level, operands);
  if (own.rule.exists && node.Is<op::Slice, op::StridedSlice>()) FitSlice(node, level, operands);
  if (own.rule.exists && node.Is<op::Split>()) FitSplit(node, op, operands);
  const std::vector<RankGroup> summed_over =
      adds_terms ? held_.at(node.input(0)).summed_over : summed.groups;
  const Node* twin = AddTwin(node, std::move(op), operands);
  for (int i = 0; twin != nullptr && i < node.output_count(); ++i)
    Record(*node.output(i), {twin->output(i), level, summed_over});
}

// Such as the results of the experts and of a shared one, which then need only one exchange.
bool StageWriter::AddsTerms(const Node& node) const {
  const auto* binary = node.As<op::Binary>();
  if (binary == nullptr || binary->kind != BinaryKind::kAdd) return false;
  return std::ranges::all_of(node.inputs(), [&](const Value* term) {
    const std::vector<RankGroup>& groups = held_.at(term).summed_over;
    return !groups.empty() && groups == held_.at(node.input(0)).summed_over &&
           term->uses().size() == 1;
  });
}

// With sp, a node goes on with the parts that a reduce-scatter left, unless tp splits its weights.
SequenceLevel StageWriter::LevelOf(const Node& node) {
  const NodeStudy& own = study_[&node];
  if (!own.splits_sequence) return kWholeSequence;
  const bool sends_tokens = own.rule.experts != kWhole && layout_.ep > 1;
  if (!layout_.sp || (!sends_tokens &&
                      std::ranges::any_of(own.extents, [&](int e) { return shares_.IsSplit(e); })))
    return kByContext;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    if (own.sequence_in[i] && held_.at(node.input(i)).level == kByContextAndTensor)
      return kByContextAndTensor;
  }
  return kByContext;
}

Node* StageWriter::AddTwin(const Node& node, Op op, const Values& operands) {
  if (!build_.status().ok()) return nullptr;
  const absl::StatusOr<Node*> twin = stage_.graph.Add(node.name(), std::move(op), operands);
  build_.Fail(twin.status());
  if (!twin.ok()) return nullptr;
  (*twin)->notes = node.notes;
  // Nothing is inferred for these, and they only ever get whole operands.
  for (int i = 0; node.verbatim() != nullptr && i < node.output_count(); ++i) {
    Value* result = *stage_.graph.OutputOf(*twin, i);
    result->facts.type = node.output(i)->facts.type.KnownPart();
    result->declared = node.output(i)->declared;
  }
  return *twin;
}

void StageWriter::Record(const Value& value, Held held) {
  if (held.value != nullptr) held.value->aliases = value.aliases;
  if (!study_.SequenceOf(value)) held.level = kWholeSequence;
  held_[&value] = std::move(held);
}

TensorPlacement StageWriter::PlacementOf(const Value& value, const Labels& extents,
                                         SequenceLevel level) {
  TensorPlacement placement;
  for (int axis = 0; axis < std::ssize(extents); ++axis) {
    if (!shares_.IsSplit(extents[axis])) continue;
    const Share& share = shares_.Of(extents[axis]);
    placement.splits.push_back({axis, share.groups, study_.extents[extents[axis]].size.value(),
                                HeldBy(shares_.place(), extents[axis]), share.overlaps});
  }
  if (std::vector<RankGroup> groups = SequenceGroups(level); !groups.empty())
    placement.splits.push_back({study_.SequenceOf(value)->axis, std::move(groups)});
  return placement;
}

void StageWriter::WriteInput(const Node& input) {
  op::Input op = *input.As<op::Input>();
  TensorPlacement placement =
      PlacementOf(*input.output(), study_.ExtentsOf(*input.output()), kWholeSequence);
  op.type.shape = placement.ShapeOfPart(op.type.shape);
  if (!placement.splits.empty()) stage_.inputs[op.tensor] = std::move(placement);
  const Node* twin = AddTwin(input, std::move(op), {});
  Record(*input.output(), {twin != nullptr ? twin->output() : nullptr});
}

void StageWriter::WriteConstant(const Node& node) {
  const Value& value = *node.output();
  op::Constant constant = *node.As<op::Constant>();
  TensorPlacement placement = PlacementOf(value, study_.ExtentsOf(value), kWholeSequence);
  if (!placement.splits.empty()) {
    absl::StatusOr<Tensor> part = placement.PartOf(constant.value, shares_.place());
    build_.Fail(Within(part.status(), node.name()));
    if (!part.ok()) return;
    constant.value = *std::move(part);
    const std::string name = value.aliases.empty() ? value.name() : value.aliases.front();
    stage_.weights[TensorName::Parse(name).ToString()] = std::move(placement);
  }
  if (const Node* twin = AddTwin(node, std::move(constant), {})) Record(value, {twin->output()});
}

void StageWriter::WriteOutput(const Node& output) {
  const Value& value = *output.input(0);
  SequenceLevel level = Summed(value).level;
  std::optional<SequenceAxis> sequence = study_.SequenceOf(value);
  if (!options_.leaves_outputs_split || !sequence || sequence->outer != 1)
    sequence.reset(), level = kWholeSequence;
  Labels extents = study_.ExtentsOf(value);
  for (int& extent : extents) {
    if (extent == kWhole || options_.leaves_outputs_split) continue;
    const bool has_heads = std::ranges::any_of(study_.extents.LeavesOf(extent), [&](int leaf) {
      const auto split = study_.splits.find(leaf);
      return split != study_.splits.end() && split->second.kind == SplitLeaf::kHeads;
    });
    if (!has_heads) extent = kWhole;
  }
  AddTwin(output, output.op(), {Moved(value, extents, sequence, level)});
  if (TensorPlacement placement = PlacementOf(value, extents, level); !placement.splits.empty())
    stage_.outputs[output.As<op::Output>()->tensor] = std::move(placement);
}

// The rank looks up the rows that it has, and gives zeros for the others.
void StageWriter::WriteLookup(const Node& node, Values operands, SequenceLevel level) {
  const int rows = study_[&node].extents[study_[&node].rule.summed];
  const std::vector<Stretch> held = HeldBy(shares_.place(), rows);
  if (held.size() != 1) {
    build_.Fail(Unsupported(node.Label(), " blocks it: a rank's rows are not consecutive"));
    return;
  }
  Expr ids = build_.Of(operands[1]).As(DType::kI64);
  if (node.As<op::Gather>()->wraps)
    ids = (ids < 0).Choose(ids + study_.extents[rows].size.value(), ids);
  ids = ids - held[0].begin;
  const Expr nearest = ids.AtLeast(0).AtMost(held[0].end - held[0].begin - 1);
  operands[1] = nearest;
  if (const Node* twin = AddTwin(node, op::Gather{}, operands)) {
    Record(*node.output(), {ids.Equals(nearest).ExpandDims(-1).Choose(twin->output(), 0), level,
                            shares_.Of(rows).groups});
  }
}

void StageWriter::Receive(const Crossing& crossing) {
  const Value& value = *crossing.value;
  const std::string name = CrossingName(number_, value);
  Dims dims;
  std::vector<ShardedStage::Size>& sizes = stage_.received_sizes[name];
  for (int axis = 0; axis < value.shape().rank(); ++axis) {
    Dim& size = dims.emplace_back(LocalSize(value, axis, crossing.level));
    ShardedStage::Size& formula = sizes.emplace_back(ShardedStage::Size{.factor = size.value()});
    if (size.known()) continue;
    const InputSizes::Term term = *study_.input_sizes.Explain(value.shape()[axis]);
    formula.factor = term.factor, formula.divisor = PartsOf(value, axis, crossing.level);
    for (const int index : term.symbols) {
      const InputSizes::Symbol& symbol = study_.input_sizes.symbol(index);
      const auto& [input, input_axis] = symbol.axes.front();
      formula.axes.emplace_back(input->As<op::Input>()->tensor, input_axis);
      if (!symbol.is_named) size = Dim();
    }
  }
  Enter(name);
  Node* input = build_.AddNode("input", op::Input{name, {value.dtype(), dims}}, {});
  if (input == nullptr) return;
  stage_.graph.Rename(input, name);
  stage_.received.push_back(name);
  stage_.inputs[name] = PlacementOf(value, study_.ExtentsOf(value), crossing.level);
  Record(value, {Exchange(build_.Of(input->output()), layout_.Group(MeshAxis::kPipeline),
                          CollectiveKind::kReceive),
                 crossing.level});
}

Crossing StageWriter::Send(const Value& value) {
  if (!study_.input_sizes.Explains(value.shape()) || value.dtype() == DType::kUnknown) {
    build_.Fail(Unsupported(value.node()->Label(), " blocks it: its result of ",
                            value.facts.type.ToString(),
                            " would pass between stages, and has sizes that cannot be inferred"));
    return {};
  }
  const Held held = Summed(value);
  const std::string name = CrossingName(number_ + 1, value);
  Enter(name);
  Value* sent =
      Exchange(build_.Of(held.value), layout_.Group(MeshAxis::kPipeline), CollectiveKind::kSend);
  if (sent != nullptr) build_.Fail(AddOutput(stage_.graph, name, sent));
  stage_.sent.push_back(name);
  stage_.outputs[name] = PlacementOf(value, study_.ExtentsOf(value), held.level);
  return {&value, held.level};
}

}  // namespace grapnel::sharding
