#include "graph/graph.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "base/text.h"
#include "graph/editing/nesting.h"
#include "graph/infer.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"

namespace grapnel {
namespace {

std::string LabelOf(std::string_view name, const Op& op) {
  return absl::StrCat("node ", Quoted(name), " (", Printable(OpName(op)), ")");
}

Dim OwnSize(const Node& node, int output, int axis) {
  return Dim::Derived("size", {node.id(), output, axis});
}

Operands OperandsOf(const std::vector<Value*>& values) {
  Operands operands;
  for (const Value* value : values) operands.push_back(value->facts);
  return operands;
}

bool AreProvablySame(const Facts& a, const Facts& b) {
  const auto address = [](const Facts& facts) {
    return facts.constant ? facts.constant->address() : nullptr;
  };
  return a.type == b.type && a.tracked == b.tracked &&
         a.constant.has_value() == b.constant.has_value() && address(a) == address(b);
}

bool HoldsOnEveryTrip(const Node* head) {
  if (head->output_count() == 0) return true;
  const Shape& shape = head->output()->shape();
  if (!shape.ranked()) return true;
  return std::ranges::all_of(head->inputs(), [&](const Value* value) {
    if (value->shape().rank() != shape.rank()) return false;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] != value->shape()[axis] && shape[axis] != OwnSize(*head, 0, axis))
        return false;
    }
    return true;
  });
}

}  // namespace

std::string Value::name() const { return TensorName{node_->name(), index_}.ToString(); }

void Value::TrustDeclaredSizes() {
  Shape& shape = facts.type.shape;
  if (declared.ranked() && !declared.Contradicts(shape)) shape = Refine(shape, declared);
}

Operands Node::operands() const { return OperandsOf(inputs_); }

std::vector<Type> Node::output_types() const {
  std::vector<Type> types;
  types.reserve(outputs_.size());
  for (const auto& value : outputs_) types.push_back(value->facts.type);
  return types;
}

bool Node::stale() const {
  // Edits of bodies and control edges do not pass through the graph, and so leave no mark.
  const auto is_edited_directly = [](const Node* node) {
    return node->verbatim() != nullptr || node->Is<op::Input>();
  };
  return stale_ || !waits_on_.empty() || is_edited_directly(this) ||
         std::ranges::any_of(inputs_, is_edited_directly, &Value::node);
}

bool Node::used() const {
  return waiter_count_ > 0 ||
         std::ranges::any_of(outputs_, [](const auto& value) { return !value->uses().empty(); });
}

std::string Node::Label() const { return LabelOf(name_, op_); }

TensorName TensorName::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  int index = 0;
  if (colon == text.npos || !absl::SimpleAtoi(text.substr(colon + 1), &index) || index < 0) {
    return {std::string(text)};
  }
  return {std::string(text.substr(0, colon)), index};
}

std::string TensorName::ToString() const {
  return index == 0 ? node : absl::StrCat(node, ":", index);
}

Graph Graph::Clone() const {
  Graph copy;
  copy.source = source;
  copy.nodes_.reserve(by_name_.size());
  copy.by_name_.reserve(by_name_.size());
  copy.next_suffix_ = next_suffix_;
  const std::vector<Node*> originals = nodes();
  std::vector<Node*> twins(id_limit());
  for (const Node* node : originals) {
    Node* twin = twins[node->id_] = copy.Create(node->name_, node->op_);
    twin->notes = node->notes;
    twin->conditional_ = node->conditional_;
    twin->inputs_.reserve(node->inputs_.size());
    twin->use_slots_.reserve(node->inputs_.size());
    for (const auto& value : node->outputs_) {
      Value& output = *twin->outputs_.emplace_back(std::make_unique<Value>(twin, value->index_));
      output.facts = value->facts;
      output.declared = value->declared;
      output.aliases = value->aliases;
    }
  }
  for (const Node* node : originals) {
    for (const Value* value : node->inputs_) {
      copy.AppendInput(twins[node->id_], twins[value->node_->id_]->output(value->index_));
    }
    std::vector<Node*> waits_on = node->waits_on_;
    for (Node*& other : waits_on) other = twins[other->id_];
    copy.SetWaitsOn(twins[node->id_], std::move(waits_on));
  }
  return copy;
}

