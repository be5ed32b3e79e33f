#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "base/text.h"
#include "formats/dialects.h"
#include "formats/messages.h"
#include "formats/onnx/functions.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/opaque_nodes.h"
#include "formats/onnx/summary.h"
#include "graph/editing/interface.h"
#include "graph/editing/nesting.h"
#include "graph/infer.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"

// A node is named after its first output, and each value has its name in the file as an alias.

namespace grapnel::onnx {
namespace {

// A body has its own copy of a small constant, so that its rows can read it.
bool IsCopiedIntoBodies(const Value& value) {
  constexpr int64_t kCopiedBytes = 1024;
  return value.facts.constant && value.facts.type.bytes() <= kCopiedBytes;
}

std::string LabelOf(const ox::NodeProto& node) {
  const std::string& name =
      node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
  return absl::StrCat("node ", Quoted(name), " (", Printable(node.op_type()), ")");
}

// The graph's own errors name the op that a row added, and the file's node is the one to name.
absl::Status WithoutLabel(const absl::Status& status) {
  const std::string_view message = status.message();
  const size_t end = message.starts_with("node '") ? message.find("): ") : message.npos;
  return end == message.npos ? status : absl::Status(status.code(), message.substr(end + 3));
}

void ListReads(const ox::NodeProto& node, auto& visit) {
  for (const std::string& name : node.input()) visit(name);
  ForEachSubgraph(node, [&](const ox::GraphProto& graph) {
    for (const ox::NodeProto& inner : graph.node()) ListReads(inner, visit);
    for (const ox::ValueInfoProto& output : graph.output()) visit(output.name());
  });
}

// Empty for a Constant that Grapnel cannot hold.
absl::StatusOr<std::optional<ox::TensorProto>> ValueOfConstant(const ox::NodeProto& node) {
  if (node.attribute_size() != 1 || node.output_size() != 1)
    return Invalid("it needs one value and one output");
  const ox::AttributeProto& value = node.attribute(0);
  if (value.name() == "value") return value.t();
  ox::TensorProto tensor;
  const bool is_real = value.name().starts_with("value_float"),
             is_list = value.name().ends_with('s');
  if (!is_real && !value.name().starts_with("value_int")) return std::nullopt;
  tensor.set_data_type(WriteDType(is_real ? DType::kF32 : DType::kI64));
  if (is_list) tensor.add_dims(is_real ? value.floats_size() : value.ints_size());
  *tensor.mutable_float_data() = value.floats();
  *tensor.mutable_int64_data() = value.ints();
  if (!is_list) is_real ? tensor.add_float_data(value.f()) : tensor.add_int64_data(value.i());
  return tensor;
}

struct File {
  Functions functions;
  const CustomOps& custom_ops;
  Call::Purpose purpose = Call::kRewriting;
  // Calls that a body could not tell apart share one, so nested functions are read once each.
  absl::flat_hash_map<std::string, std::shared_ptr<const Graph>> bodies;
  absl::flat_hash_map<std::string, int> random_nodes;  // How many have had each name.
};

bool IsRandom(const ox::NodeProto& node) {
  static const Rows* const rows = [] {
    auto* random = new Rows;
    AddRandomRows(*random);
    return random;
  }();
  return rows->contains(QualifiedName(node));
}

// The tensors of one graph or function.
class Scope {
 public:
  // A subgraph appends what it reads from `outer` to its owner's operands.
  Scope(Graph& graph, File& file, int64_t opset, Scope* outer = nullptr,
        Values* owner_operands = nullptr)
      : graph_(graph), file_(file), opset_(opset), outer_(outer), owner_operands_(owner_operands) {
    if (graph.source.format != SourceFormat::kOnnx) SetFormat(graph, SourceFormat::kOnnx);
  }

  // Null stands for an argument that a call leaves out.
  absl::Status Define(const std::string& name, Value* value) {
    if (name.empty()) return absl::OkStatus();
    if (!values_.emplace(name, value).second)
      return Invalid("two tensors are named ", Quoted(name));
    if (value != nullptr) value->aliases.push_back(name);
    return absl::OkStatus();
  }
  bool Defines(const std::string& name) const { return values_.contains(name); }

