#include <algorithm>

#include "base/status.h"
#include "formats/messages.h"
#include "formats/onnx/functions.h"
#include "formats/onnx/older_forms.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/opaque_nodes.h"
#include "formats/onnx/tensors.h"
#include "graph/editing/nesting.h"

// Plain ops are written in any opset's spelling. A node that is written back as it came must be
// changed where its op has.

namespace grapnel::onnx {
namespace {

// A function has an opset of its own, and one body for all its callers, so its calls are expanded.
absl::Status ExpandIfFunction(Graph& graph, Node* node, const Functions& functions) {
  ox::NodeProto call;
  if (!call.ParseFromString(node->verbatim()->payload) || functions.CalleeOf(call) == nullptr)
    return absl::OkStatus();
  ASSIGN_OR_RETURN(const bool is_inlined,
                   node->Is<op::Call>() ? Inline(graph, node, *BodiesOf(*node)[0]) : false);
  return is_inlined ? absl::OkStatus()
                    : Unsupported("its function cannot be expanded: ", node->verbatim()->reason);
}

// The model takes over the domains that only they imported.
void DropFunctions(ox::ModelProto& model) {
  for (const ox::FunctionProto& function : model.functions()) {
    for (const ox::OperatorSetIdProto& import : function.opset_import()) {
      if (std::ranges::count(model.opset_import(), import.domain(),
                             &ox::OperatorSetIdProto::domain) == 0)
        *model.add_opset_import() = import;
    }
  }
  model.clear_functions();
}

}  // namespace

absl::Status RaiseOpset(Graph& graph, int64_t opset) {
  constexpr int64_t kNewestOpset = 25;
  // The first opset of each version of the format, from 7 on.
  constexpr std::array<int64_t, 7> kFirstOpsets = {12, 15, 19, 21, 23, 24, 25};
  ox::ModelProto model;
  if (!model.ParseFromString(graph.source.header))
    return Invalid("the stored ONNX header is damaged");
  const int64_t given = StandardOpset(model.opset_import(), 0);
  if (opset <= given) return absl::OkStatus();
  if (opset > kNewestOpset)
    return Invalid("the newest opset that can be written is ", kNewestOpset);
  if (given > 0 && given < kFirstOpset)
    return Unsupported("its opset is ", given, ", and only those from ", kFirstOpset,
                       " on can be raised");
  const Functions functions(model);
  const auto raise = [&](Graph& part) {
    // The body of a function has been raised by now, so what comes out of it must not be again.
    for (Node* node : part.VerbatimNodes()) {
      const std::string label = node->Label();
      if (!node->removed()) RETURN_IF_ERROR(Within(ExpandIfFunction(part, node, functions), label));
      if (!node->removed()) RETURN_IF_ERROR(Within(RaiseNode(part, node, given, opset), label));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(
      Within(EditAtAnyDepth(graph, raise), "raising the opset from ", given, " to ", opset));
  DropFunctions(model);
  for (auto& import : *model.mutable_opset_import()) {
    if (import.domain().empty() || import.domain() == "ai.onnx") import.set_version(opset);
  }
  model.set_ir_version(std::max<int64_t>(
      model.ir_version(),
      6 + std::ranges::count_if(kFirstOpsets, [&](int64_t first) { return first <= opset; })));
  graph.source.header = Serialize(model);
  RETURN_IF_ERROR(RestoreSource(graph.source));
  return graph.Reinfer();
}

}  // namespace grapnel::onnx
