#include <algorithm>

#include "base/enum_names.h"
#include "formats/dialects.h"
#include "formats/tensorflow/definitions.h"
#include "formats/tensorflow/nodes.h"
#include "formats/tensorflow/rows/op_table.h"
#include "formats/tensorflow/tensors.h"
#include "graph/editing/nesting.h"
#include "graph/traversal.h"

namespace grapnel::tensorflow {
namespace {

// Up to this version, a placeholder's empty shape meant that it was unknown.
constexpr int kLastVersionWithoutScalarPlaceholders = 21;

// What to write back beside the op: its spelling, and hints for the runtime such as _XlaCompile.
// Colocation and cached shapes go, since rewriting outdates them.
std::string Annotations(const tf::NodeDef& node) {
  tf::NodeDef kept;
  kept.set_op(node.op());
  for (const auto& [name, value] : node.attr()) {
    if (name.starts_with('_') && name != "_class" && name != "_output_shapes")
      (*kept.mutable_attr())[name] = value;
  }
  return std::string(Serialize(kept));
}

class Importer {
 public:
  Importer(NodeDefs& file, ImportContext& context, int arguments)
      : file_(file),
        context_(context),
        arguments_(arguments),
        edges_(file.size()),
        nodes_(file.size()) {}

  absl::StatusOr<Graph> Run() && {
    ASSIGN_OR_RETURN(const std::vector<int> order, ResolveEdges());
    for (int index : order) RETURN_IF_ERROR(AddNode(index));
    bool has_loops = false;
    for (int index : order) {
      if (!edges_[index].heads_loop) continue;
      has_loops = true;
      RETURN_IF_ERROR(Within(AppendInputs(index, nodes_[index]), LabelOf(file_[index])));
    }
    if (has_loops) RETURN_IF_ERROR(graph_.Reinfer());
    graph_.source.expand = SpellOut;
    return std::move(graph_);
  }

 private:
  struct Edges {
    std::vector<std::pair<int, int>> operands;  // Node and output.
    std::vector<int> waits_on;
    bool heads_loop = false;  // It is wired last, because it reads a node that comes after it.
  };

  absl::StatusOr<std::vector<int>> ResolveEdges() {
    absl::flat_hash_map<std::string_view, int> positions;
    positions.reserve(file_.size());
    for (const tf::NodeDef& node : file_) {
      if (node.name().empty() || node.op().empty()) {
        return Invalid("node ", positions.size(),
                       " lacks a name or an op, so this may not be a GraphDef");
      }
      if (node.name().starts_with('^') || node.name().find(':') != std::string::npos) {
        return Invalid(LabelOf(node), ": a name cannot start with ^ or hold a colon");
      }
      if (!positions.emplace(node.name(), positions.size()).second) {
        return Invalid("two nodes are named ", Quoted(node.name()));
      }
    }
    std::vector<std::pair<int, int>> needs;
    for (int index = 0; index < file_.size(); ++index) {
      const tf::NodeDef& node = file_[index];
      for (std::string_view input : node.input()) {
        const bool control = input.starts_with('^');
        const TensorName name = TensorName::Parse(input.substr(control));
        const auto found = positions.find(name.node);
        if (found == positions.end())
          return Invalid(LabelOf(node), ": its input ", Quoted(input), " does not exist");
        if (control) edges_[index].waits_on.push_back(found->second);
        if (!control) edges_[index].operands.emplace_back(found->second, name.index);
        const bool merges = node.op() == "Merge" || node.op() == "RefMerge";
        const std::string& producer = file_[found->second].op();
        if (!control && merges && (producer == "NextIteration" || producer == "RefNextIteration")) {
          edges_[index].heads_loop = true;
        } else {
          needs.emplace_back(index, found->second);
        }
      }
    }
    return DependencyOrder(file_.size(), needs, [&](int index) { return file_[index].name(); });
  }

  absl::StatusOr<std::vector<Value*>> InputsOf(int index) {
    std::vector<Value*> inputs;
    for (const auto& [producer, output] : edges_[index].operands) {
      // The prefix makes the caller name the reader, since the error names only the producer.
      ASSIGN_OR_RETURN(Value * input, Within(graph_.OutputOf(nodes_[producer], output),
                                             "its input ", inputs.size()));
      inputs.push_back(input);
    }
    return inputs;
  }

