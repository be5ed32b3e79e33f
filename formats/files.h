#ifndef GRAPNEL_FORMATS_FILES_H_
#define GRAPNEL_FORMATS_FILES_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "formats/model_file.h"

// Models and tensors on disk. Errors name the file, and a file is written whole or not at all.
// Grapnel's format is told by its first bytes, and the others by their names.

namespace grapnel {

// kStandard is the format that the graph came from, or a relative that the path asks for.
enum class ModelFormat { kStandard, kNative };

absl::StatusOr<ModelFile> ReadModel(const std::string& path, const ReadOptions& options = {});

// A model that is one file, with a name such as "model.onnx" for its format.
absl::StatusOr<ModelFile> ParseModel(const SharedBytes& bytes, const std::string& name,
                                     const ReadOptions& options);
// As one file, which for any of TensorFlow's formats is a GraphDef.
absl::StatusOr<absl::Cord> SerializeModel(const Graph& graph, ModelFormat format);
// The nodes and names that the model will have in the format that it came from, or in ours.
absl::StatusOr<WrittenModel> RehearseWriting(const Graph& graph, ModelFormat format);

// The node's name after those of the layers around it, as far as its file tells them.
std::string PathOf(const Graph& graph, const Node& node);

// Whether the path suits what would be written there.
absl::Status CheckDestination(SourceFormat source, ModelFormat format, const std::string& path);
// A file of ONNX's external data is never replaced, since any model may still refer to it.
absl::StatusOr<WrittenModel> WriteModel(const Graph& graph, ModelFormat format,
                                        const std::string& path);

// Whether an entry of this name in a SavedModel's folder belongs to the model.
bool IsPartOfSavedModel(const std::string& name);

// For ONNX. It does nothing to a model that is at this opset or a later one.
// The optimizer may then write that opset's whole ops for their parts.
absl::Status RaiseOpset(Graph& graph, int64_t opset);
// Makes the graph's own format able to hold weights that are quantized to this type.
absl::Status AllowQuantizedOps(Graph& graph, DType weights);

absl::StatusOr<Tensor> ReadTensorFile(const std::string& path);
absl::StatusOr<std::map<std::string, Tensor>> ReadArraysFile(const std::string& path);
absl::Status WriteTensorFiles(const std::map<std::string, Tensor>& by_path);

}  // namespace grapnel

#endif  // GRAPNEL_FORMATS_FILES_H_
