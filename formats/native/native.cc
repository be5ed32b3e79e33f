#include "formats/native/native.h"

#include <bit>
#include <cstring>

#include "absl/crc/crc32c.h"
#include "base/checksum.h"
#include "base/enum_names.h"
#include "base/memory.h"
#include "base/status.h"
#include "base/text.h"
#include "formats/dialects.h"
#include "graph/attributes.h"
#include "graph/editing/nesting.h"
#include "graph/traversal.h"
#include "graph/types/nibbles.h"
#include "proto/model.pb.h"

namespace grapnel::native {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint32_t kVersion = 4;
constexpr std::string_view kMagic("GRAPNEL\0", 8);

// Follows the magic.
struct Prefix {
  uint32_t header_bytes;
  uint32_t header_checksum;
};
constexpr size_t kHeaderOffset = kMagic.size() + sizeof(Prefix);

void Align(absl::Cord& bytes) { bytes.Append(std::string(-bytes.size() % kAlignment, '\0')); }

absl::StatusOr<Tensor> ReadWeights(const proto::Node& stored, const SharedBytes& weights) {
  ASSIGN_OR_RETURN(Type type, Type::Parse(stored.types().empty() ? "" : stored.types(0)));
  if (!type.is_static() || stored.weight_offset() > weights.view.size())
    return Invalid("its weights are misplaced");
  const bool is_narrowed = stored.is_stored_in_f16() && type.dtype == DType::kF32;
  if (is_narrowed) type.dtype = DType::kF16;
  ASSIGN_OR_RETURN(const Tensor tensor,
                   FromStored(type, {weights.view.substr(stored.weight_offset(), StoredBytes(type)),
                                     weights.owner}));
  return is_narrowed ? Tensor::FromReals(DType::kF32, tensor.dims(), tensor.ToReals()) : tensor;
}

// The scales of weights in blocks, in f16 if that holds them. In f32 they would be a fifth of a
// 4-bit model. Other constants are left as they are, so that they can be read where they lie.
std::optional<Tensor> ScalesInF16(const Value& constant) {
  const auto dequantizes = [](const Use& use) {
    const auto* composite = use.node->As<op::Composite>();
    return use.node->Is<op::Dequantize>() ||
           (composite != nullptr && composite->kind == CompositeKind::kNarrowProduct);
  };
  if (constant.dtype() != DType::kF32 || constant.shape().rank() < 2 ||
      std::ranges::none_of(constant.uses(), dequantizes))
    return std::nullopt;
  const std::vector<double> scales = constant.facts.constant->ToReals();
  Tensor narrowed = Tensor::FromReals(DType::kF16, constant.shape().sizes(), scales);
  return narrowed.ToReals() == scales ? std::optional(std::move(narrowed)) : std::nullopt;
}

absl::StatusOr<Node*> NodeAt(const Graph& graph, uint32_t position) {
  if (position >= graph.id_limit()) return Invalid("it reads a node that does not precede it");
  return graph.node(position);
}

absl::StatusOr<std::vector<Value*>> ReadOperands(Graph& graph, const proto::Node& stored) {
  std::vector<Value*> operands;
  for (const proto::Node::Operand& operand : stored.operands()) {
    ASSIGN_OR_RETURN(Node * producer, NodeAt(graph, operand.node()));
    ASSIGN_OR_RETURN(operands.emplace_back(), graph.OutputOf(producer, operand.output()));
  }
  return operands;
}

using StoredNodes = google::protobuf::RepeatedPtrField<proto::Node>;
absl::Status ReadNodes(Graph& graph, const StoredNodes& nodes, const SharedBytes& weights);

// Version 2 stored Call, If and While as opaque ops with these roles.
void MigrateControlFlow(OpText& text, bool has_bodies) {
  for (const auto& [role, name] : {std::pair{"call", op::Call::kName},
                                   {"choice", op::If::kName},
                                   {"loop", op::While::kName}}) {
    if (std::erase(text.attributes, Attributes::value_type("role", role)) > 0 && has_bodies)
      text.name = name;
  }
}

absl::Status ReadNode(Graph& graph, const proto::Node& stored, const SharedBytes& weights) {
  OpText text{stored.op()};
  for (const auto& attribute : stored.attributes())
    text.attributes.emplace_back(attribute.name(), attribute.value());
  if (text.name == op::Opaque::kName) MigrateControlFlow(text, stored.bodies_size() > 0);
  if (text.name == "region") text.name = op::Composite::kName;  // Its name up to version 3.
  ASSIGN_OR_RETURN(Op op, FromText(text));
  if (auto* constant = std::get_if<op::Constant>(&op)) {
    ASSIGN_OR_RETURN(constant->value, ReadWeights(stored, weights));
  }
  const bool is_verbatim = VerbatimOf(op) != nullptr;
  for (int i = 0; is_verbatim && i < stored.bodies_size(); ++i) {
    auto body = std::make_shared<Graph>();
    SetFormat(*body, graph.source.format);
    body->source.header = stored.bodies(i).source_header();
    RETURN_IF_ERROR(ReadNodes(*body, stored.bodies(i).nodes(), weights));
    VerbatimOf(op)->bodies.push_back(std::move(body));
  }
  std::vector<Value*> operands;
  if (!Holds<op::Opaque>(op)) {
    ASSIGN_OR_RETURN(operands, ReadOperands(graph, stored));
  }
  std::vector<Node*> waits_on;
  for (uint32_t position : stored.waits_on()) {
    ASSIGN_OR_RETURN(waits_on.emplace_back(), NodeAt(graph, position));
  }
  ASSIGN_OR_RETURN(Node * node, graph.Add(stored.name(), std::move(op), operands));
  graph.SetWaitsOn(node, std::move(waits_on));
  node->notes = {stored.device(),
                 stored.annotations(),
                 {stored.replaced().begin(), stored.replaced().end()},
                 std::max<int64_t>(stored.turn(), 0)};
  for (int i = 0; is_verbatim && i < stored.types_size(); ++i) {
    ASSIGN_OR_RETURN(Value * value, graph.OutputOf(node, i));
    ASSIGN_OR_RETURN(value->facts.type, Type::Parse(stored.types(i)));
  }
  for (int i = 0; i < std::min(stored.declared_size(), node->output_count()); ++i) {
    ASSIGN_OR_RETURN(const Type declared, Type::Parse(stored.declared(i)));
    node->output(i)->declared = declared.shape;
  }
  return absl::OkStatus();
}

absl::Status ReadNodes(Graph& graph, const StoredNodes& nodes, const SharedBytes& weights) {
  for (const proto::Node& stored : nodes) {
    RETURN_IF_ERROR(Within(ReadNode(graph, stored, weights), "node ", Quoted(stored.name())));
  }
  // Opaque nodes are wired last, since they may close loops.
  for (Node* node : graph.NodesOf<op::Opaque>()) {
    ASSIGN_OR_RETURN(const std::vector<Value*> operands,
                     Within(ReadOperands(graph, nodes[node->id()]), node->Label()));
    for (Value* value : operands) graph.AppendInput(node, value);
  }
  return graph.Reinfer();
}

absl::Status WriteNodes(const Graph& graph, StoredNodes& nodes, absl::Cord& weights) {
  ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(graph));
  std::vector<uint32_t> positions(graph.id_limit());
  for (size_t i = 0; i < order.size(); ++i) positions[order[i]->id()] = i;

