#include "graph/editing/nesting.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "base/status.h"
#include "graph/editing/interface.h"
#include "graph/infer.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"

namespace grapnel {
namespace {

absl::StatusOr<int> OperandFor(const Node& input, int count) {
  const int64_t operand = input.As<op::Input>()->operand;
  if (operand < 0 || operand >= count) return Invalid("its body reads an operand that it lacks");
  return operand;
}

// Whether inference would learn the same from both. Unlike ==, it takes two unknowns as alike.
bool SaysTheSame(const Facts& a, const Facts& b) {
  const auto alike = [](const Dims& first, const Dims& second) {
    return std::ranges::equal(
        first, second, [](Dim x, Dim y) { return x == y || (x.anonymous() && y.anonymous()); });
  };
  const auto bytes = [](const Facts& facts) {
    return facts.constant ? facts.constant->address() : nullptr;
  };
  return a.dtype() == b.dtype() && a.shape().ranked() == b.shape().ranked() &&
         alike(a.shape().dims(), b.shape().dims()) && bytes(a) == bytes(b) &&
         a.tracked.has_value() == b.tracked.has_value() &&
         (!a.tracked || alike(*a.tracked, *b.tracked));
}

// The last call of each body. A function that is called twice at each of 17 levels is then inferred
// 17 times, and not 131,072.
struct InferredCall {
  std::vector<Facts> in, out;
};
using InferredCalls = absl::flat_hash_map<const Graph*, InferredCall>;

const Graph* CalledBody(const Node& node) {
  return node.Is<op::Call>() ? BodiesOf(node)[0].get() : nullptr;
}

absl::StatusOr<std::vector<Facts>> InferCall(const Graph& body, const Operands& in,
                                             InferredCalls& calls);

absl::StatusOr<std::vector<Facts>> InferInnerCall(const Graph& body, const Operands& in,
                                                  InferredCalls& calls) {
  InferredCall call;
  for (int i = 0; i < in.size(); ++i) call.in.push_back(in[i]);
  const auto last = calls.find(&body);
  if (last != calls.end() && std::ranges::equal(last->second.in, call.in, SaysTheSame))
    return last->second.out;
  ASSIGN_OR_RETURN(call.out, InferCall(body, in, calls));
  return (calls[&body] = std::move(call)).out;
}

absl::StatusOr<std::vector<Facts>> InferCall(const Graph& body, const Operands& in,
                                             InferredCalls& calls) {
  std::vector<std::vector<Facts>> inferred(body.id_limit());
  const auto facts_of = [&](const Value* value) -> const Facts& {
    std::vector<Facts>& known = inferred[value->node()->id()];
    while (known.size() < value->node()->output_count()) {
      Facts stored = value->node()->output(known.size())->facts;
      known.push_back(stored.constant ? std::move(stored) : Facts{stored.type.KnownPart()});
    }
    return known[value->index()];
  };
  for (const Node* node : body.nodes()) {
    if (node->Is<op::Constant, op::Output>()) continue;
    if (node->Is<op::Input>()) {
      ASSIGN_OR_RETURN(const int operand, OperandFor(*node, in.size()));
      Facts& facts = (inferred[node->id()] = {in[operand]})[0];
      if (facts.dtype() == DType::kUnknown && !facts.type.is_list())
        facts.type.dtype = node->output()->dtype();
      continue;
    }
    Operands operands;
    for (const Value* value : node->inputs()) operands.push_back(facts_of(value));
    const Graph* inner = CalledBody(*node);
    ASSIGN_OR_RETURN(inferred[node->id()], inner != nullptr
                                               ? InferInnerCall(*inner, operands, calls)
                                               : InferAgain(*node, operands));
  }
  std::vector<Facts> out;
  for (const Value* result : ResultsOf(body)) out.push_back(facts_of(result));
  return out;
}

Type CommonType(const Operands& in) {
  Type type = in[0].type;
  for (int i = 1; i < in.size(); ++i) type = Common(type, in[i].type);
  return type;
}

bool LacksType(const Value* value) {
  return value->dtype() == DType::kUnknown && !value->facts.type.is_list();
}

std::vector<Node*> EffectsOf(const Graph& body) {
  std::vector<Node*> effects;
  for (const Node* output : body.NodesOf<op::Output>())
    effects.insert(effects.end(), output->waits_on().begin(), output->waits_on().end());
  return effects;
}

// The order of each body's nodes, kept while the bodies are.
using BodyOrders = absl::node_hash_map<const Graph*, std::vector<Node*>>;

class Inliner {
 public:
  // The copies take their operands and their scope from `owner`, unless they are given others.
  Inliner(Graph& graph, Node* owner, const Graph& body, BodyOrders& orders, bool expands_calls)
      : graph_(graph),
        owner_(owner),
        body_(body),
        orders_(orders),
        expands_calls_(expands_calls),
        operands_(owner->inputs()),
        scope_(owner->name()),
        twins_(body.id_limit()) {}

