#include <algorithm>

#include "base/enum_names.h"
#include "formats/tensorflow/graph_def.h"
#include "formats/tensorflow/op_table.h"
#include "formats/tensorflow/tensors.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"
#include "graph/traversal.h"

namespace grapnel::tensorflow {
namespace {

constexpr int64_t kRepeatBudget = int64_t{256} << 20;
constexpr int kMaxTextNesting = 100;
// Up to this version, a placeholder's empty shape meant that it was unknown.
constexpr int kLastVersionWithoutScalarPlaceholders = 21;

struct FirstError : google::protobuf::io::ErrorCollector {
  absl::Status status;
  void RecordError(int line, google::protobuf::io::ColumnNumber column,
                   std::string_view message) override {
    status.Update(Invalid("line ", line + 1, ", column ", column + 1, ": ",
                          absl::CEscape(message.substr(0, 200))));
  }
};

absl::Status Parse(const SharedBytes& bytes, Encoding encoding, tf::GraphDef& file) {
  if (bytes.view.size() > INT32_MAX) return Invalid("a GraphDef cannot exceed 2 GiB");
  if (encoding == Encoding::kBinary) {
    if (file.ParseFromString(bytes.ToCord())) return absl::OkStatus();
    return Invalid("truncated, damaged, or not a binary GraphDef (a text one must end in .pbtxt)");
  }
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.SetRecursionLimit(kMaxTextNesting);
  if (!parser.ParseFromString(bytes.view, &file))
    error.status.Update(Invalid("not a text GraphDef"));
  return error.status;
}

bool ClosesLoop(const tf::NodeDef& node) {
  return node.op() == "NextIteration" || node.op() == "RefNextIteration";
}

std::string LabelOf(const tf::NodeDef& node) {
  return absl::StrCat("node ", Quoted(node.name()), " (", Printable(node.op()), ")");
}

const tf::AttrValue& Attr(const tf::NodeDef& node, std::string_view name) {
  const auto found = node.attr().find(name);
  return found == node.attr().end() ? tf::AttrValue::default_instance() : found->second;
}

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
  explicit Importer(tf::GraphDef& file)
      : file_(file), edges_(file.node_size()), nodes_(file.node_size()) {}

  absl::StatusOr<Graph> Run() && {
    ASSIGN_OR_RETURN(const std::vector<int> order, ResolveEdges());
    for (int index : order) RETURN_IF_ERROR(AddNode(index));
    // Opaque nodes are wired last, because a loop's Merge reads a node that comes after it.
    for (int index : order) {
      if (!nodes_[index]->Is<op::Opaque>()) continue;
      ASSIGN_OR_RETURN(const std::vector<Value*> inputs,
                       Within(InputsOf(index), LabelOf(file_.node(index))));
      for (Value* value : inputs) graph_.AppendInput(nodes_[index], value);
    }
    file_.clear_node();
    graph_.source_extras = std::string(Serialize(file_));
    return std::move(graph_);
  }

 private:
  struct Edges {
    std::vector<std::pair<int, int>> operands;  // Node and output.
    std::vector<int> waits_on;
  };