  absl::StatusOr<Value*> Find(const std::string& name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    if (outer_ == nullptr) return Invalid("there is no tensor ", Quoted(name));
    ASSIGN_OR_RETURN(Value * outside, outer_->Find(name));
    if (outside == nullptr) return nullptr;
    if (IsCopiedIntoBodies(*outside))
      return values_[name] = graph_.AddConstant(NodeName(name), *outside->facts.constant);
    const int64_t operand = std::ssize(*owner_operands_);
    owner_operands_->push_back(outside);
    return values_[name] =
               AddInput(name, {"", {outside->dtype(), outside->shape().KnownPart()}, operand});
  }

  Value* AddInput(const std::string& name, op::Input input) {
    return (*graph_.Add(NodeName(name), std::move(input)))->output();
  }

  Value* AddOther(const std::string& name, op::Verbatim op, Shape shape,
                  const Values& operands = {}) {
    Value* value =
        *graph_.OutputOf(*graph_.Add(NodeName(name), op::Opaque{std::move(op)}, operands), 0);
    value->facts.type.shape = std::move(shape);
    return value;
  }

  // Takes them from `proto`, except that those which annotations name stay there too.
  absl::Status AddInitializers(ox::GraphProto& proto) {
    absl::flat_hash_set<std::string> annotating;
    for (const ox::TensorAnnotation& annotation : proto.quantization_annotation()) {
      for (const auto& parameter : annotation.quant_parameter_tensor_names())
        annotating.insert(parameter.value());
    }
    for (ox::TensorProto& tensor : std::exchange(*proto.mutable_initializer(), {})) {
      const std::string name = tensor.name();
      if (annotating.contains(name)) *proto.add_initializer() = tensor;
      RETURN_IF_ERROR(Within(AddTensor(name, std::move(tensor)), "initializer ", Quoted(name)));
    }
    for (const ox::SparseTensorProto& sparse :
         std::exchange(*proto.mutable_sparse_initializer(), {})) {
      ox::AttributeProto payload;
      *payload.mutable_sparse_tensor() = sparse;
      const std::string& name = sparse.values().name();
      RETURN_IF_ERROR(Define(name, AddOther(name,
                                            {.name = std::string(kOtherInitializer),
                                             .payload = payload.SerializeAsString(),
                                             .pure = true,
                                             .reason = "it is sparse"},
                                            {})));
    }
    return absl::OkStatus();
  }

  // Adds the nodes, which it takes from `proto`, and gives the outputs.
  Results AddNodes(ox::GraphProto& proto) {
    for (const auto* infos : {&proto.value_info(), &proto.output()}) {
      for (const ox::ValueInfoProto& info : *infos) declared_[info.name()] = &info.type();
    }
    NodeProtos nodes = std::exchange(*proto.mutable_node(), {});
    for (const ox::ValueInfoProto& output : proto.output()) read_.insert(output.name());
    ASSIGN_OR_RETURN(const std::vector<int> order, Order(nodes));
    for (const int index : order) {
      if (const absl::Status status = AddNode(nodes[index]); !status.ok())
        return Within(WithoutLabel(status), LabelOf(nodes[index]));
    }
    Values results;
    for (const ox::ValueInfoProto& output : proto.output()) {
      ASSIGN_OR_RETURN(results.emplace_back(), Find(output.name()));
      if (results.back() == nullptr) return Unsupported("an output is absent");
    }
    read_.clear();
    return results;
  }

  // In a body: a copy of a small constant, or else an Input for that operand of its owner.
  Value* AddOperand(const std::string& name, const Value& given, int64_t position) {
    return IsCopiedIntoBodies(given) ? graph_.AddConstant("operand", *given.facts.constant)
                                     : AddInput(name, {"", given.facts.type.KnownPart(), position});
  }

