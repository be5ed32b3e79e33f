#ifndef GRAPNEL_FORMATS_FILES_H_
#define GRAPNEL_FORMATS_FILES_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "graph/graph.h"

// Models and tensors on disk. Errors name the file, and a file is written whole or not at all.

namespace grapnel {

// A GraphDef is text if its name ends in .pbtxt, and otherwise binary.
enum class ModelFormat { kGraphDef, kNative };

absl::StatusOr<Graph> ReadModel(const std::string& path);
// The graph with the nodes and names that its file would have.
absl::StatusOr<Graph> AsWritten(const Graph& graph, ModelFormat format);
absl::Status WriteModel(const Graph& graph, ModelFormat format, const std::string& path);

absl::StatusOr<Tensor> ReadTensorFile(const std::string& path);
absl::Status WriteTensorFiles(const std::map<std::string, Tensor>& by_path);

}  // namespace grapnel

#endif  // GRAPNEL_FORMATS_FILES_H_