Node* Graph::Create(std::string_view name, Op op) {
  Node* node = nodes_.emplace_back(std::make_unique<Node>()).get();
  is_live_.push_back(true);
  node->id_ = id_limit() - 1;
  node->op_ = std::move(op);
  Rename(node, name);
  return node;
}

absl::StatusOr<Node*> Graph::Add(std::string_view name, Op op, const std::vector<Value*>& inputs) {
  absl::StatusOr<std::vector<Facts>> facts = Infer(op, OperandsOf(inputs));
  if (!facts.ok()) return Within(facts.status(), LabelOf(name, op));
  Node* node = Create(name, std::move(op));
  for (Value* value : inputs) AppendInput(node, value);
  SetFacts(node, *std::move(facts));
  return node;
}

Value* Graph::AddConstant(std::string_view name, Tensor value) {
  const Facts facts = Facts::Of(value);
  Node* node = Create(name, op::Constant{std::move(value)});
  SetFacts(node, {facts});
  return node->output();
}

void Graph::SetFacts(Node* node, std::vector<Facts> facts) {
  const bool was_conditional = node->conditional_;
  node->stale_ = false;
  node->conditional_ = RoleOf(node->op_) == Role::kSwitch ||
                       std::ranges::any_of(node->waits_on_, &Node::conditional) ||
                       std::ranges::any_of(node->inputs_, &Node::conditional, &Value::node);
  for (int index = 0; index < facts.size(); ++index) {
    if (index == node->output_count())
      node->outputs_.push_back(std::make_unique<Value>(node, index));
    // A size that nothing explains becomes a symbol, so that its readers can be related. In a list
    // that would say that all its tensors are alike.
    Shape& shape = facts[index].type.shape;
    for (int axis = 0; axis < shape.rank() && !facts[index].type.is_list(); ++axis) {
      if (shape[axis].anonymous()) shape.at(axis) = OwnSize(*node, index, axis);
    }
    Value& value = *node->output(index);
    if (was_conditional != node->conditional_ || !AreProvablySame(value.facts, facts[index])) {
      for (const Use& use : value.uses_) use.node->stale_ = true;
    }
    value.facts = std::move(facts[index]);
  }
}

absl::StatusOr<Value*> Graph::OutputOf(Node* node, int index) {
  while (node->verbatim() != nullptr && index >= node->output_count() && index < kMaxOutputs) {
    node->outputs_.push_back(std::make_unique<Value>(node, node->output_count()));
  }
  if (index < 0 || index >= node->output_count())
    return Invalid(node->Label(), " has no output ", index);
  return node->output(index);
}

void Graph::Link(Node* node, int operand, Value* value) {
  node->stale_ = true;
  node->inputs_[operand] = value;
  node->use_slots_[operand] = static_cast<int>(value->uses_.size());
  value->uses_.push_back({node, operand});
}

void Graph::Unlink(Node* node, int operand) {
  std::vector<Use>& uses = node->inputs_[operand]->uses_;
  const int slot = node->use_slots_[operand];
  uses[slot] = uses.back();
  uses[slot].node->use_slots_[uses[slot].operand] = slot;
  uses.pop_back();
}

void Graph::AppendInput(Node* node, Value* value) {
  node->inputs_.emplace_back();
  node->use_slots_.emplace_back();
  Link(node, node->inputs_.size() - 1, value);
}

void Graph::SetInput(Node* node, int operand, Value* value) {
  Unlink(node, operand);
  Link(node, operand, value);
  ++revision_;
}

void Graph::SetOp(Node* node, Op op) {
  node->op_ = std::move(op);
  node->stale_ = true;
  ++revision_;
}

void Graph::SetWaitsOn(Node* node, std::vector<Node*> others) {
  for (Node* other : node->waits_on_) --other->waiter_count_;
  node->waits_on_ = std::move(others);
  node->stale_ = true;
  for (Node* other : node->waits_on_) ++other->waiter_count_;
  ++revision_;
}

void Graph::RedirectWaiters(Node* from, Node* to) {
  if (from->waiter_count_ == 0) return;
  for (Node* node : nodes()) std::ranges::replace(node->waits_on_, from, to);
  to->waiter_count_ += std::exchange(from->waiter_count_, 0);
}

void Graph::Rename(Node* node, std::string_view name) {
  std::string unique(name);
  if (Find(node->name_) == node) by_name_.erase(node->name_);
  while (!by_name_.try_emplace(unique, node).second)
    unique = absl::StrCat(name, "_", next_suffix_++);
  node->name_ = std::move(unique);
}