  // Makes the graph a body for an opaque node, by asking its op's row again.
  absl::Status SpellOut(const Node& owner) {
    ox::NodeProto node;
    if (!node.ParseFromString(owner.As<op::Opaque>()->payload) ||
        node.input_size() - std::ranges::count(node.input(), "") != std::ssize(owner.inputs()) ||
        node.output_size() != owner.output_count())
      return Unsupported(owner.As<op::Opaque>()->reason);
    Values operands;
    int64_t position = 0;
    for (const std::string& mark : node.input()) {
      operands.push_back(nullptr);
      if (mark.empty()) continue;
      const Value& given = *owner.input(position);
      operands.back() = AddOperand(mark, given, position++);
      // This body serves one node, so its row may read weights of any size.
      operands.back()->facts.constant = given.facts.constant;
    }
    for (int i = 0; i < node.output_size(); ++i) {
      if (owner.output(i)->uses().empty()) continue;
      node.set_output(i, absl::StrCat("y", i));
      read_.insert(node.output(i));
    }
    Results results = AddKnown(node, owner.name(), operands);
    read_.clear();
    RETURN_IF_ERROR(WithoutLabel(results.status()));
    while (std::ssize(*results) < node.output_size())
      results->push_back(graph_.AddConstant("unread", Tensor()));
    RETURN_IF_ERROR(AddResults(graph_, *results));
    return InlineCalls(graph_);
  }

  Results AddAlone(ox::NodeProto& node, const std::string& name, const Values& operands) {
    for (const std::string& output : node.output()) {
      if (!output.empty()) read_.insert(output);
    }
    return AddKnownOrOpaque(node, name, operands);
  }

 private:
  static std::string NodeName(const std::string& tensor) {
    return tensor.empty() || tensor[0] == '^' ? "_" + tensor : tensor;
  }

  absl::StatusOr<std::vector<int>> Order(const NodeProtos& nodes) {
    absl::flat_hash_map<std::string_view, int> producers;
    producers.reserve(nodes.size());
    for (int i = 0; i < nodes.size(); ++i) {
      for (const std::string& name : nodes[i].output()) {
        if (!name.empty() && !producers.emplace(name, i).second)
          return Invalid("two tensors are named ", Quoted(name));
      }
    }
    std::vector<std::pair<int, int>> needs;
    for (int i = 0; i < nodes.size(); ++i) {
      // A subgraph may define a name that the graph around it defines later.
      absl::flat_hash_set<std::string_view> own;
      ListDefinitions(nodes[i], own);
      auto need = [&](const std::string& name) {
        const auto producer = producers.find(name);
        if (producer == producers.end()) return;
        if (nodes[producer->second].output_size() > 1) read_.insert(name);
        if (!own.contains(name) || producer->second < i) needs.emplace_back(i, producer->second);
      };
      ListReads(nodes[i], need);
    }
    return DependencyOrder(nodes.size(), needs, [&](int i) {
      return nodes[i].name().empty() ? nodes[i].output(0) : nodes[i].name();
    });
  }

  static void ListDefinitions(const ox::NodeProto& node,
                              absl::flat_hash_set<std::string_view>& names) {
    ForEachSubgraph(node, [&](const ox::GraphProto& graph) {
      for (const auto& input : graph.input()) names.insert(input.name());
      for (const auto& tensor : graph.initializer()) names.insert(tensor.name());
      for (const ox::NodeProto& inner : graph.node()) {
        names.insert(inner.output().begin(), inner.output().end());
        ListDefinitions(inner, names);
      }
    });
  }

