#include "formats/tensorflow/graph_def.h"
#include "formats/tensorflow/nodes.h"
#include "graph/op_traits.h"
#include "proto/saved_model.pb.h"

namespace grapnel::tensorflow {
namespace {

void CountOps(const Graph& graph, bool is_in_body, FileSummary& summary) {
  for (const Node* node : graph.nodes()) {
    if (node->Is<op::Output>() || (is_in_body && node->Is<op::Input>())) continue;
    tf::NodeDef kept;
    // A variable that was frozen, or a tensor that is fed, has no spelling of its own.
    const std::string name = kept.ParseFromString(node->notes.annotations) && !kept.op().empty()
                                 ? kept.op()
                             : node->Is<op::Constant>() ? "Const"
                             : node->Is<op::Input>()    ? "Placeholder"
                             : node->Is<op::Identity>() ? "Identity"
                                                        : OpName(node->op());
    FileSummary::Count& count = summary.ops[name];
    ++(is_in_body ? count.in_bodies : count.in_graph);
    if (node->verbatim() == nullptr) continue;
    for (const auto& body : node->verbatim()->bodies) CountOps(*body, true, summary);
  }
}

}  // namespace

FileSummary Summarize(const Graph& graph) {
  const SourceFormat format = graph.source.format;
  FileSummary summary{.format = format == SourceFormat::kSavedModel  ? "SavedModel"
                                : format == SourceFormat::kMetaGraph ? "MetaGraph"
                                                                     : "GraphDef"};
  if (tf::GraphDef header;
      header.ParseFromString(graph.source.header) && header.versions().producer() > 0)
    summary.opsets["GraphDef"] = header.versions().producer();
  if (tf::Package package; package.ParseFromString(graph.source.package)) {
    const std::string& version = package.meta().meta_info_def().tensorflow_version();
    if (!version.empty()) summary.producer = "TensorFlow " + version;
  }
  CountOps(graph, false, summary);
  return summary;
}

}  // namespace grapnel::tensorflow