  absl::StatusOr<bool> Run() {
    const std::vector<Value*> results = ResultsOf(body_);
    if (results.size() < owner_->output_count()) return Invalid("its body has too few results");
    const bool is_ordered = !owner_->waits_on().empty() || !EffectsOf(body_).empty();
    if (is_ordered && std::ranges::any_of(results, LacksType)) return false;

    const int first_id = graph_.id_limit();
    RETURN_IF_ERROR(CopyAll());
    std::vector<Node*> before = owner_->waits_on();
    for (const Node* effect : EffectsOf(body_)) before.push_back(twins_[effect->id()]);
    std::vector<Value*> values;
    for (int i = 0; i < owner_->output_count(); ++i) {
      ASSIGN_OR_RETURN(Value * value, Twin(results[i]));
      if (LacksType(value)) value->facts.type.dtype = owner_->output(i)->dtype();
      if (is_ordered) {
        ASSIGN_OR_RETURN(Node * after,
                         graph_.Add(owner_->name() + "/result", op::Identity{}, {value}));
        graph_.SetWaitsOn(after, before);
        value = after->output();
      }
      graph_.ReplaceAllUses(owner_->output(i), values.emplace_back(value));
    }
    if (owner_->waiter_count() > 0) {
      ASSIGN_OR_RETURN(Node * done, graph_.Add(owner_->name() + "/done", op::NoOp{}));
      for (const Value* value : values) before.push_back(value->node());
      graph_.SetWaitsOn(done, before);
      graph_.RedirectWaiters(owner_, done);
    }
    const std::string name = owner_->name();
    graph_.RemoveIfUnused(owner_);
    if (!values.empty() && values[0]->index() == 0 && values[0]->node()->id() >= first_id &&
        !values[0]->node()->removed())
      graph_.Rename(values[0]->node(), name);
    return true;
  }

 private:
  absl::Status CopyAll() {
    std::vector<Node*>& order = orders_[&body_];
    if (order.empty()) {
      ASSIGN_OR_RETURN(order, TopologicalOrder(body_));
    }
    for (const Node* node : order) RETURN_IF_ERROR(Copy(*node));
    return absl::OkStatus();
  }

  // Copies an inner call's body straight away, without a node for the call in between.
  absl::Status CopyCall(const Node& call, const Graph& body, std::vector<Value*> operands) {
    Inliner inner(graph_, owner_, body, orders_, expands_calls_);
    inner.operands_ = std::move(operands);
    inner.scope_ = absl::StrCat(scope_, "/", call.name());
    const int first_id = graph_.id_limit();
    RETURN_IF_ERROR(inner.CopyAll());
    std::vector<Value*>& values = call_results_[&call];
    for (const Value* result : ResultsOf(body)) {
      ASSIGN_OR_RETURN(values.emplace_back(), inner.Twin(result));
    }
    if (std::ssize(values) < call.output_count()) return Invalid("its body has too few results");
    if (!values.empty() && values[0]->index() == 0 && values[0]->node()->id() >= first_id)
      graph_.Rename(values[0]->node(), inner.scope_);
    return absl::OkStatus();
  }

