#include <algorithm>

#include "absl/strings/match.h"
#include "base/status.h"
#include "formats/messages.h"
#include "formats/onnx/functions.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/opaque_nodes.h"
#include "formats/onnx/tensors.h"
#include "graph/editing/nesting.h"

// Plain ops are written in any opset's spelling. A node that is written back as it came must be
// changed where its op has.

namespace grapnel::onnx {
namespace {

// An opset at which ops stopped meaning what they had. Lists start and end with a space.
struct OpChange {
  int64_t opset;
  std::string_view ops;
  std::string_view list_that_became_an_operand;  // If that is all that changed.
};
constexpr OpChange kOpChanges[] = {{9, " Scan BatchNormalization "},
                                   {10, " Upsample Slice TopK "},
                                   {11, " Clip Pad Resize Scatter "},
                                   {12, " Dropout "},
                                   {13, " Softmax LogSoftmax Hardmax "},
                                   {13, " Squeeze Unsqueeze ReduceSum ", "axes"},
                                   {13, " Split ", "split"},
                                   {14, " BatchNormalization "},
                                   {16, " RoiAlign "},
                                   {18, " Split "},
                                   {18,
                                    " ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax "
                                    "ReduceMean ReduceMin ReduceProd ReduceSumSquare ",
                                    "axes"},
                                   {20, " DFT GridSample "},
                                   {21, " GroupNormalization "}};

absl::Status Respell(Graph& graph, Node* node, int64_t from, int64_t to) {
  for (const OpChange& change : kOpChanges) {
    if (change.opset <= from || change.opset > to ||
        !absl::StrContains(change.ops, " " + node->verbatim()->name + " "))
      continue;
    Op op = node->op();
    ox::NodeProto payload;
    if (!payload.ParseFromString(VerbatimOf(op)->payload))
      return Invalid("its stored attributes are damaged");
    auto& attributes = *payload.mutable_attribute();
    if (!change.list_that_became_an_operand.empty()) {
      const auto list = std::ranges::find(attributes, change.list_that_became_an_operand,
                                          &ox::AttributeProto::name);
      if (list == attributes.end()) continue;
      graph.AppendInput(
          node, graph.AddConstant(node->name() + "/list",
                                  Tensor::FromInts(DType::kI64, {list->ints_size()},
                                                   {list->ints().begin(), list->ints().end()})));
      payload.add_input("x");
      attributes.erase(list);
    } else if (payload.op_type() == "Split") {
      if (node->inputs().size() > 1) continue;
      ox::AttributeProto& count = *attributes.Add();
      count.set_name("num_outputs"), count.set_type(kInt), count.set_i(payload.output_size());
    } else {
      ASSIGN_OR_RETURN(const bool is_inlined,
                       node->Is<op::Call>() ? Inline(graph, node, *BodiesOf(*node)[0]) : false);
      return is_inlined ? absl::OkStatus() : Unsupported("its op changed at opset ", change.opset);
    }
    VerbatimOf(op)->payload = payload.SerializeAsString();
    graph.SetOp(node, std::move(op));
  }
  return absl::OkStatus();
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
  if (model.functions_size() > 0)
    return Unsupported("its functions are at opset ", given, "; export it at opset ", opset);
  RETURN_IF_ERROR(EditAtAnyDepth(graph, [&](Graph& part) {
    for (Node* node : part.VerbatimNodes()) {
      RETURN_IF_ERROR(Within(Respell(part, node, given, opset), "raising the opset from ", given,
                             " to ", opset, ": ", node->Label()));
    }
    return absl::OkStatus();
  }));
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