  absl::Status AddTensor(const std::string& name, ox::TensorProto proto, bool is_literal = false) {
    absl::StatusOr<Tensor> tensor = ReadTensor(proto);
    if (!absl::IsUnimplemented(tensor.status())) {
      RETURN_IF_ERROR(tensor.status());
      Value* constant =
          (*graph_.Add(NodeName(name), op::Constant{*std::move(tensor), is_literal}))->output();
      ox::NodeProto notes;
      CopyDocumentation(proto, notes);
      constant->node()->notes.annotations = notes.SerializeAsString();
      return Define(name, constant);
    }
    Values bytes;
    if (proto.has_raw_data()) {
      const SharedBytes raw = SharedBytes::FromCord(proto.raw_data());
      bytes.push_back(graph_.AddConstant(NodeName(name) + "/bytes",
                                         *Tensor::Share(DType::kU8, {std::ssize(raw.view)}, raw)));
    }
    const Shape shape = Ints(proto.dims().begin(), proto.dims().end());
    proto.clear_raw_data();
    proto.clear_name();
    ox::AttributeProto payload;
    *payload.mutable_t() = std::move(proto);
    return Define(name, AddOther(name,
                                 {.name = std::string(kOtherInitializer),
                                  .payload = payload.SerializeAsString(),
                                  .pure = true,
                                  .reason = "this element type"},
                                 shape, bytes));
  }

