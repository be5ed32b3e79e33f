#include "absl/strings/str_join.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "formats/tensorflow/definitions.h"
#include "formats/tensorflow/graph_def.h"
#include "formats/tensorflow/nodes.h"
#include "formats/tensorflow/tensors.h"
#include "graph/infer.h"
#include "graph/op_traits.h"

// What is known of the ops that Grapnel does not compute.

namespace grapnel::tensorflow {
namespace {

Role RoleNamed(std::string_view op) {
  using enum Role;
  static const auto* const roles = new absl::flat_hash_map<std::string_view, Role>{
      {"Switch", kSwitch},
      {"Merge", kMerge},
      {"Enter", kEnter},
      {"Exit", kExit},
      {"RefSwitch", kSwitch},
      {"RefMerge", kMerge},
      {"RefEnter", kEnter},
      {"RefExit", kExit},
      {"NextIteration", kPass},
      {"RefNextIteration", kPass},
      {"LoopCond", kPass},
      {"Identity", kPass},
      {"ControlTrigger", kTrigger},
      {"Variable", kVariable},
      {"VariableV2", kVariable},
      {"VarHandleOp", kVariable},
      {"ReadVariableOp", kVariable},
      {"CheckNumerics", kShapedLikeOperand},
      {"Assign", kShapedLikeOperand},
      {"AssignAdd", kShapedLikeOperand},
      {"AssignSub", kShapedLikeOperand},
      {"Softsign", kShapedLikeOperand},
      {"FakeQuantWithMinMaxVars", kShapedLikeOperand}};
  const auto found = roles->find(op);
  return found == roles->end() ? kNone : found->second;
}

}  // namespace

op::Opaque DescribeOpaque(const tf::NodeDef& node) {
  tf::NodeDef payload = node;
  payload.clear_name();
  payload.clear_input();
  payload.clear_device();
  op::Opaque op{{.name = node.op(), .payload = std::string(Serialize(payload))}};
  op.closes_loop = node.op() == "NextIteration" || node.op() == "RefNextIteration";
  op.role = RoleNamed(node.op());
  if (HasDefinition(node.op())) op.reason = op::Opaque::kSpelledOutLater;
  if (op.role == Role::kEnter) op.frame = Attr(node, "frame_name").s();
  if (op.role == Role::kEnter && Attr(node, "is_constant").b()) op.role = Role::kEnterEachTrip;
  // This gives the variable another shape.
  if (node.op() == "Assign" && Attr(node, "validate_shape").has_b() &&
      !Attr(node, "validate_shape").b())
    op.role = Role::kNone;
  return op;
}

Attributes AttributesOf(const op::Verbatim& op) {
  tf::NodeDef node;
  Attributes attributes;
  if (!node.ParseFromString(op.payload)) return attributes;
  for (const auto& [name, value] : node.attr()) {
    if (value.has_f()) attributes.emplace_back(name, ShortestText(value.f()));
    if (value.has_i()) attributes.emplace_back(name, absl::StrCat(value.i()));
    if (value.has_b()) attributes.emplace_back(name, value.b() ? "true" : "false");
    if (value.has_s()) attributes.emplace_back(name, value.s());
    if (value.has_type()) attributes.emplace_back(name, NameOf(ReadDType(value.type())));
    if (value.list().i_size() + value.list().f_size() > 0)
      attributes.emplace_back(name, absl::StrJoin(value.list().i(), ",") +
                                        absl::StrJoin(value.list().f(), ",", AppendShortestText));
  }
  std::ranges::sort(attributes);
  return attributes;
}

std::string PayloadOf(const OpText& text) {
  tf::NodeDef node;
  node.set_op(text.name);
  for (const auto& [name, value] : text.attributes) (*node.mutable_attr())[name].set_s(value);
  return std::string(Serialize(node));
}

absl::Status DeclareOutputs(const tf::NodeDef& source, Graph& graph, Node* node) {
  const auto type_of = [&](int output) -> Type& {
    return (*graph.OutputOf(node, output))->facts.type;
  };
  const Role role = RoleOf(node->op());
  const bool runs_bodies = node->Is<op::Call, op::If, op::While>();
  for (const char* list : {"_output_shapes", "output_shapes"}) {
    const auto& shapes = Attr(source, list).list().shape();
    // Other ops use the second for the elements of a dataset.
    if (*list != '_' && !runs_bodies && source.op() != "IteratorGetNext") continue;
    // A handle is a scalar, but here it carries its variable's shape.
    if (source.op() == "_Arg" && Attr(source, "T").type() == tf::DT_RESOURCE) continue;
    for (int i = 0; i < std::min(shapes.size(), kMaxOutputs); ++i) {
      if (shapes[i].unknown_rank()) continue;
      const Shape shape = type_of(i).shape = ReadShape(shapes[i]).value_or(Shape());
      // The first list only caches what was inferred once, perhaps before the graph was edited.
      if (*list != '_' || source.op() == "_Arg" || !shape.ranked()) continue;
      type_of(i).shape = Shape::OfRank(shape.rank());
      node->output(i)->declared = shape;
    }
  }
  const auto& types = Attr(source, node->Is<op::While>() ? "T" : "Tout").list().type();
  for (int i = 0; runs_bodies && i < std::min(types.size(), kMaxOutputs); ++i) {
    type_of(i).dtype = ReadDType(static_cast<tf::DataType>(types[i]));
    if (types[i] == tf::DT_RESOURCE) type_of(i).shape = Shape();
  }
  if (source.op() == "_Arg" && Attr(source, "_handle_shapes").list().shape_size() == 1)
    type_of(0).shape = ReadShape(Attr(source, "_handle_shapes").list().shape(0)).value_or(Shape());
  if (Routes(role) || role == Role::kShapedLikeOperand) {
    const DType dtype =
        source.op() == "LoopCond" ? DType::kBool : ReadDType(Attr(source, "T").type());
    for (int i = 0; i <= (role == Role::kSwitch); ++i) type_of(i).dtype = dtype;
  }
  if (source.op() == "Const" || role == Role::kVariable) {
    if (source.op() != "VarHandleOp") type_of(0).dtype = ReadDType(Attr(source, "dtype").type());
    if (source.op() == "ReadVariableOp") return absl::OkStatus();
    const bool is_constant = source.op() == "Const";
    ASSIGN_OR_RETURN(const Shape shape,
                     ReadShape(is_constant ? Attr(source, "value").tensor().tensor_shape()
                                           : Attr(source, "shape").shape()));
    // The first Variable op spelled an unknown shape as a scalar's.
    const bool is_stated = is_constant || (Attr(source, "shape").has_shape() &&
                                           (source.op() != "Variable" || shape.rank() > 0));
    type_of(0).shape = is_stated ? shape : Shape();
  }
  return absl::OkStatus();
}

absl::Status RestoreSource(Graph& graph) {
  graph.source.expand = SpellOut;
  const int64_t revision = graph.revision();
  for (Node* node : graph.NodesOf<op::Opaque>()) {
    const op::Opaque& stored = *node->As<op::Opaque>();
    tf::NodeDef source;
    const bool is_outdated = (stored.role == Role::kNone && Routes(RoleNamed(stored.name))) ||
                             (stored.reason.empty() && HasDefinition(stored.name));
    if (is_outdated && source.ParseFromString(stored.payload))
      graph.SetOp(node, DescribeOpaque(source));
  }
  return graph.revision() == revision ? absl::OkStatus() : graph.Reinfer();
}

}  // namespace grapnel::tensorflow