  for (const Node* node : order) {
    proto::Node& stored = *nodes.Add();
    const OpText text = ToText(node->op());
    stored.set_name(node->name());
    stored.set_op(text.name);
    for (const auto& [name, value] : text.attributes) {
      proto::Node::Attribute& attribute = *stored.add_attributes();
      attribute.set_name(name);
      attribute.set_value(value);
    }
    for (const Value* value : node->inputs()) {
      proto::Node::Operand& operand = *stored.add_operands();
      operand.set_node(positions[value->node()->id()]);
      operand.set_output(value->index());
    }
    for (const Node* other : node->waits_on()) stored.add_waits_on(positions[other->id()]);
    if (node->Is<op::Constant>() || node->verbatim() != nullptr) {
      for (const Type& type : node->output_types()) stored.add_types(type.ToString());
    }
    for (int i = 0; node->verbatim() != nullptr && i < node->output_count(); ++i)
      stored.add_declared(Type{node->output(i)->dtype(), node->output(i)->declared}.ToString());
    if (const auto* constant = node->As<op::Constant>()) {
      Align(weights);
      stored.set_weight_offset(weights.size());
      const std::optional<Tensor> narrowed = ScalesInF16(*node->output());
      stored.set_is_stored_in_f16(narrowed.has_value());
      weights.Append(ToStored(narrowed.value_or(constant->value)));
    }
    for (const auto& body : BodiesOf(*node)) {
      proto::Body& inner = *stored.add_bodies();
      inner.set_source_header(std::string(body->source.header));
      RETURN_IF_ERROR(WriteNodes(*body, *inner.mutable_nodes(), weights));
    }
    stored.set_device(node->notes.device);
    stored.set_turn(node->notes.turn);
    stored.set_annotations(node->notes.annotations);
    stored.mutable_replaced()->Assign(node->notes.replaced.begin(), node->notes.replaced.end());
  }
  return absl::OkStatus();
}

}  // namespace