  absl::Status AddNode(ox::NodeProto& node) {
    if (node.op_type().empty()) return Invalid("it has no op");
    if (node.output_size() > kMaxOutputs)
      return Invalid("it has more than ", kMaxOutputs, " outputs");
    if (IsStandard(node) && node.op_type() == "Constant") {
      ASSIGN_OR_RETURN(std::optional<ox::TensorProto> value, ValueOfConstant(node));
      if (value) CopyDocumentation(node, *value);
      if (value) return AddTensor(node.output(0), *std::move(value), /*is_literal=*/true);
    }
    Values operands;
    for (const std::string& name : node.input()) {
      ASSIGN_OR_RETURN(operands.emplace_back(), name.empty() ? nullptr : Find(name));
    }
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i] == nullptr) node.mutable_input(i)->clear();
    }
    std::string name = NodeName(node.output_size() > 0 ? node.output(0) : node.name());
    // Its name is its seed, and each call of a function repeats the names within it.
    if (const int earlier = IsRandom(node) ? file_.random_nodes[name]++ : 0; earlier > 0)
      absl::StrAppend(&name, "_", earlier);
    ASSIGN_OR_RETURN(const Values results, AddKnownOrOpaque(node, name, operands));
    for (int i = 0; i < std::min<int>(node.output_size(), std::ssize(results)); ++i)
      RETURN_IF_ERROR(Define(node.output(i), results[i]));
    return absl::OkStatus();
  }

  Results AddKnownOrOpaque(ox::NodeProto& node, const std::string& name, const Values& operands) {
    Results results = file_.functions.CalleeOf(node) != nullptr ? AddCall(node, name, operands)
                                                                : AddKnown(node, name, operands);
    // A branch need not suit operands for which it is never taken.
    if (!absl::IsUnimplemented(results.status()) && (results.ok() || outer_ == nullptr))
      return results;
    return AddOpaque(node, name, operands, std::string(WithoutLabel(results.status()).message()));
  }

  bool IsTooNew(const ox::NodeProto& node) const {
    return opset_ > kNewestKnownOpset && IsStandard(node);
  }

  Results AddKnown(const ox::NodeProto& node, const std::string& name, const Values& operands) {
    if (IsTooNew(node))
      return Unsupported("its opset is past ", kNewestKnownOpset, ", the newest that is known");
    const auto row = AllRows().find(QualifiedName(node));
    // A host knows best what its vendor's ops mean.
    if (row == AllRows().end() || (!IsStandard(node) && file_.custom_ops.contains(row->first)))
      return Unsupported("");
    const Results results = AddFromRow(row->second, node, name, operands);
    // No specification says what a vendor's op may not take, so one that surprises us stays as it
    // is.
    return results.ok() || IsStandard(node) ? results
                                            : Unsupported(WithoutLabel(results.status()).message());
  }

  Results AddFromRow(const Row& row, const ox::NodeProto& node, const std::string& name,
                     const Values& operands) {
    // Not has never changed, so tools still write it at the first opset.
    if (opset_ < kFirstOpset && node.op_type() != "Not")
      return Unsupported("its opset is before ", kFirstOpset);
    const size_t required = row.required_operands == Row::kAll
                                ? std::max<size_t>(operands.size(), 1)
                                : row.required_operands;
    if (operands.size() < required ||
        std::count(operands.begin(), operands.begin() + required, nullptr) > 0 ||
        node.output_size() == 0)
      return Invalid("it lacks an operand or an output");
    if (required == 2 && absl::StrContains(" Conv ConvTranspose Gemm MatMul Add Sub Mul Div PRelu ",
                                           " " + node.op_type() + " ")) {
      for (const int i : {0, 1}) {
        if (operands[i]->dtype() == DType::kUnknown && operands[i]->node()->verbatim() != nullptr)
          operands[i]->facts.type.dtype = operands[1 - i]->dtype();
      }
    }
    if (std::ranges::any_of(operands, [](const Value* value) {
          return value != nullptr && value->dtype() == DType::kUnknown &&
                 !value->facts.type.is_list();
        }))
      return Unsupported(op::Opaque::kUnknownOperand);
    if (operands.size() > required && operands.back() == nullptr && required == 2)
      return AddFromRow(row, node, name, {operands.begin(), operands.end() - 1});

    Call call(node, opset_, file_.purpose, graph_, name, operands);
    ASSIGN_OR_RETURN(Values results, row.read(call));
    RETURN_IF_ERROR(call.CheckAttributesRead());
    for (int i = std::ssize(results); i < node.output_size(); ++i) {
      if (read_.contains(node.output(i))) return Unsupported("its output ", i);
    }
    if (call.body() != nullptr) {
      RETURN_IF_ERROR(AddResults(*call.body(), results));
      return AddEnclosed(node, name, operands, call.body(), call.values_are_disputed());
    }
    for (Node* added : call.build().added()) {
      if (!added->Is<op::Constant>()) added->notes.annotations = Annotations(node);
    }
    graph_.Rename(results[0]->node(), name);
    return results;
  }

  Results AddEnclosed(const ox::NodeProto& node, const std::string& name, Values operands,
                      const std::shared_ptr<const Graph>& body, bool is_disputed = false) {
    const Values inner = ResultsOf(*body);
    op::Call op{DescribeOpaque(node, std::ssize(inner)), is_disputed};
    op.pure = std::ranges::none_of(body->nodes(), MayHaveEffects, &Node::op);
    op.bodies = {body};
    std::erase(operands, nullptr);
    ASSIGN_OR_RETURN(Node * added, graph_.Add(name, std::move(op), operands));
    added->notes.annotations = Annotations(node);
    Values results;
    for (const Value* value : inner) {
      ASSIGN_OR_RETURN(results.emplace_back(), graph_.OutputOf(added, std::ssize(results)));
      results.back()->facts.type.dtype = value->dtype();
      if (value->node()->verbatim() != nullptr)
        results.back()->facts.type = value->facts.type.KnownPart();
    }
    RETURN_IF_ERROR(graph_.Reinfer(added));
    return results;
  }

  Results AddCall(const ox::NodeProto& node, const std::string& name, const Values& operands) {
    std::string key = absl::StrCat(opset_, " ", DescribeOpaque(node, node.output_size()).payload);
    for (const Value* value : operands) {
      if (value == nullptr) continue;
      const bool is_copied = IsCopiedIntoBodies(*value);
      absl::StrAppend(&key, is_copied ? "=" : ":", value->facts.type.ToString(),
                      is_copied ? value->facts.constant->bytes().view : "");
    }
    if (file_.bodies.contains(key)) return AddEnclosed(node, name, operands, file_.bodies[key]);
    ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> body, ReadFunction(node, operands));
    // Each call draws numbers of its own.
    const bool draws = std::ranges::any_of(body->nodes(), MayHaveEffects, &Node::op) &&
                       std::ranges::any_of(NodesAtAnyDepth(*body), &Node::Is<op::Random>);
    if (!draws) file_.bodies[key] = body;
    return AddEnclosed(node, name, operands, body);
  }

  absl::StatusOr<std::shared_ptr<const Graph>> ReadFunction(const ox::NodeProto& node,
                                                            const Values& operands) {
    const ox::FunctionProto& function = *file_.functions.CalleeOf(node);
    auto body = std::make_shared<Graph>();
    Scope scope(*body, file_, StandardOpset(function.opset_import(), opset_));
    int64_t position = 0;
    for (int i = 0; i < function.input_size(); ++i) {
      Value* value = i < std::ssize(operands) ? operands[i] : nullptr;
      if (value != nullptr) value = scope.AddOperand(function.input(i), *value, position++);
      RETURN_IF_ERROR(scope.Define(function.input(i), value));
    }
    ox::GraphProto proto;
    RETURN_IF_ERROR(file_.functions.Instantiate(node, *proto.mutable_node()));
    for (const std::string& output : function.output()) proto.add_output()->set_name(output);
    const Results results = scope.AddNodes(proto);
    if (!results.ok() || std::ssize(*results) < node.output_size())
      return Unsupported("its function: ", results.status().message());
    RETURN_IF_ERROR(AddResults(*body, *results));
    body->Prune();
    return body;
  }

  absl::StatusOr<Graph> ReadSubgraph(const ox::NodeProto& owner, ox::GraphProto& proto,
                                     Values& operands) {
    Graph body;
    Scope scope(body, file_, opset_, this, &operands);
    RETURN_IF_ERROR(scope.AddInitializers(proto));
    for (int i = 0; i < proto.input_size(); ++i) {
      // Files declare the sizes of a loop's first trip, so only an image's rank is taken.
      const Type type = ReadType(proto.input(i).type()).value_or(Type());
      op::Input input{
          absl::StrCat(i),
          {type.dtype, type.shape.rank() > 1 ? Shape::OfRank(type.shape.rank()) : Shape()},
          -1,
          true};
      if (owner.op_type() == "Loop" && i > 1 && i < owner.input_size() && !owner.input(i).empty())
        input.operand = i - std::count(owner.input().begin(), owner.input().begin() + i, "");
      const std::string& name = proto.input(i).name();
      if (!scope.Defines(name))
        RETURN_IF_ERROR(scope.Define(name, scope.AddInput(name, std::move(input))));
    }
    ASSIGN_OR_RETURN(const Values results, scope.AddNodes(proto));
    RETURN_IF_ERROR(AddResults(body, results));
    body.Prune();
    body.source.header = Serialize(proto);
    return body;
  }

  Results AddOpaque(ox::NodeProto& node, const std::string& name, Values operands,
                    std::string reason) {
    std::erase(operands, nullptr);
    // This puts an If's else_branch first, where a false condition finds it.
    std::ranges::stable_sort(*node.mutable_attribute(), {}, &ox::AttributeProto::name);
    Bodies bodies;
    absl::Status status;
    ForEachSubgraph(node, [&](ox::GraphProto& proto) {
      absl::StatusOr<Graph> body = status.ok() ? ReadSubgraph(node, proto, operands) : status;
      status = body.status();
      if (body.ok()) bodies.push_back(std::make_shared<Graph>(*std::move(body)));
      proto.Clear();
    });
    RETURN_IF_ERROR(Within(status, "in its subgraph"));
    op::Opaque op = DescribeOpaque(node, node.output_size());
    op.bodies = std::move(bodies);
    op.reason = std::move(reason);
    // The nodes that follow are read by the types that this one gives.
    const auto custom = file_.custom_ops.find(op.name);
    if (custom != file_.custom_ops.end() && op.bodies.empty())
      Customize(op, custom->second, AttributesOf(op));
    // Not even its shape, its purity or its way of running subgraphs can then be taken for granted.
    const bool is_too_new = IsTooNew(node);
    if (is_too_new) op.pure = false, op.role = Role::kNone;
    ASSIGN_OR_RETURN(Node * added,
                     graph_.Add(name, is_too_new ? Op(op) : AsControlFlow(node, op), operands));
    added->notes.annotations = Annotations(node);
    Values results;
    for (int i = 0; i < node.output_size(); ++i) results.push_back(*graph_.OutputOf(added, i));
    if (!is_too_new) GuessTypes(node, *added);
    for (int i = 0; i < node.output_size(); ++i) {
      if (declared_.contains(node.output(i))) Declare(*declared_[node.output(i)], *results[i]);
    }
    RETURN_IF_ERROR(graph_.Reinfer(added));
    return results;
  }

  // The element type and the rank are taken as facts, and the sizes are not.
  void Declare(const ox::TypeProto& proto, Value& value) const {
    const Type stated = ReadType(proto).value_or(Type());
    Type& type = value.facts.type;
    if (stated.dtype != DType::kUnknown) type.dtype = stated.dtype;
    // Shapes in a subgraph may hold for some trips only.
    if (outer_ != nullptr || !stated.shape.ranked()) return;
    value.declared = stated.shape;
    // An If whose branches do not agree on a rank declares that of the one that was traced.
    if (!type.shape.ranked() && !value.node()->Is<op::If>())
      type.shape = Shape::OfRank(stated.shape.rank());
  }

  Graph& graph_;
  File& file_;
  int64_t opset_;
  Scope* outer_;
  Values* owner_operands_;
  absl::flat_hash_map<std::string, Value*> values_;
  absl::flat_hash_map<std::string_view, const ox::TypeProto*> declared_;
  absl::flat_hash_set<std::string_view> read_;  // At least those of nodes with several outputs.
};