  absl::Status AddNode(int index) {
    tf::NodeDef& source = file_[index];
    // Names in the file take precedence over those that expansions made up.
    if (Node* helper = graph_.Find(source.name())) graph_.Rename(helper, source.name() + "/part");
    const int first_id = graph_.id_limit();
    absl::StatusOr<Node*> node = AddKnown(index);
    if (node.ok()) (*node)->notes.annotations = Annotations(source);
    if (absl::IsUnimplemented(node.status())) node = AddOpaque(index, node.status().message());
    if (!node.ok()) {
      return node.status().message().starts_with("node '") ? node.status()
                                                           : Within(node.status(), LabelOf(source));
    }
    nodes_[index] = *node;
    std::vector<Node*> waits_on;
    for (int other : edges_[index].waits_on) waits_on.push_back(nodes_[other]);
    for (int id = first_id; id < graph_.id_limit(); ++id) {
      graph_.node(id)->notes.device = source.device();
      graph_.SetWaitsOn(graph_.node(id), waits_on);
    }
    source.clear_attr();  // Lists of weights would otherwise be held twice.
    return absl::OkStatus();
  }

  absl::StatusOr<Node*> AddKnown(int index) {
    const tf::NodeDef& source = file_[index];
    const bool is_input = source.op() == "Placeholder" || source.op() == "PlaceholderWithDefault";
    const std::vector<const OpRow*>& rows = RowsNamed(source.op());
    if (rows.empty() && !is_input && source.op() != "Const") return Unsupported("");
    ASSIGN_OR_RETURN(const std::vector<Value*> inputs, InputsOf(index));
    if (is_input) return AddInput(source, inputs, index < arguments_);
    if (rows.empty()) return AddConstant(source, inputs);
    // Of several rows with one name, the first that takes the attributes and operands decides.
    absl::StatusOr<Node*> node;
    for (const OpRow* row : rows) {
      Op op = row->op;
      AttrCodec attrs = AttrCodec::Reading(source);
      row->attrs(attrs, op);
      node = attrs.status().ok()
                 ? AddFromRow(*row, source, {graph_, source.name(), attrs, op, inputs})
                 : attrs.status();
      if (!absl::IsUnimplemented(node.status())) break;
    }
    return node;
  }

  static absl::Status ImposeType(Value* value, DType type) {
    if (value->dtype() == DType::kUnknown && value->node()->verbatim() != nullptr)
      value->facts.type.dtype = type;
    if (type == DType::kUnknown || value->dtype() == type) return absl::OkStatus();
    return Invalid("its input ", Quoted(value->name()), " is ", NameOf(value->dtype()),
                   ", but must be ", NameOf(type));
  }

  absl::StatusOr<Node*> AddFromRow(const OpRow& row, const tf::NodeDef& source,
                                   const Expansion& node) {
    ASSIGN_OR_RETURN(const std::vector<DType> types,
                     ReadOperandTypes(row, source, node.inputs.size()));
    for (size_t i = 0; i < types.size(); ++i) RETURN_IF_ERROR(ImposeType(node.inputs[i], types[i]));
    if (row.expand == nullptr) return graph_.Add(node.name, node.op, node.inputs);
    if (!IsFloat(node.inputs[0]->dtype())) return Unsupported("this element type");
    ASSIGN_OR_RETURN(Node * last, row.expand(node));
    RETURN_IF_ERROR(node.attrs.status());
    return last;
  }

  absl::StatusOr<Node*> AddConstant(const tf::NodeDef& source, const std::vector<Value*>& inputs) {
    const tf::AttrValue& value = Attr(source, "value");
    if (!value.has_tensor()) return Invalid("attribute value holds no tensor");
    if (Attr(source, "dtype").has_type() &&
        Attr(source, "dtype").type() != value.tensor().dtype()) {
      return Invalid("attributes dtype and value disagree on the type");
    }
    ASSIGN_OR_RETURN(Tensor tensor, ReadTensor(value.tensor(), context_.repeat_budget));
    return graph_.Add(source.name(), op::Constant{std::move(tensor)}, inputs);
  }