void Graph::ReplaceAllUses(Value* from, Value* to) {
  if (from == to) return;
  while (!from->uses_.empty()) SetInput(from->uses_.back().node, from->uses_.back().operand, to);
  to->aliases.splice(to->aliases.end(), from->aliases);
}

void Graph::Detach(Node* node) {
  for (size_t operand = 0; operand < node->inputs_.size(); ++operand) Unlink(node, operand);
  node->inputs_.clear();
  for (Node* other : std::exchange(node->waits_on_, {})) --other->waiter_count_;
  by_name_.erase(node->name_);
  node->removed_ = true;
  is_live_[node->id_] = false;
  // Let go of weights now, so that folding never holds two copies of a model.
  node->op_ = op::NoOp{};
  for (const auto& value : node->outputs_) value->facts.constant.reset();
}

void Graph::RemoveIfUnused(Node* node) {
  std::vector<Node*> pending = {node};
  while (!pending.empty()) {
    Node* next = pending.back();
    pending.pop_back();
    if (next->removed_ || next->used() || (next != node && next->Is<op::Input>())) continue;
    for (const Value* value : next->inputs_) pending.push_back(value->node_);
    pending.insert(pending.end(), next->waits_on_.begin(), next->waits_on_.end());
    Detach(next);
  }
}

int Graph::Prune(bool keep_inputs) {
  std::vector<Node*> roots = nodes();
  std::erase_if(roots, [&](const Node* node) {
    return !node->Is<op::Output>() && !(keep_inputs && node->Is<op::Input>());
  });
  const std::vector<bool> needed = Upstream(*this, roots);
  int count = 0;
  for (Node* node : nodes()) {
    if (needed[node->id_]) continue;
    Detach(node);
    ++count;
  }
  return count;
}

absl::Status Graph::Reinfer(Node* node) { return Reinfer(node, node->operands()); }

absl::Status Graph::Reinfer(Node* node, const Operands& operands) {
  absl::StatusOr<std::vector<Facts>> facts = InferAgain(*node, operands);
  // A branch that is never taken need not suit its operands. And a node that we cannot compute at
  // these sizes is still valid, like one that was unknown from the start.
  if (!facts.ok() && (node->conditional_ || absl::IsUnimplemented(facts.status()))) {
    facts.emplace();
    for (const auto& value : node->outputs_) {
      const bool keeps_rank = !node->conditional_ && value->shape().ranked();
      facts->push_back(
          {{value->dtype(), keeps_rank ? Shape::OfRank(value->shape().rank()) : Shape()}});
    }
  }
  if (!facts.ok()) return Within(facts.status(), node->Label());
  SetFacts(node, *std::move(facts));
  return absl::OkStatus();
}

// A loop is first taken to keep the shapes that enter it, which are then relaxed until they hold.
absl::Status Graph::Reinfer() {
  constexpr int kMaxRounds = 6;
  ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(*this));
  const Facts anything;
  for (int round = 0;; ++round) {
    std::vector<Node*> loop_heads;
    for (Node* node : order) {
      if (!IsLoopHead(*node)) {
        RETURN_IF_ERROR(Reinfer(node));
        continue;
      }
      Operands operands;
      for (const Value* value : node->inputs_) {
        if (round > 0 || !ClosesLoop(*value->node_))
          operands.push_back(round < kMaxRounds ? value->facts : anything);
      }
      RETURN_IF_ERROR(Reinfer(loop_heads.emplace_back(node), operands));
    }
    if (round == kMaxRounds || std::ranges::all_of(loop_heads, HoldsOnEveryTrip))
      return absl::OkStatus();
  }
}

Node* Graph::Find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

std::vector<Node*> Graph::nodes() const {
  std::vector<Node*> live;
  live.reserve(by_name_.size());
  for (size_t id = 0; id < nodes_.size(); ++id) {
    if (is_live_[id]) live.push_back(nodes_[id].get());
  }
  return live;
}

std::vector<Node*> Graph::VerbatimNodes() const {
  std::vector<Node*> found = nodes();
  std::erase_if(found, [](const Node* node) { return node->verbatim() == nullptr; });
  return found;
}

int Graph::size() const { return by_name_.size() - NodesOf<op::Output>().size(); }

}  // namespace grapnel
