#include <algorithm>
#include <filesystem>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "base/text.h"
#include "formats/messages.h"
#include "formats/onnx/functions.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/value_info.h"
#include "formats/onnx/writer.h"
#include "graph/editing/interface.h"
#include "graph/editing/nesting.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"

namespace grapnel::onnx {
namespace {

using Infos = google::protobuf::RepeatedPtrField<ox::ValueInfoProto>;

// No name may be used twice, in any subgraph.
struct FileNames {
  absl::flat_hash_set<std::string> tensors, nodes;
  absl::flat_hash_set<std::string> originals;  // Only the tensors that had these may take them.
  int64_t next_suffix = 1;
};

absl::Status Damaged() { return Invalid("its stored attributes are damaged"); }

class GraphWriter : public Writer {
 public:
  GraphWriter(const Graph& graph, ox::GraphProto& proto, int64_t opset, FileNames& taken)
      : graph_(graph), proto_(proto), opset_(opset), taken_(taken) {
    for (const ox::ValueInfoProto& info : proto.value_info()) taken.originals.insert(info.name());
    quantization_parameters_.Swap(proto.mutable_initializer());
    for (const ox::TensorProto& tensor : quantization_parameters_)
      taken.originals.insert(tensor.name());
    for (const Node* node : graph.nodes()) {
      for (int i = 0; i < node->output_count(); ++i) {
        if (!node->output(i)->aliases.empty())
          taken.originals.insert(node->output(i)->aliases.front());
      }
    }
  }

  absl::StatusOr<std::map<std::string, std::string>> WriteMain() {
    WriteInterface<op::Input>(*proto_.mutable_input());
    RETURN_IF_ERROR(WriteNodes(WriteInterface<op::Output>(*proto_.mutable_output())));
    ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(graph_));
    DeclareProvedSizes(graph_, order, names_, proto_);
    std::map<std::string, std::string> survivors;
    for (const auto& [value, name] : names_) {
      for (const std::string& alias : value->aliases) survivors[alias] = name;
    }
    for (const ox::ValueInfoProto& info : proto_.output()) survivors[info.name()] = info.name();
    return survivors;
  }

  int64_t opset() const override { return opset_; }

  std::string NameOf(const Value* value) override {
    if (const auto found = names_.find(value); found != names_.end()) return found->second;
    const Node& node = *value->node();
    if (const auto* input = node.As<op::Input>(); input != nullptr && outer_ != nullptr)
      return outer_->NameOf(owner_->input(input->operand));
    const bool keeps_name =
        !value->aliases.empty() && taken_.tensors.insert(value->aliases.front()).second;
    const std::string name = names_[value] =
        keeps_name ? value->aliases.front() : FreshName(value->name());
    if (keeps_name) kept_.insert(name);
    if (node.Is<op::Constant>()) AddInitializer(node, name);
    return name;
  }

  std::string FreshName(const std::string& like) override {
    std::string name = like;
    while (taken_.originals.contains(name) || !taken_.tensors.insert(name).second)
      name = absl::StrCat(like, "_", taken_.next_suffix++);
    return name;
  }

  std::string Constant(const Tensor& tensor) override {
    std::string& name = made_[absl::StrCat(tensor.type().ToString(), tensor.bytes().view)];
    if (name.empty()) AddInitializer(tensor, name = FreshName("constant"));
    return name;
  }

  ox::NodeProto& Emit(const Node& origin, std::string_view op, const Names& inputs,
                      const Names& outputs) override {
    ox::NodeProto& node = *proto_.add_node();
    if (!node.ParseFromString(origin.notes.annotations)) node.Clear();
    // A node that a pass made takes its output's name.
    const std::string like = !node.name().empty() || outputs.empty() ? node.name() : outputs[0];
    std::string name = like;
    while (!taken_.nodes.insert(name).second) name = absl::StrCat(like, "_", taken_.next_suffix++);
    node.set_name(name);
    node.set_op_type(op);
    node.mutable_input()->Assign(inputs.begin(), inputs.end());
    node.mutable_output()->Assign(outputs.begin(), outputs.end());
    return node;
  }

