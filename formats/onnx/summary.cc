#include "formats/onnx/summary.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "formats/onnx/functions.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/opaque_nodes.h"

namespace grapnel::onnx {
namespace {

void CountOps(const NodeProtos& nodes, bool is_in_body, FileSummary& summary) {
  for (const ox::NodeProto& node : nodes) {
    FileSummary::Count& count = summary.ops[QualifiedName(node)];
    ++(is_in_body ? count.in_bodies : count.in_graph);
    ForEachSubgraph(node,
                    [&](const ox::GraphProto& body) { CountOps(body.node(), true, summary); });
  }
}

}  // namespace

FileSummary Summarize(const ox::ModelProto& model) {
  FileSummary summary{.format = "ONNX"};
  summary.producer = absl::StripAsciiWhitespace(
      absl::StrCat(model.producer_name(), " ", model.producer_version()));
  for (const ox::OperatorSetIdProto& opset : model.opset_import())
    summary.opsets[opset.domain().empty() ? "ai.onnx" : opset.domain()] = opset.version();
  CountOps(model.graph().node(), false, summary);
  for (const ox::FunctionProto& function : model.functions())
    CountOps(function.node(), true, summary);
  return summary;
}

std::string PathOf(const Node& node) {
  ox::NodeProto kept;
  if (!kept.ParseFromString(node.notes.annotations)) return node.name();
  if (node.name().find('/') != std::string::npos) return node.name();
  // PyTorch's newer exporter lists the modules around a node, and then the node, as in
  // "['', 'layer1', 'layer1.0', 'conv2d']".
  for (const ox::StringStringEntryProto& entry : kept.metadata_props()) {
    if (entry.key() != "pkg.torch.onnx.name_scopes") continue;
    const std::vector<std::string> parts = absl::StrSplit(entry.value(), '\'');
    if (parts.size() >= 5) return absl::StrCat(parts[parts.size() - 4], "/", node.name());
  }
  return kept.name().empty() ? node.name() : kept.name();
}

}  // namespace grapnel::onnx