  absl::StatusOr<std::vector<int>> ResolveEdges() {
    if (file_.node().empty()) return Invalid("it has no nodes, so it may not be a GraphDef");
    absl::flat_hash_map<std::string_view, int> positions;
    for (const tf::NodeDef& node : file_.node()) {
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
    for (int index = 0; index < file_.node_size(); ++index) {
      const tf::NodeDef& node = file_.node(index);
      for (std::string_view input : node.input()) {
        const bool control = input.starts_with('^');
        const TensorName name = TensorName::Parse(input.substr(control));
        const auto found = positions.find(name.node);
        if (found == positions.end())
          return Invalid(LabelOf(node), ": its input ", Quoted(input), " does not exist");
        if (control) edges_[index].waits_on.push_back(found->second);
        if (!control) edges_[index].operands.emplace_back(found->second, name.index);
        const bool merges = node.op() == "Merge" || node.op() == "RefMerge";
        if (control || !merges || !ClosesLoop(file_.node(found->second)))
          needs.emplace_back(index, found->second);
      }
    }
    return DependencyOrder(file_.node_size(), needs,
                           [&](int index) { return file_.node(index).name(); });
  }

  absl::StatusOr<std::vector<Value*>> InputsOf(int index) {
    std::vector<Value*> inputs;
    for (const auto& [producer, output] : edges_[index].operands) {
      ASSIGN_OR_RETURN(inputs.emplace_back(), graph_.OutputOf(nodes_[producer], output));
    }
    return inputs;
  }

  absl::Status AddNode(int index) {
    tf::NodeDef& source = *file_.mutable_node(index);
    // Names in the file take precedence over those that expansions made up.
    if (Node* helper = graph_.Find(source.name())) graph_.Rename(helper, source.name() + "/part");
    const int first_id = graph_.id_limit();
    absl::StatusOr<Node*> node = AddKnown(index);
    if (node.ok()) (*node)->notes.annotations = Annotations(source);
    if (absl::IsUnimplemented(node.status())) node = AddOpaque(source);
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
    const tf::NodeDef& source = file_.node(index);
    const bool is_input = source.op() == "Placeholder" || source.op() == "PlaceholderWithDefault";
    const std::vector<const OpRow*>& rows = RowsNamed(source.op());
    if (rows.empty() && !is_input && source.op() != "Const") return Unsupported("this op");
    ASSIGN_OR_RETURN(const std::vector<Value*> inputs, InputsOf(index));
    if (is_input) return AddInput(source, inputs);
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
    if (value->dtype() == DType::kUnknown) value->facts.type.dtype = type;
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
    ASSIGN_OR_RETURN(Tensor tensor, ReadTensor(value.tensor(), repeat_budget_));
    return graph_.Add(source.name(), op::Constant{std::move(tensor)}, inputs);
  }

  absl::StatusOr<Node*> AddInput(const tf::NodeDef& source, const std::vector<Value*>& inputs) {
    const bool has_default = source.op() != "Placeholder";
    if (inputs.size() != has_default) return Invalid("it cannot have ", inputs.size(), " inputs");
    op::Input input{source.name()};
    AttrCodec attrs = AttrCodec::Reading(source);
    attrs.Field("dtype", input.type.dtype);
    RETURN_IF_ERROR(attrs.status());
    if (input.type.dtype == DType::kUnknown) return Unsupported("this element type");
    if (Attr(source, "shape").has_shape()) {
      ASSIGN_OR_RETURN(input.type.shape, ReadShape(Attr(source, "shape").shape()));
    }
    const bool is_old = file_.versions().producer() <= kLastVersionWithoutScalarPlaceholders;
    if (is_old && !has_default && input.type.shape.rank() == 0) input.type.shape = Shape();
    if (has_default) RETURN_IF_ERROR(ImposeType(inputs[0], input.type.dtype));
    return graph_.Add(source.name(), input, inputs);
  }

  absl::StatusOr<Node*> AddOpaque(const tf::NodeDef& source) {
    tf::NodeDef payload = source;
    payload.clear_name();
    payload.clear_input();
    payload.clear_device();
    ASSIGN_OR_RETURN(
        Node * node,
        graph_.Add(source.name(),
                   op::Opaque{source.op(), std::string(Serialize(payload)), ClosesLoop(source)}));
    const bool is_constant = source.op() == "Const";
    if (is_constant || (source.op() == "VariableV2" && Attr(source, "shape").has_shape())) {
      ASSIGN_OR_RETURN(const Shape shape,
                       ReadShape(is_constant ? Attr(source, "value").tensor().tensor_shape()
                                             : Attr(source, "shape").shape()));
      (*graph_.OutputOf(node, 0))->facts.type = {ReadDType(Attr(source, "dtype").type()), shape};
    }
    return node;
  }

  tf::GraphDef& file_;
  Graph graph_;
  std::vector<Edges> edges_;
  std::vector<Node*> nodes_;
  int64_t repeat_budget_ = kRepeatBudget;
};

}  // namespace

absl::StatusOr<Graph> ReadGraphDef(const SharedBytes& bytes, Encoding encoding) {
  tf::GraphDef file;
  RETURN_IF_ERROR(Parse(bytes, encoding, file));
  return Importer(file).Run();
}

}  // namespace grapnel::tensorflow