// An input or an output answers to its name without ":0", as a TensorFlow model's does, unless that
// is another tensor's name.
class InterfaceNames {
 public:
  explicit InterfaceNames(const ox::GraphProto& proto) {
    for (const auto* infos : {&proto.input(), &proto.output()}) {
      for (const ox::ValueInfoProto& info : *infos) spellings_[Shortened(info.name())];
    }
    for (const ox::ValueInfoProto& info : proto.input()) Note(info.name());
    for (const ox::TensorProto& tensor : proto.initializer()) Note(tensor.name());
    for (const ox::NodeProto& node : proto.node()) {
      for (const std::string& name : node.output()) Note(name);
    }
  }
  std::string Of(const std::string& name) const {
    return spellings_.at(Shortened(name)).size() > 1 ? name : Shortened(name);
  }

 private:
  static std::string Shortened(const std::string& name) {
    return TensorName::Parse(name).ToString();
  }
  void Note(const std::string& name) {
    if (const auto found = spellings_.find(Shortened(name)); found != spellings_.end())
      found->second.insert(name);
  }
  absl::flat_hash_map<std::string, absl::flat_hash_set<std::string>> spellings_;
};

// Returns how many of them are initializers, and so taken as constants.
absl::StatusOr<int> AddInputs(const ox::GraphProto& proto, const InterfaceNames& interface,
                              Scope& scope) {
  absl::flat_hash_set<std::string> names;
  int constants = 0;
  for (const ox::ValueInfoProto& info : proto.input()) {
    const std::string tensor = interface.Of(info.name());
    if (tensor.empty() || !names.insert(tensor).second)
      return Invalid("two inputs are named ", Quoted(tensor), ", or one has no name");
    if (scope.Defines(info.name())) {
      // It becomes the default of an input of this shape, if the user asks to feed it.
      (*scope.Find(info.name()))->declared =
          ReadType(info.type()).value_or(Type()).shape.KnownPart();
      ++constants;
      continue;
    }
    ASSIGN_OR_RETURN(const Type type, Within(ReadType(info.type()), "input ", Quoted(info.name())));
    const Type known{type.dtype, type.shape.KnownPart()};
    const op::Input input{
        .tensor = tensor, .type = known, .size_names = ReadSizeNames(info.type())};
    RETURN_IF_ERROR(
        scope.Define(info.name(), type.dtype != DType::kUnknown
                                      ? scope.AddInput(info.name(), input)
                                      : scope.AddOther(info.name(),
                                                       {.name = std::string(kOtherInput),
                                                        .payload = info.name(),
                                                        .pure = true,
                                                        .reason = "this type"},
                                                       type.shape)));
  }
  return constants;
}