  absl::StatusOr<Node*> AddInput(const tf::NodeDef& source, const std::vector<Value*>& inputs,
                                 bool is_argument) {
    const bool has_default = source.op() != "Placeholder";
    if (inputs.size() != has_default) return Invalid("it cannot have ", inputs.size(), " inputs");
    op::Input input{source.name()};
    AttrCodec attrs = AttrCodec::Reading(source);
    attrs.Field("dtype", input.type.dtype);
    if (!is_argument) RETURN_IF_ERROR(attrs.status());
    if (input.type.dtype == DType::kUnknown && !is_argument)
      return Unsupported("this element type");
    if (Attr(source, "shape").has_shape()) {
      ASSIGN_OR_RETURN(input.type.shape, ReadShape(Attr(source, "shape").shape()));
    }
    const bool is_old =
        !is_argument && context_.producer_version <= kLastVersionWithoutScalarPlaceholders;
    if (is_old && !has_default && input.type.shape.rank() == 0) input.type.shape = Shape();
    if (has_default) RETURN_IF_ERROR(ImposeType(inputs[0], input.type.dtype));
    return graph_.Add(source.name(), input, inputs);
  }

  absl::Status AppendInputs(int index, Node* node) {
    ASSIGN_OR_RETURN(const std::vector<Value*> inputs, InputsOf(index));
    for (Value* value : inputs) graph_.AppendInput(node, value);
    return absl::OkStatus();
  }

  absl::StatusOr<Node*> AddOpaque(int index, std::string_view reason) {
    const tf::NodeDef& source = file_[index];
    const absl::StatusOr<Op> opened = ImportVerbatim(source, context_);
    Op op = opened.ok() ? *opened : DescribeOpaque(source);
    if (!HasDefinition(source.op()))
      VerbatimOf(op)->reason =
          opened.ok() ? reason.substr(reason.starts_with("node '") ? reason.find("): ") + 3 : 0)
                      : opened.status().message();
    ASSIGN_OR_RETURN(Node * node, graph_.Add(source.name(), std::move(op)));
    RETURN_IF_ERROR(DeclareOutputs(source, graph_, node));
    if (edges_[index].heads_loop) return node;
    RETURN_IF_ERROR(AppendInputs(index, node));
    RETURN_IF_ERROR(graph_.Reinfer(node));
    return node;
  }

  NodeDefs& file_;
  ImportContext& context_;
  int arguments_;
  Graph graph_;
  std::vector<Edges> edges_;
  std::vector<Node*> nodes_;
};

}  // namespace

absl::StatusOr<Graph> ImportNodes(NodeDefs& nodes, ImportContext& context, int arguments) {
  return Importer(nodes, context, arguments).Run();
}

absl::StatusOr<Graph> ImportGraphDef(tf::GraphDef& file, const OpDefs& ops,
                                     std::vector<std::string> also_needed) {
  if (file.node().empty()) return Invalid("it has no nodes, so it may not be a GraphDef");
  const Library library(file.library(), ops);
  RETURN_IF_ERROR(library.CheckCallsOf(file.node()));
  RETURN_IF_ERROR(library.InlineCalls(*file.mutable_node()));
  ImportContext context{library, file.versions().producer()};
  ASSIGN_OR_RETURN(Graph graph, ImportNodes(*file.mutable_node(), context));
  file.clear_node();
  if (file.library().function_size() > 0) {
    for (const Node* node : NodesAtAnyDepth(graph)) {
      tf::NodeDef kept;
      if (node->Is<op::Opaque>() && BodiesOf(*node).empty() &&
          kept.ParseFromString(node->As<op::Opaque>()->payload))
        library.ListFunctions(kept, also_needed);
    }
    for (const auto& gradient : file.library().gradient())
      also_needed.insert(also_needed.end(), {gradient.function_name(), gradient.gradient_func()});
    for (const auto& gradient : file.library().registered_gradients())
      also_needed.push_back(gradient.gradient_func());
    const absl::flat_hash_set<std::string> needed = library.Reachable(std::move(also_needed));
    auto& functions = *file.mutable_library()->mutable_function();
    functions.erase(std::remove_if(functions.begin(), functions.end(),
                                   [&](const tf::FunctionDef& function) {
                                     return !needed.contains(function.signature().name());
                                   }),
                    functions.end());
  }
  SetFormat(graph, SourceFormat::kGraphDef);
  graph.source.header = Serialize(file);
  return graph;
}

}  // namespace grapnel::tensorflow