 private:
  using Outputs = std::vector<std::pair<const Value*, std::string>>;

  ox::TensorProto& AddInitializer(const Tensor& tensor, const std::string& name) {
    ox::TensorProto& initializer = *proto_.add_initializer();
    initializer.set_name(name);
    WriteTensor(tensor, initializer);
    return initializer;
  }
  void AddInitializer(const Node& constant, const std::string& name) {
    ox::TensorProto& initializer = AddInitializer(constant.As<op::Constant>()->value, name);
    if (ox::NodeProto notes; notes.ParseFromString(constant.notes.annotations))
      CopyDocumentation(notes, initializer);
  }

  // An annotation follows its tensor to a new name, and goes if the tensor has gone.
  void WriteQuantizationAnnotations() {
    if (proto_.quantization_annotation().empty()) return;
    absl::flat_hash_map<std::string, std::string> new_names;
    for (const auto& [value, name] : names_) {
      for (const std::string& alias : value->aliases) new_names[alias] = name;
    }
    for (ox::TensorAnnotation& annotation :
         std::exchange(*proto_.mutable_quantization_annotation(), {})) {
      if (!new_names.contains(annotation.tensor_name())) continue;
      annotation.set_tensor_name(new_names[annotation.tensor_name()]);
      for (const auto& parameter : annotation.quant_parameter_tensor_names()) {
        const auto kept =
            std::ranges::find(quantization_parameters_, parameter.value(), &ox::TensorProto::name);
        if (kept != quantization_parameters_.end() && taken_.tensors.insert(kept->name()).second)
          *proto_.add_initializer() = *kept;
      }
      *proto_.add_quantization_annotation() = std::move(annotation);
    }
  }

  // Those that the file had keep their order, their spelling and the names of their sizes.
  template <typename Boundary>
  Outputs WriteInterface(Infos& infos) {
    constexpr bool kIsInput = std::is_same_v<Boundary, op::Input>;
    absl::flat_hash_map<std::string, const Value*> values;
    Infos listed = std::exchange(infos, {});
    absl::flat_hash_set<std::string> known;
    for (const ox::ValueInfoProto& info : listed) known.insert(CanonicalName(graph_, info.name()));
    for (const Node* node : graph_.NodesOf<Boundary>()) {
      if (!kIsInput && node->inputs().empty()) continue;
      const std::string& tensor = node->template As<Boundary>()->tensor;
      const Value* value = values[tensor] = kIsInput ? node->output() : node->input(0);
      const bool had_suffix = std::ranges::count(value->aliases, tensor + ":0") > 0 &&
                              std::ranges::count(value->aliases, tensor) == 0;
      if (known.insert(tensor).second)
        WriteType(value->facts.type,
                  *AddInfo(listed, had_suffix ? tensor + ":0" : tensor).mutable_type());
    }
    Outputs outputs;
    for (ox::ValueInfoProto& info : listed) {
      const auto found = values.find(CanonicalName(graph_, info.name()));
      const bool is_other =
          kIsInput && ReadDType(info.type().tensor_type().elem_type()) == DType::kUnknown;
      if (found == values.end() && !is_other) continue;
      taken_.tensors.insert(info.name());
      if (kIsInput && !is_other) {
        names_[found->second] = info.name();
        WriteType(found->second->facts.type, *info.mutable_type());
        for (const Value* standard : found->second->node()->inputs()) {
          if (standard->node()->Is<op::Constant>()) AddInitializer(*standard->node(), info.name());
        }
      }
      if (!kIsInput) outputs.emplace_back(found->second, info.name());
      *infos.Add() = std::move(info);
    }
    return outputs;
  }

