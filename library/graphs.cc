#include <algorithm>

#include "base/text.h"
#include "formats/custom_ops.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"
#include "library/calls.h"
#include "library/handles.h"

namespace grapnel::library {
namespace {

grapnel_graph* Editable(Model model) {
  auto owned = std::make_unique<Model>(std::move(model));
  Model& kept = *owned;
  return new grapnel_graph{std::move(owned), kept.graph, kept.extensions.rules.ops};
}

// By the names that a visit shows, before those that the model's interface has.
absl::StatusOr<Value*> ValueNamed(Graph& graph, const std::string& name) {
  if (const Node* node = graph.Find(name); node != nullptr && node->output_count() > 0)
    return node->output();
  const TensorName parts = TensorName::Parse(name);
  const Node* node = graph.Find(parts.node);
  if (node == nullptr) return FindTensor(graph, name);
  if (parts.index >= node->output_count())
    return Invalid(node->Label(), " has no output ", parts.index);
  return node->output(parts.index);
}

absl::Status CheckNewName(const Graph& graph, const std::string& name) {
  if (name.empty() || name[0] == '^' || TensorName::Parse(name).node != name)
    return Invalid(Quoted(name), " cannot name a node");
  return graph.Find(name) == nullptr ? absl::OkStatus()
                                     : Invalid("the name ", Quoted(name), " is taken");
}

absl::Status CheckOwned(const grapnel_graph& graph) {
  return graph.owned
             ? absl::OkStatus()
             : Invalid("a pass may neither change the inputs and outputs, nor finish the graph");
}

}  // namespace

extern "C" {

grapnel_error* grapnel_graph_new(const grapnel_plugins* plugins, grapnel_graph** graph) {
  return Guard({graph}, [&] {
    *graph = Editable({.format = ModelFormat::kNative,
                       .extensions = plugins != nullptr ? plugins->extensions : Extensions()});
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_graph_from_model(const grapnel_model* model, grapnel_graph** graph) {
  return Guard({model, graph}, [&] {
    RETURN_IF_ERROR(model->CheckHasWeights());
    *graph = Editable(model->model().Clone());
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_graph_add_tensor(grapnel_graph* graph, const grapnel_tensor* tensor) {
  return Guard({graph, tensor}, [&] {
    const std::string name = TextOr(tensor->name);
    RETURN_IF_ERROR(CheckNewName(graph->graph, name));
    ASSIGN_OR_RETURN(const Type type, Within(TypeOf(*tensor), "tensor ", Quoted(name)));
    if (type.dtype == DType::kUnknown) return Invalid("tensor ", Quoted(name), " has no dtype");
    if (tensor->data == nullptr) {
      RETURN_IF_ERROR(CheckOwned(*graph));
      return graph->graph.Add(name, op::Input{name, type}).status();
    }
    const absl::StatusOr<std::optional<Tensor>> value = ValueOf(*tensor, /*copies=*/true);
    RETURN_IF_ERROR(Within(value.status(), "tensor ", Quoted(name)));
    graph->graph.AddConstant(name, **value);
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_graph_add_node(grapnel_graph* graph, const grapnel_node* node) {
  return Guard({graph, node}, [&] {
    const std::string name = TextOr(node->name), place = "node " + Quoted(name);
    RETURN_IF_ERROR(CheckNewName(graph->graph, name));
    ASSIGN_OR_RETURN(const OpText text, Within(OpTextOf(*node), place));
    ASSIGN_OR_RETURN(const auto operands, ListOf(node->inputs, node->input_count));
    std::vector<Value*> inputs;
    for (const grapnel_tensor& operand : operands) {
      ASSIGN_OR_RETURN(inputs.emplace_back(),
                       Within(ValueNamed(graph->graph, TextOr(operand.name)), place));
    }
    if (const auto custom = graph->ops.find(text.name); custom != graph->ops.end())
      return AddCustomNode(graph->graph, name, text, custom->second, inputs).status();
    ASSIGN_OR_RETURN(Op op, Within(FromPublicText(text), place));
    return graph->graph.Add(name, std::move(op), inputs).status();
  });
}

grapnel_error* grapnel_graph_add_output(grapnel_graph* graph, const char* tensor) {
  return Guard({graph, tensor}, [&] {
    RETURN_IF_ERROR(CheckOwned(*graph));
    if (FindOutput(graph->graph, tensor) != nullptr)
      return Invalid(Quoted(tensor), " is an output already");
    ASSIGN_OR_RETURN(Value * value, ValueNamed(graph->graph, tensor));
    return AddOutput(graph->graph, TensorName::Parse(tensor).ToString(), value);
  });
}

grapnel_error* grapnel_graph_replace(grapnel_graph* graph, const char* tensor,
                                     const char* replacement) {
  return Guard({graph, tensor, replacement}, [&] {
    ASSIGN_OR_RETURN(Value * from, ValueNamed(graph->graph, tensor));
    ASSIGN_OR_RETURN(Value * to, ValueNamed(graph->graph, replacement));
    if (from->dtype() != to->dtype() || from->shape().Contradicts(to->shape()))
      return Invalid(Quoted(tensor), " is ", from->facts.type.ToString(), ", but ",
                     Quoted(replacement), " is ", to->facts.type.ToString());
    if (from->node()->pinned()) return Unsupported(from->node()->Label(), " has control edges");
    if (from == to) return absl::OkStatus();
    for (const Use& use : std::vector(from->uses())) {
      if (use.node != to->node()) graph->graph.SetInput(use.node, use.operand, to);
    }
    if (from->uses().empty()) to->aliases.splice(to->aliases.end(), from->aliases);
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_graph_visit(const grapnel_graph* graph, grapnel_visitor visit, void* user) {
  return Guard({graph, visit}, [&] {
    ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(graph->graph));
    for (const Node* node : order) {
      NodeView view(node->name(), node->op());
      if (node->verbatim() != nullptr)
        view.SetAttributes(AttributesOf(*node->verbatim(), graph->graph.source.format));
      for (const Value* value : node->inputs()) view.inputs.Add(value->name(), value->facts);
      for (int i = 0; i < node->output_count(); ++i)
        view.outputs.Add(node->output(i)->name(), node->output(i)->facts);
      RETURN_IF_ERROR(StatusOf(visit(user, view.Get())));
    }
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_graph_finish(const grapnel_graph* graph, grapnel_model** model) {
  return Guard({graph, model}, [&] {
    RETURN_IF_ERROR(CheckOwned(*graph));
    Model built = graph->owned->Clone();
    RETURN_IF_ERROR(SelectInterface(built.graph, {}, {}));
    built.nodes = built.graph.size();
    if (std::ranges::any_of(built.graph.nodes(), IsFused, &Node::op))
      built.format = ModelFormat::kNative;
    *model = new grapnel_model(std::move(built), {}, false);
    return absl::OkStatus();
  });
}

void grapnel_graph_free(grapnel_graph* graph) { delete graph; }

}  // extern "C"
}  // namespace grapnel::library
