#include "formats/onnx/functions.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "formats/call_limits.h"
#include "formats/onnx/tensors.h"

namespace grapnel::onnx {
namespace {

std::string FullName(const std::string& domain, const std::string& name,
                     const std::string& overload) {
  return absl::StrCat(domain, ".", name, overload.empty() ? "" : ":", overload);
}

std::string FullName(const ox::NodeProto& node) {
  return FullName(node.domain(), node.op_type(), node.overload());
}

void Count(const NodeProtos& nodes, Calls& calls) {
  for (const ox::NodeProto& node : nodes) {
    ++calls.nodes;
    calls.callees.push_back(FullName(node));
    ForEachSubgraph(node, [&](const ox::GraphProto& graph) { Count(graph.node(), calls); });
  }
}

// How many subgraphs lie around the innermost node. `known` has that of each function seen.
int NestingOf(const NodeProtos& nodes, const Functions& functions,
              absl::flat_hash_map<const ox::FunctionProto*, int>& known) {
  int deepest = 0;
  for (const ox::NodeProto& node : nodes) {
    ForEachSubgraph(node, [&](const ox::GraphProto& graph) {
      deepest = std::max(deepest, 1 + NestingOf(graph.node(), functions, known));
    });
    const ox::FunctionProto* callee = functions.CalleeOf(node);
    if (callee == nullptr) continue;
    if (!known.contains(callee)) known.emplace(callee, NestingOf(callee->node(), functions, known));
    deepest = std::max(deepest, known.at(callee));
  }
  return deepest;
}

void FillAttributes(NodeProtos& nodes,
                    const std::map<std::string, const ox::AttributeProto*>& given) {
  for (ox::NodeProto& node : nodes) {
    ForEachSubgraph(node,
                    [&](ox::GraphProto& graph) { FillAttributes(*graph.mutable_node(), given); });
    for (ox::AttributeProto& attribute : std::exchange(*node.mutable_attribute(), {})) {
      const auto found = given.find(attribute.ref_attr_name());
      if (attribute.ref_attr_name().empty()) {
        *node.add_attribute() = std::move(attribute);
      } else if (found != given.end()) {
        (*node.add_attribute() = *found->second).set_name(attribute.name());
      }
    }
  }
}

}  // namespace

int64_t StandardOpset(const google::protobuf::RepeatedPtrField<ox::OperatorSetIdProto>& imports,
                      int64_t otherwise) {
  for (const ox::OperatorSetIdProto& opset : imports) {
    if (opset.domain().empty() || opset.domain() == "ai.onnx") return opset.version();
  }
  return otherwise;
}

Functions::Functions(const ox::ModelProto& model) {
  for (const ox::FunctionProto& function : model.functions())
    by_name_[FullName(function.domain(), function.name(), function.overload())] = &function;
}

const ox::FunctionProto* Functions::CalleeOf(const ox::NodeProto& node) const {
  const auto found = by_name_.empty() ? by_name_.end() : by_name_.find(FullName(node));
  return found != by_name_.end() ? found->second : nullptr;
}

absl::Status Functions::CheckCallsOf(const NodeProtos& nodes) const {
  if (by_name_.empty()) return absl::OkStatus();
  Calls roots;
  Count(nodes, roots);
  return CheckCalls(roots.callees, [&](const std::string& name) -> std::optional<Calls> {
    const auto found = by_name_.find(name);
    if (found == by_name_.end()) return std::nullopt;
    Calls calls{1 + static_cast<int64_t>(found->second->ByteSizeLong()) / kBytesPerNode};
    Count(found->second->node(), calls);
    return calls;
  });
}

absl::Status Functions::CheckNestingOf(const NodeProtos& nodes) const {
  // Each subgraph is three messages, and Protobuf reads messages that nest 100 deep.
  constexpr int kMaxNesting = 30;
  absl::flat_hash_map<const ox::FunctionProto*, int> known;
  if (NestingOf(nodes, *this, known) <= kMaxNesting) return absl::OkStatus();
  return Invalid("its loops and branches nest past the limit of ", kMaxNesting);
}

absl::Status Functions::Instantiate(const ox::NodeProto& call, NodeProtos& nodes) const {
  const ox::FunctionProto& function = *CalleeOf(call);
  std::map<std::string, const ox::AttributeProto*> given;
  for (const auto* attributes : {&function.attribute_proto(), &call.attribute()}) {
    for (const ox::AttributeProto& attribute : *attributes) {
      // These would escape the check on calls.
      if (attribute.has_g() || attribute.graphs_size() > 0 ||
          attribute.ByteSizeLong() > kBytesPerNode)
        return Unsupported("its function takes a graph or a large attribute");
      given[attribute.name()] = &attribute;
    }
  }
  nodes = function.node();
  FillAttributes(nodes, given);
  return absl::OkStatus();
}

}  // namespace grapnel::onnx