  static ox::ValueInfoProto& AddInfo(Infos& infos, const std::string& name) {
    ox::ValueInfoProto& info = *infos.Add();
    info.set_name(name);
    return info;
  }

  absl::Status WriteBody(GraphWriter& outer, const Node& owner) {
    outer_ = &outer, owner_ = &owner;
    const auto claim = [&](ox::ValueInfoProto& info) {
      if (!taken_.tensors.insert(info.name()).second) info.set_name(FreshName(info.name()));
    };
    Infos declared = std::exchange(*proto_.mutable_input(), {});
    std::vector<const Value*> inputs(declared.size());
    for (const Node* node : graph_.NodesOf<op::Input>()) {
      const op::Input& input = *node->As<op::Input>();
      size_t position = 0;
      if (input.tensor.empty()
              ? input.operand < 0 || input.operand >= std::ssize(owner.inputs())
              : !absl::SimpleAtoi(input.tensor, &position) || position >= inputs.size())
        return Damaged();
      if (!input.tensor.empty()) inputs[position] = node->output();
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] == nullptr) continue;  // It was an initializer.
      claim(*proto_.add_input() = declared[i]);
      names_[inputs[i]] = proto_.input().rbegin()->name();
    }
    const Values results = ResultsOf(graph_);
    if (std::ssize(results) != proto_.output_size()) return Damaged();
    Outputs outputs;
    for (int i = 0; i < proto_.output_size(); ++i) {
      claim(*proto_.mutable_output(i));
      outputs.emplace_back(results[i], proto_.output(i).name());
    }
    return WriteNodes(outputs);
  }

  static bool IsComputed(const Node& node) {
    const op::Verbatim* op = node.verbatim();
    return op != nullptr ? op->name != kOtherInput && op->name != kOtherInitializer
                         : !node.Is<op::Input, op::Output, op::Constant>();
  }

  absl::Status WriteNodes(const Outputs& outputs) {
    for (const auto& [value, name] : outputs) {
      if (IsComputed(*value->node())) names_.try_emplace(value, name);
    }
    ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(graph_));
    for (const Node* node : order) {
      const absl::Status status = node->verbatim() != nullptr ? WriteVerbatim(*node)
                                  : IsComputed(*node)         ? WriteNode(*node, *this)
                                                              : absl::OkStatus();
      if (!status.ok()) return Within(status, node->Label());
    }
    absl::flat_hash_set<std::string_view> written;
    for (const auto& [value, name] : outputs) {
      if (written.insert(name).second && NameOf(value) != name)
        Emit(*value->node(), "Identity", {NameOf(value)}, {name});
    }
    for (ox::ValueInfoProto& info : std::exchange(*proto_.mutable_value_info(), {})) {
      if (kept_.contains(info.name())) *proto_.add_value_info() = std::move(info);
    }
    WriteQuantizationAnnotations();
    return absl::OkStatus();
  }

  absl::Status WriteOtherInitializer(const Node& node) {
    ox::AttributeProto payload;
    if (!payload.ParseFromString(node.verbatim()->payload)) return Damaged();
    const std::string name = NameOf(node.output());
    ox::TensorProto& tensor =
        payload.has_t()
            ? (*proto_.add_initializer() = payload.t())
            : *(*proto_.add_sparse_initializer() = payload.sparse_tensor()).mutable_values();
    tensor.set_name(name);
    if (!node.inputs().empty() && node.input(0)->facts.constant)
      tensor.set_raw_data(node.input(0)->facts.constant->bytes().ToCord());
    return absl::OkStatus();
  }

  absl::Status WriteVerbatim(const Node& node) {
    const op::Verbatim& op = *node.verbatim();
    if (!IsComputed(node) && node.output_count() == 0) return Damaged();
    if (op.name == kOtherInitializer) return WriteOtherInitializer(node);
    if (op.name == kOtherInput) {
      names_[node.output()] = op.payload;
      return absl::OkStatus();
    }
    ox::NodeProto payload;
    if (!payload.ParseFromString(op.payload) || payload.output_size() > node.output_count())
      return Damaged();
    Names inputs, outputs;
    size_t next = 0;
    for (const std::string& mark : payload.input()) {
      if (!mark.empty() && next == node.inputs().size()) return Damaged();
      inputs.push_back(mark.empty() ? "" : NameOf(node.input(next++)));
    }
    for (int i = 0; i < payload.output_size(); ++i)
      outputs.push_back(payload.output(i).empty() ? "" : NameOf(node.output(i)));
    absl::Status status;
    auto body = op.bodies.begin();
    ForEachSubgraph(payload, [&](ox::GraphProto& subgraph) {
      if (body == op.bodies.end() || !subgraph.ParseFromString((*body)->source.header))
        return status.Update(Damaged());
      status.Update(GraphWriter(**body++, subgraph, opset_, taken_).WriteBody(*this, node));
    });
    RETURN_IF_ERROR(status);
    payload.clear_input();
    payload.clear_output();
    Emit(node, "", inputs, outputs).MergeFrom(payload);
    return absl::OkStatus();
  }

  const Graph& graph_;
  ox::GraphProto& proto_;
  int64_t opset_;
  FileNames& taken_;
  GraphWriter* outer_ = nullptr;
  const Node* owner_ = nullptr;
  absl::flat_hash_map<const Value*, std::string> names_;
  absl::flat_hash_map<std::string, std::string> made_;  // Constants by their type and bytes.
  absl::flat_hash_set<std::string> kept_;
  // No node reads these, so the header holds them.
  google::protobuf::RepeatedPtrField<ox::TensorProto> quantization_parameters_;
};