  absl::StatusOr<Value*> Twin(const Value* value) {
    if (const auto* input = value->node()->As<op::Input>()) return operands_[input->operand];
    if (const auto call = call_results_.find(value->node()); call != call_results_.end())
      return call->second[value->index()];
    Node* twin = twins_[value->node()->id()];
    if (twin == nullptr) return Invalid("its body has a cycle");
    return graph_.OutputOf(twin, value->index());
  }

  absl::Status Copy(const Node& node) {
    if (node.Is<op::Output>()) return absl::OkStatus();
    if (node.Is<op::Input>()) {
      ASSIGN_OR_RETURN(const int operand, OperandFor(node, operands_.size()));
      Value* value = operands_[operand];
      if (LacksType(value)) value->facts.type.dtype = node.output()->dtype();
      twins_[node.id()] = value->node();
      return absl::OkStatus();
    }
    std::vector<Value*> inputs;
    bool comes_first = !node.Is<op::Constant>();
    for (const Value* value : node.inputs()) {
      ASSIGN_OR_RETURN(inputs.emplace_back(), Twin(value));
      comes_first &= value->node()->Is<op::Input, op::Constant>();
    }
    const Graph* called = expands_calls_ ? CalledBody(node) : nullptr;
    if (called != nullptr && node.verbatim()->pure && !node.pinned() && node.notes.device.empty() &&
        owner_->waits_on().empty())
      return CopyCall(node, *called, std::move(inputs));
    std::vector<Node*> waits_on = comes_first ? owner_->waits_on() : std::vector<Node*>();
    for (const Node* other : node.waits_on()) {
      if (twins_[other->id()] != nullptr) waits_on.push_back(twins_[other->id()]);
    }
    ASSIGN_OR_RETURN(Node * twin,
                     graph_.Add(absl::StrCat(scope_, "/", node.name()), node.op(), inputs));
    twins_[node.id()] = twin;
    twin->notes = node.notes;
    if (twin->notes.device.empty()) twin->notes.device = owner_->notes.device;
    graph_.SetWaitsOn(twin, std::move(waits_on));
    if (node.verbatim() == nullptr) return absl::OkStatus();
    for (int i = 0; i < node.output_count(); ++i) {
      Value& output = **graph_.OutputOf(twin, i);
      output.facts.type = node.output(i)->facts.type.KnownPart();
      output.declared = node.output(i)->declared;
    }
    return graph_.Reinfer(twin);
  }

  Graph& graph_;
  Node* owner_;
  const Graph& body_;
  BodyOrders& orders_;
  bool expands_calls_;
  std::vector<Value*> operands_;
  std::string scope_;
  std::vector<Node*> twins_;
  absl::flat_hash_map<const Node*, std::vector<Value*>> call_results_;
};

absl::StatusOr<bool> InlineBody(Graph& graph, Node* node, const Graph& body, bool expands_calls) {
  // A constant in the body would be live even where the node is dead.
  if (node->conditional() && MayHaveEffects(node->op())) return false;
  BodyOrders orders;
  return Within(Inliner(graph, node, body, orders, expands_calls).Run(), node->Label());
}

using EditedBodies =
    absl::flat_hash_map<std::shared_ptr<const Graph>, std::shared_ptr<const Graph>>;

absl::Status EditWithBodies(Graph& graph, const std::function<absl::Status(Graph&)>& edit,
                            EditedBodies& edited) {
  for (Node* node : graph.VerbatimNodes()) {
    if (BodiesOf(*node).empty()) continue;
    Op owner = node->op();
    for (std::shared_ptr<const Graph>& body : VerbatimOf(owner)->bodies) {
      if (!edited.contains(body)) {
        auto copy = std::make_shared<Graph>(body->Clone());
        RETURN_IF_ERROR(Within(EditWithBodies(*copy, edit, edited), node->Label()));
        edited[body] = std::move(copy);
      }
      body = edited[body];
    }
    graph.SetOp(node, std::move(owner));
  }
  return edit(graph);
}

}  // namespace

const Bodies& BodiesOf(const Node& node) {
  static const auto* const none = new Bodies;
  return node.verbatim() != nullptr ? node.verbatim()->bodies : *none;
}

absl::Status AddResults(Graph& body, const std::vector<Value*>& results,
                        const std::vector<Node*>& effects) {
  for (size_t i = 0; i < results.size(); ++i)
    RETURN_IF_ERROR(AddOutput(body, absl::StrCat(i), results[i]));
  if (effects.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(Node * output, body.Add("^", op::Output{}));
  body.SetWaitsOn(output, effects);
  return absl::OkStatus();
}

std::vector<Value*> ResultsOf(const Graph& body) {
  std::vector<Value*> results;
  while (const Node* output = body.Find(absl::StrCat("^", results.size()))) {
    if (output->inputs().empty()) break;
    results.push_back(output->input(0));
  }
  return results;
}

std::vector<const Node*> NodesAtAnyDepth(const Graph& graph) {
  const std::vector<Node*> outer = graph.nodes();
  std::vector<const Node*> nodes(outer.begin(), outer.end());
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const auto& body : BodiesOf(*nodes[i]))
      std::ranges::copy(body->nodes(), std::back_inserter(nodes));
  }
  return nodes;
}