void SetExpansion(Source& source, int64_t opset) {
  source.expand = [opset](const Node& node, bool) -> absl::StatusOr<std::shared_ptr<const Graph>> {
    if (node.Is<op::While>()) return SpellLoop(node);
    auto body = std::make_shared<Graph>();
    const op::Opaque& op = *node.As<op::Opaque>();
    if (ox::AttributeProto payload; op.name == kOtherInitializer && node.inputs().empty() &&
                                    payload.ParseFromString(op.payload) &&
                                    payload.has_sparse_tensor()) {
      ASSIGN_OR_RETURN(Tensor dense, ReadSparseTensor(payload.sparse_tensor()));
      RETURN_IF_ERROR(AddResults(*body, {body->AddConstant("dense", std::move(dense))}));
      return body;
    }
    const CustomOps none;
    File file{Functions(ox::ModelProto::default_instance()), none, Call::kRunning};
    RETURN_IF_ERROR(Scope(*body, file, opset).SpellOut(node));
    return body;
  };
}

}  // namespace

Results ImportNode(Graph& graph, int64_t opset, ox::NodeProto node, const std::string& name,
                   const Values& operands) {
  const CustomOps none;
  File file{Functions(ox::ModelProto::default_instance()), none};
  return Scope(graph, file, opset).AddAlone(node, name, operands);
}

