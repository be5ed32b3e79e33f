#include "formats/files.h"

#include "absl/strings/match.h"
#include "base/status.h"
#include "base/text.h"
#include "formats/native/native.h"
#include "formats/npy/npy.h"
#include "formats/tensorflow/graph_def.h"
#include "formats/tensorflow/interface_names.h"

namespace grapnel {
namespace {

tensorflow::Encoding EncodingOf(const std::string& path) {
  return absl::EndsWithIgnoreCase(path, ".pbtxt") ? tensorflow::Encoding::kText
                                                  : tensorflow::Encoding::kBinary;
}

}  // namespace

absl::StatusOr<Graph> ReadModel(const std::string& path) {
  ASSIGN_OR_RETURN(const SharedBytes bytes, MapFile(path));
  return Within(native::HasMagic(bytes.view) ? native::Read(bytes)
                                             : tensorflow::ReadGraphDef(bytes, EncodingOf(path)),
                Printable(path));
}

absl::StatusOr<Graph> AsWritten(const Graph& graph, ModelFormat format) {
  Graph written = graph.Clone();
  if (format == ModelFormat::kGraphDef) RETURN_IF_ERROR(tensorflow::RestoreInterfaceNames(written));
  return written;
}

absl::Status WriteModel(const Graph& graph, ModelFormat format, const std::string& path) {
  ASSIGN_OR_RETURN(
      absl::Cord bytes,
      Within(format == ModelFormat::kNative ? native::Write(graph)
                                            : tensorflow::WriteGraphDef(graph, EncodingOf(path)),
             Printable(path)));
  return WriteFiles({{path, std::move(bytes)}});
}

absl::StatusOr<Tensor> ReadTensorFile(const std::string& path) {
  ASSIGN_OR_RETURN(const SharedBytes bytes, MapFile(path));
  return Within(npy::Read(bytes), Printable(path));
}

absl::Status WriteTensorFiles(const std::map<std::string, Tensor>& by_path) {
  std::vector<FileContents> files;
  files.reserve(by_path.size());
  for (const auto& [path, tensor] : by_path) files.push_back({path, npy::Write(tensor)});
  return WriteFiles(files);
}

}  // namespace grapnel