absl::Status EditAtAnyDepth(Graph& graph, const std::function<absl::Status(Graph&)>& edit) {
  EditedBodies edited;
  return EditWithBodies(graph, edit, edited);
}

absl::StatusOr<std::vector<Facts>> InferAgain(const Node& node, const Operands& in) {
  const Role role = RoleOf(node.op());
  if (InferredCalls calls; const Graph* body = CalledBody(node)) return InferCall(*body, in, calls);
  const bool follows_operand = Routes(role) || role == Role::kShapedLikeOperand ||
                               (role == Role::kVariable && in.size() > 0 && in[0].shape().ranked());
  if (!follows_operand || in.size() == 0) return Infer(node.op(), in);

  std::vector<Facts> out;
  for (int i = 0; i < std::min(node.output_count(), role == Role::kSwitch ? 2 : 1); ++i) {
    const DType dtype = node.output(i)->dtype();
    out.push_back({role == Role::kMerge ? CommonType(in) : in[0].type});
    if (!out[i].type.is_list()) out[i].type.dtype = dtype;
    if (Routes(role) && role != Role::kMerge && dtype == in[0].dtype())
      out[i].tracked = in[0].tracked;
  }
  if (role == Role::kMerge && node.output_count() > 1)
    out.push_back({{DType::kI32, Shape::Scalar()}});
  return out;
}

absl::StatusOr<Graph> WithOperandShapes(const Graph& body, const Node& owner, bool first_trip) {
  Graph copy = body.Clone();
  for (Node* node : copy.NodesOf<op::Input>()) {
    op::Input input = *node->As<op::Input>();
    if (input.operand < 0 || (input.varies && !first_trip)) continue;
    ASSIGN_OR_RETURN(const int operand, OperandFor(*node, owner.inputs().size()));
    const Shape given = owner.input(operand)->shape().KnownPart();
    if (given.Contradicts(input.type.shape)) continue;
    input.type.shape = Refine(input.type.shape, given);
    copy.SetOp(node, std::move(input));
  }
  if (first_trip) {
    for (const Node* node : copy.VerbatimNodes()) {
      for (int i = 0; i < node->output_count(); ++i) node->output(i)->TrustDeclaredSizes();
    }
  }
  RETURN_IF_ERROR(copy.Reinfer());
  return copy;
}

absl::StatusOr<bool> Inline(Graph& graph, Node* node, const Graph& body) {
  return InlineBody(graph, node, body, /*expands_calls=*/false);
}

absl::Status InlineCalls(Graph& graph) {
  // Calls inside a body are added after it, and so are reached too.
  for (int id = 0; id < graph.id_limit(); ++id) {
    Node* node = graph.node(id);
    if (node->removed() || CalledBody(*node) == nullptr) continue;
    const std::shared_ptr<const Graph> body = BodiesOf(*node)[0];
    RETURN_IF_ERROR(InlineBody(graph, node, *body, /*expands_calls=*/true).status());
  }
  return absl::OkStatus();
}

}  // namespace grapnel
