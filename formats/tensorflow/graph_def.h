#ifndef GRAPNEL_FORMATS_TENSORFLOW_GRAPH_DEF_H_
#define GRAPNEL_FORMATS_TENSORFLOW_GRAPH_DEF_H_

#include "absl/status/statusor.h"
#include "formats/model_file.h"

// TensorFlow's files. A writer leaves each file's path to its caller, except within a folder.

namespace grapnel::tensorflow {

enum class Encoding { kBinary, kText };

// Weights in a binary GraphDef stay in `bytes`. The graph has no Outputs yet.
absl::StatusOr<Graph> ReadGraphDef(const SharedBytes& bytes, Encoding encoding);
absl::StatusOr<ModelFile> ReadMetaGraph(const SharedBytes& bytes, const ReadOptions& options);
// One signature, with its keys as the names of Inputs and Outputs, and its weights frozen.
absl::StatusOr<ModelFile> ReadSavedModel(const SharedBytes& bytes, Encoding encoding,
                                         const std::string& folder, const ReadOptions& options);

// The tags of each MetaGraph in a SavedModel, as in "{serve,gpu}".
absl::StatusOr<std::vector<std::string>> ListMetaGraphs(const SharedBytes& bytes,
                                                        Encoding encoding);

// Of a graph that was just read. A SavedModel's calls are inlined by then, and its weights frozen.
FileSummary Summarize(const Graph& graph);

// Inputs and Outputs keep the names they are fed and fetched by. These fail on ops that TensorFlow
// lacks.
absl::StatusOr<WrittenModel> WriteGraphDef(const Graph& graph, Encoding encoding);
absl::StatusOr<WrittenModel> WriteMetaGraph(const Graph& graph);
absl::StatusOr<WrittenModel> WriteSavedModel(const Graph& graph);

// Those that are numbers, flags, text, types or lists of numbers.
Attributes AttributesOf(const op::Verbatim& op);
// The payload of a node whose attributes are all text.
std::string PayloadOf(const OpText& text);

// For each op that is read as one of ours, its name and that op.
std::vector<std::pair<std::string_view, Op>> KnownOps();

// The ops that are spelled in several of ours to be run or priced.
std::vector<std::string> DefinedOps();

// For a graph from Grapnel's format. Older versions did not say which opaque nodes are control
// flow, or have definitions.
absl::Status RestoreSource(Graph& graph);

}  // namespace grapnel::tensorflow

#endif  // GRAPNEL_FORMATS_TENSORFLOW_GRAPH_DEF_H_
