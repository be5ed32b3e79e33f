#include "formats/tensorflow/graph_def.h"

#include "base/status.h"
#include "formats/tensorflow/nodes.h"
#include "formats/tensorflow/saved_model/interface_names.h"
#include "formats/tensorflow/saved_model/serving.h"
#include "formats/tensorflow/tensors.h"
#include "google/protobuf/text_format.h"

namespace grapnel::tensorflow {

absl::StatusOr<Graph> ReadGraphDef(const SharedBytes& bytes, Encoding encoding) {
  tf::GraphDef file;
  RETURN_IF_ERROR(encoding == Encoding::kText
                      ? ParseText(bytes, /*skips_unknown_fields=*/false, file)
                      : ParseBinary(bytes,
                                    "a binary GraphDef (other formats are told by their names: "
                                    ".pbtxt, .onnx, .meta, saved_model.pb)",
                                    file));
  // Functions that nothing calls are the file's own, and stay.
  const Library library(file.library());
  std::vector<std::string> called, spare;
  for (int i = 0; file.library().function_size() > 0 && i < file.node_size(); ++i)
    library.ListFunctions(file.node(i), called);
  const absl::flat_hash_set<std::string> reached = library.Reachable(std::move(called));
  for (const tf::FunctionDef& function : file.library().function()) {
    if (!reached.contains(function.signature().name()))
      spare.push_back(function.signature().name());
  }
  return ImportGraphDef(file, {}, std::move(spare));
}

absl::StatusOr<WrittenModel> WriteGraphDef(const Graph& graph, Encoding encoding) {
  tf::GraphDef file;
  WrittenModel written;
  if (graph.source.format == SourceFormat::kSavedModel) {
    ASSIGN_OR_RETURN(written, ExportServingGraph(graph, file));
    written.nodes = file.node_size();
  } else {
    Graph named = graph.Clone();
    RETURN_IF_ERROR(RestoreInterfaceNames(named));
    written = Describe(named);
    ASSIGN_OR_RETURN(file, ExportGraphDef(named));
  }
  if (file.ByteSizeLong() > INT32_MAX)
    return Invalid(
        "a GraphDef cannot exceed 2 GiB; a SavedModel and --target cpu have no such limit");
  std::string text;
  if (encoding == Encoding::kText) google::protobuf::TextFormat::PrintToString(file, &text);
  written.files = {
      {"", encoding == Encoding::kText ? absl::Cord(std::move(text)) : Serialize(file)}};
  return written;
}

}  // namespace grapnel::tensorflow