bool HasMagic(std::string_view bytes) { return bytes.starts_with(kMagic); }

absl::StatusOr<Graph> Read(const SharedBytes& bytes) {
  Prefix prefix{};
  if (bytes.view.size() < kHeaderOffset) return Invalid("the file is truncated");
  std::memcpy(&prefix, bytes.view.data() + kMagic.size(), sizeof(prefix));
  const std::string_view header = bytes.view.substr(kHeaderOffset, prefix.header_bytes);
  proto::Model model;
  if (!ChecksumsAgree(static_cast<uint32_t>(absl::ComputeCrc32c(header)), prefix.header_checksum) ||
      !model.ParseFromString(header)) {
    return Invalid("the file is truncated or damaged");
  }
  if (model.version() < 1 || model.version() > kVersion) {
    return Invalid("the file has format version ", model.version(),
                   ", and this Grapnel reads versions up to ", kVersion);
  }
  const size_t start = RoundUp(kHeaderOffset + header.size(), kAlignment);
  if (bytes.view.size() < start || bytes.view.size() - start != model.weight_bytes()) {
    return Invalid("the file is truncated or damaged: it should hold ", model.weight_bytes(),
                   " bytes of weights");
  }
  const SharedBytes weights{bytes.view.substr(start), bytes.owner};

  Graph graph;
  SetFormat(graph,
            EnumNamed<SourceFormat>(model.source_format()).value_or(SourceFormat::kGraphDef));
  graph.source.header = model.source_header();
  graph.source.package = model.source_package();
  RETURN_IF_ERROR(ReadNodes(graph, model.nodes(), weights));
  return graph;
}

absl::StatusOr<absl::Cord> Write(const Graph& graph) {
  if (!graph.source.missing_weights.empty())
    return Invalid("it cannot be written without its weights: ", graph.source.missing_weights);
  proto::Model model;
  absl::Cord weights;
  RETURN_IF_ERROR(WriteNodes(graph, *model.mutable_nodes(), weights));
  model.set_version(kVersion);
  model.set_weight_bytes(weights.size());
  model.set_source_format(NameOf(graph.source.format));
  model.set_source_header(std::string(graph.source.header));
  model.set_source_package(std::string(graph.source.package));
  if (model.ByteSizeLong() > INT32_MAX)
    return Invalid("the graph without its weights exceeds 2 GiB");

  const std::string header = model.SerializeAsString();
  const Prefix prefix{static_cast<uint32_t>(header.size()),
                      static_cast<uint32_t>(absl::ComputeCrc32c(header))};
  absl::Cord file(kMagic);
  file.Append(std::string_view(reinterpret_cast<const char*>(&prefix), sizeof(prefix)));
  file.Append(header);
  Align(file);
  file.Append(weights);
  return file;
}

}  // namespace grapnel::native