// A host's pass may have added ops of its own.
void ImportNewDomains(const Graph& graph, ox::ModelProto& model) {
  absl::flat_hash_set<std::string> imported = {"", "ai.onnx"};
  for (const auto& opset : model.opset_import()) imported.insert(opset.domain());
  for (const Node* node : NodesAtAnyDepth(graph)) {
    ox::NodeProto payload;
    if (CustomOpOf(node->op()) == nullptr ||
        !payload.ParseFromString(node->As<op::Opaque>()->payload) ||
        !imported.insert(payload.domain()).second)
      continue;
    auto& opset = *model.add_opset_import();
    opset.set_domain(payload.domain());
    opset.set_version(1);
  }
}

}  // namespace

absl::StatusOr<WrittenModel> Write(
    const Graph& graph, const std::function<std::string(const absl::Cord&)>& choose_data_path) {
  ox::ModelProto model;
  if (!model.ParseFromString(graph.source.header))
    return Invalid("the stored ONNX header is damaged");
  // Earlier versions list every initializer as an input.
  model.set_ir_version(std::max<int64_t>(model.ir_version(), 4));
  WrittenModel written;
  if (model.training_info_size() > 0)
    written.notes.emplace_back("left out its training information, since weights have changed");
  model.clear_training_info();
  FileNames taken;
  ASSIGN_OR_RETURN(written.names, GraphWriter(graph, *model.mutable_graph(),
                                              StandardOpset(model.opset_import(), 0), taken)
                                      .WriteMain());
  written.nodes = model.graph().node_size();
  ImportNewDomains(graph, model);
  if (choose_data_path &&
      (graph.source.package == kHadExternalData || model.ByteSizeLong() > INT32_MAX)) {
    if (FileContents data = StoreExternalData(model, choose_data_path); !data.bytes.empty()) {
      written.notes.push_back("its weights are in " + Printable(data.path));
      written.files.push_back(std::move(data));
    }
  }
  if (model.ByteSizeLong() > INT32_MAX)
    return Invalid("what must be in one protobuf file exceeds 2 GiB");
  written.files.push_back({"", Serialize(model)});
  return written;
}

}  // namespace grapnel::onnx
