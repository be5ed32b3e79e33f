#ifndef GRAPNEL_FORMATS_ONNX_ONNX_H_
#define GRAPNEL_FORMATS_ONNX_ONNX_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "formats/model_file.h"

namespace grapnel::onnx {

// Weights stay in `bytes`, or in the files beside `path` that the model names. Without a path, it
// may name none.
absl::StatusOr<ModelFile> Read(const SharedBytes& bytes, const std::string& path,
                               const ReadOptions& options);
// The node's name after those of the layers around it, with a slash before it.
std::string PathOf(const Node& node);

// Restores what Read() gives a source and Grapnel's format cannot store.
absl::Status RestoreSource(Source& source);

// Does nothing to a model that is at this opset or a later one.
absl::Status RaiseOpset(Graph& graph, int64_t opset);

// Those that are numbers, text or lists of them.
Attributes AttributesOf(const op::Verbatim& op);
// The payload of a node whose attributes are all text. A name's domain ends at its last dot.
std::string PayloadOf(const OpText& text, int operands, int outputs);

// The standard ops that are read as ours.
std::vector<std::string> KnownOps();

// The last file is the model, with no path yet. If it came with external data, or would exceed 2
// GiB, its weights go to a file beside it, if there is a function to name that from its contents.
absl::StatusOr<WrittenModel> Write(
    const Graph& graph, const std::function<std::string(const absl::Cord&)>& choose_data_path);

}  // namespace grapnel::onnx

#endif  // GRAPNEL_FORMATS_ONNX_ONNX_H_
