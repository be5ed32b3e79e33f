#include "graph/editing/interface.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "base/status.h"
#include "base/suggestions.h"
#include "base/text.h"

namespace grapnel {
namespace {

// Outputs take names that no tensor can have.
std::string OutputNodeName(std::string_view tensor) { return absl::StrCat("^", tensor); }

// Until it can take the name of the node that it cuts off.
std::string FedNodeName(const TensorName& tensor) {
  return absl::StrCat(tensor.node, "/fed_", tensor.index);
}

absl::Status AddWaitingOutput(Graph& graph, Node* node) {
  ASSIGN_OR_RETURN(Node * output,
                   graph.Add(OutputNodeName(node->name()), op::Output{node->name()}));
  graph.SetWaitsOn(output, {node});
  return absl::OkStatus();
}

// Freezing puts an identity of its own after the one that the author named, and either may be
// fetched.
absl::Status AddOutputsBehindIdentities(Graph& graph, const Node* node) {
  const auto is_identity = [](const Node* other) {
    return other->Is<op::Identity>() && other->output_count() == 1;
  };
  for (; is_identity(node) && is_identity(node->input(0)->node()); node = node->input(0)->node()) {
    Value* named = node->input(0);
    if (graph.Find(OutputNodeName(named->name())) != nullptr) break;
    RETURN_IF_ERROR(AddOutput(graph, named->name(), named));
  }
  return absl::OkStatus();
}

absl::Status AddDefaultOutputs(Graph& graph) {
  for (Node* node : graph.nodes()) {
    if (node->used() || node->Is<op::Input>()) continue;
    // Batch norm's later outputs serve only its gradient, and differ between runtimes.
    int count = node->output_count();
    if (const auto* norm = node->As<op::BatchNorm>()) count = norm->training ? 3 : 1;
    if (node->Is<op::BatchNormGrad>()) count = 3;
    if (count == 0) RETURN_IF_ERROR(AddWaitingOutput(graph, node));
    for (int i = 0; i < count; ++i)
      RETURN_IF_ERROR(AddOutput(graph, node->output(i)->name(), node->output(i)));
    RETURN_IF_ERROR(AddOutputsBehindIdentities(graph, node));
  }
  return absl::OkStatus();
}

// For a name that a user typed. The search for near ones is too slow for a mere test of a name.
absl::StatusOr<Value*> FindOrSuggest(Graph& graph, const std::string& name) {
  absl::StatusOr<Value*> found = FindTensor(graph, name);
  if (found.ok() || graph.Find(TensorName::Parse(name).node) != nullptr) return found;
  std::vector<std::string> known;
  for (const Node* node : graph.nodes()) {
    const auto* input = node->As<op::Input>();
    const auto* output = node->As<op::Output>();
    known.push_back(input != nullptr    ? input->tensor
                    : output != nullptr ? output->tensor
                                        : node->name());
  }
  return Invalid(found.status().message(), DidYouMean(name, known));
}

absl::Status AddFetchedOutputs(Graph& graph, const std::vector<std::string>& fetches) {
  absl::flat_hash_set<std::string> wanted;
  for (const std::string& fetch : fetches) {
    const std::string tensor = CanonicalName(graph, fetch);
    if (!wanted.insert(tensor).second || graph.Find(OutputNodeName(tensor)) != nullptr) continue;
    Node* node = graph.Find(fetch);
    if (node != nullptr && node->output_count() == 0) {
      RETURN_IF_ERROR(AddWaitingOutput(graph, node));
      continue;
    }
    ASSIGN_OR_RETURN(Value * value, FindOrSuggest(graph, tensor));
    RETURN_IF_ERROR(AddOutput(graph, tensor, value));
  }
  for (Node* output : graph.NodesOf<op::Output>()) {
    if (!wanted.contains(output->As<op::Output>()->tensor)) graph.RemoveIfUnused(output);
  }
  return absl::OkStatus();
}

Value* FindAlias(const Graph& graph, std::string_view tensor, bool exactly) {
  if (!graph.source.dialect.names_each_output) return nullptr;
  for (const Node* node : graph.nodes()) {
    for (int i = 0; i < node->output_count(); ++i) {
      for (const std::string& alias : node->output(i)->aliases) {
        if (exactly ? alias == tensor : TensorName::Parse(alias).ToString() == tensor)
          return node->output(i);
      }
    }
  }
  return nullptr;
}

// Returns the Input that now stands for `value`.
absl::StatusOr<Node*> CutAt(Graph& graph, Value* value, const Feed& feed) {
  const std::string tensor = CanonicalName(graph, feed.tensor);
  if (value->node()->verbatim() != nullptr) value->TrustDeclaredSizes();
  Type type = value->facts.type;
  if (type.dtype == DType::kUnknown) type.dtype = feed.dtype;
  if (type.dtype == DType::kUnknown) {
    return Invalid("the graph does not say what type ", Quoted(tensor),
                   " has; feed it a .npy file");
  }
  // What upstream nodes proved about unknown sizes no longer binds a value that is fed.
  for (int axis = 0; axis < type.shape.rank(); ++axis) {
    if (!type.shape[axis].known()) type.shape.at(axis) = Dim();
  }
  Node* producer = value->node();
  std::vector<Value*> defaults;
  if (producer->Is<op::Constant>() && value->declared.ranked()) {
    defaults = {graph.AddConstant(producer->name() + "/default", *value->facts.constant)};
    defaults[0]->node()->notes = producer->notes;
    if (!value->declared.Contradicts(type.shape)) type.shape = value->declared;
  }
  ASSIGN_OR_RETURN(Node * input, graph.Add(FedNodeName(TensorName::Parse(tensor)),
                                           op::Input{tensor, type}, defaults));
  graph.ReplaceAllUses(value, input->output());
  // As in TensorFlow, waiting on a node that is fed waits on nothing.
  graph.RedirectWaiters(producer, input);
  return input;
}

}  // namespace

Node* FindInput(const Graph& graph, std::string_view tensor, bool search) {
  const auto answers = [&](const Node* node) {
    return node != nullptr && node->Is<op::Input>() && node->As<op::Input>()->tensor == tensor;
  };
  for (Node* named : {graph.Find(tensor), graph.Find(FedNodeName(TensorName::Parse(tensor)))}) {
    if (answers(named)) return named;
  }
  if (!search) return nullptr;
  const std::vector<Node*> nodes = graph.nodes();
  const auto found = std::ranges::find_if(nodes, answers);
  return found == nodes.end() ? nullptr : *found;
}

std::string CanonicalName(const Graph& graph, std::string_view name) {
  std::string shorter = TensorName::Parse(name).ToString();
  if (shorter == name) return shorter;
  const bool is_verbatim =
      graph.Find(OutputNodeName(name)) != nullptr ||
      FindInput(graph, name, /*search=*/false) != nullptr ||
      (graph.Find(shorter) != nullptr && FindAlias(graph, name, /*exactly=*/true) != nullptr &&
       FindAlias(graph, shorter, /*exactly=*/true) != nullptr);
  return is_verbatim ? std::string(name) : shorter;
}

Node* FindOutput(const Graph& graph, std::string_view tensor) {
  Node* node = graph.Find(OutputNodeName(CanonicalName(graph, tensor)));
  return node != nullptr && node->Is<op::Output>() ? node : nullptr;
}

absl::StatusOr<Value*> FindTensor(Graph& graph, std::string_view name) {
  const TensorName tensor = TensorName::Parse(name);
  const Node* output = FindOutput(graph, name);
  if (output != nullptr && !output->inputs().empty()) return output->input(0);
  Node* node = graph.Find(tensor.node);
  const std::string canonical = CanonicalName(graph, name);
  if (const Node* input = FindInput(graph, canonical, node == nullptr)) return input->output();
  for (const bool exactly : {true, false}) {
    if (Value* value = FindAlias(graph, canonical, exactly)) return value;
  }
  if (node == nullptr) return Invalid("there is no tensor ", Quoted(name));
  return graph.OutputOf(node, tensor.index);
}

absl::Status AddOutput(Graph& graph, const std::string& tensor, Value* value) {
  return graph.Add(OutputNodeName(tensor), op::Output{tensor}, {value}).status();
}

absl::Status SelectInterface(Graph& graph, const std::vector<Feed>& feeds,
                             const std::vector<std::string>& fetches) {
  std::vector<Value*> fed;
  for (const Feed& feed : feeds) {
    const Node* input = FindInput(graph, CanonicalName(graph, feed.tensor));
    ASSIGN_OR_RETURN(Value * value,
                     input != nullptr ? input->output() : FindOrSuggest(graph, feed.tensor));
    if (std::ranges::count(fed, value) > 0) return Invalid(Quoted(feed.tensor), " is fed twice");
    fed.push_back(value);
  }
  const bool keeps_all_inputs =
      fetches.empty() &&
      (feeds.empty() || (graph.source.dialect.declares_inputs &&
                         std::ranges::all_of(fed, &Node::Is<op::Input>, &Value::node)));
  if (fetches.empty() && graph.NodesOf<op::Output>().empty())
    RETURN_IF_ERROR(AddDefaultOutputs(graph));
  // These stand-ins keep fed values alive while Outputs that were not asked for are removed.
  std::vector<Node*> holders;
  for (Value* value : fed) {
    ASSIGN_OR_RETURN(holders.emplace_back(), graph.Add("^held", op::Identity{}, {value}));
  }
  if (!fetches.empty()) RETURN_IF_ERROR(AddFetchedOutputs(graph, fetches));

  std::vector<Node*> inputs;
  for (size_t i = 0; i < feeds.size(); ++i) {
    inputs.push_back(fed[i]->node());
    if (!inputs[i]->Is<op::Input>()) {
      ASSIGN_OR_RETURN(inputs[i], CutAt(graph, fed[i], feeds[i]));
    }
    // An input that is fed stays, even if nothing reads it.
    graph.SetOp(holders[i], op::Output{});
  }
  graph.Prune(keeps_all_inputs);
  for (Node* holder : holders) graph.RemoveIfUnused(holder);
  for (Node* input : inputs) {
    const std::string& tensor = input->As<op::Input>()->tensor;
    if (TensorName::Parse(tensor).index == 0 && graph.Find(tensor) == nullptr)
      graph.Rename(input, tensor);
  }

  for (const Node* node : graph.nodes()) {
    const auto* input = node->As<op::Input>();
    for (int i = 0; i < node->output_count(); ++i) {
      std::list<std::string>& aliases = node->output(i)->aliases;
      if (aliases.empty() || !graph.source.dialect.names_each_output)
        aliases = {input != nullptr ? input->tensor : node->output(i)->name()};
    }
  }
  return graph.Reinfer();
}

absl::Status BindInput(Graph& graph, Node* input, const Tensor& value) {
  const Type& type = input->output()->facts.type;
  if (type.dtype != value.dtype() || type.shape.Contradicts(value.dims())) {
    return Invalid(input->Label(), " is ", type.ToString(), ", but its value is ",
                   value.type().ToString());
  }
  const std::string name = input->name();
  Value* constant = graph.AddConstant(name, value);
  graph.ReplaceAllUses(input->output(), constant);
  graph.RedirectWaiters(input, constant->node());
  graph.RemoveIfUnused(input);
  graph.Rename(constant->node(), name);
  return graph.Reinfer();
}

}  // namespace grapnel