absl::Status RestoreSource(Source& source) {
  ox::ModelProto model;
  if (!model.ParseFromString(source.header)) return Invalid("the stored ONNX header is damaged");
  SetExpansion(source, StandardOpset(model.opset_import(), 0));
  return absl::OkStatus();
}

std::vector<std::string> KnownOps() {
  std::vector<std::string> names;
  for (const auto& [name, row] : AllRows()) names.push_back(name);
  std::ranges::sort(names);
  return names;
}

absl::StatusOr<ModelFile> Read(const SharedBytes& bytes, const std::string& path,
                               const ReadOptions& options) {
  ox::ModelProto model;
  RETURN_IF_ERROR(ParseBinary(bytes, "an ONNX model", model));
  if (model.graph().output().empty())
    return Invalid("it has no outputs, so it may not be an ONNX model");
  ModelFile result{.nodes = model.graph().node_size()};
  if (options.summarizes) result.summary = Summarize(model);
  ASSIGN_OR_RETURN(result.data_files, LoadExternalData(model, path, options.lent_data));
  ox::GraphProto& proto = *model.mutable_graph();
  const InterfaceNames interface(proto);
  File file{Functions(model), options.custom_ops};
  RETURN_IF_ERROR(file.functions.CheckCallsOf(proto.node()));
  RETURN_IF_ERROR(file.functions.CheckNestingOf(proto.node()));

  Scope scope(result.graph, file, StandardOpset(model.opset_import(), 0));
  RETURN_IF_ERROR(scope.AddInitializers(proto));
  ASSIGN_OR_RETURN(const int constants, AddInputs(proto, interface, scope));
  // Before version 4, every initializer had to be listed.
  if (constants > 0 && model.ir_version() >= 4)
    result.notes.push_back(absl::StrCat(
        "taking ", constants,
        " inputs that have initializers as constants; --feed NAME keeps one an input"));
  ASSIGN_OR_RETURN(const Values outputs, scope.AddNodes(proto));
  absl::flat_hash_map<std::string, const Value*> listed;
  for (int i = 0; i < proto.output_size(); ++i) {
    const std::string tensor = interface.Of(proto.output(i).name());
    const auto [entry, is_new] = listed.emplace(tensor, outputs[i]);
    if (entry->second != outputs[i]) return Invalid("two outputs are named ", Quoted(tensor));
    if (is_new) RETURN_IF_ERROR(AddOutput(result.graph, tensor, outputs[i]));
  }
  SetExpansion(result.graph.source, StandardOpset(model.opset_import(), 0));
  for (const Node* constant : result.graph.NodesOf<op::Constant>()) {
    if (constant->As<op::Constant>()->value.stripped())
      result.graph.source.missing_weights = "it has only their sizes, as on PyTorch's meta device";
  }
  result.graph.source.header = Serialize(model);
  result.graph.source.package = result.data_files.empty() ? "" : kHadExternalData;
  return result;
}

}  // namespace grapnel::onnx
