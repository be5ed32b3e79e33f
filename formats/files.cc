#include "formats/files.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "formats/custom_ops.h"
#include "formats/export_advice.h"
#include "formats/huggingface/folder.h"
#include "formats/native/native.h"
#include "formats/npy/npy.h"
#include "formats/onnx/onnx.h"
#include "formats/tensorflow/graph_def.h"
#include "graph/op_traits.h"

namespace grapnel {
namespace {

namespace fs = std::filesystem;

bool EndsIn(const std::string& path, std::string_view suffix) {
  return absl::EndsWithIgnoreCase(path, suffix);
}

tensorflow::Encoding EncodingOf(const std::string& path) {
  return EndsIn(path, ".pbtxt") ? tensorflow::Encoding::kText : tensorflow::Encoding::kBinary;
}

std::string FolderOf(const fs::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

bool IsInSavedModel(const fs::path& file) {
  return file.filename() == "saved_model.pb" || file.filename() == "saved_model.pbtxt";
}

// Empty if the folder has none.
std::string SavedModelIn(const fs::path& folder) {
  std::error_code ignored;
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt"}) {
    if (fs::exists(folder / name, ignored)) return folder / name;
  }
  return "";
}

// Empty unless a SavedModel is to be written.
std::string SavedModelFolder(SourceFormat source, const std::string& path) {
  if (source != SourceFormat::kSavedModel) return "";
  if (fs::path(path).filename() == "saved_model.pb") return FolderOf(path);
  return EndsIn(path, ".pb") || EndsIn(path, ".pbtxt") ? "" : path;
}

// What is written holds one MetaGraph, and the model that it would replace may be the only copy of
// the others.
absl::Status CheckReplacesOneMetaGraph(const std::string& file) {
  const absl::StatusOr<SharedBytes> bytes = MapFile(file);
  const auto tags =
      bytes.ok() ? tensorflow::ListMetaGraphs(*bytes, EncodingOf(file)) : bytes.status();
  if (!tags.ok() || tags->size() <= 1) return absl::OkStatus();
  return Invalid(Printable(file), ": it holds the MetaGraphs ", absl::StrJoin(*tags, ", "),
                 ", and replacing it would keep only one; write to another folder");
}

absl::StatusOr<ModelFile> Decode(const SharedBytes& bytes, const std::string& path, bool on_disk,
                                 const ReadOptions& options) {
  const bool is_native = native::HasMagic(bytes.view);
  // A GraphDef of that name starts with a node.
  if (!is_native && IsInSavedModel(path) && !bytes.view.starts_with('\n') &&
      !bytes.view.starts_with("node"))
    return tensorflow::ReadSavedModel(bytes, EncodingOf(path), FolderOf(path), options);
  if (!options.signature.empty()) return Invalid("only a SavedModel has signatures to choose from");
  if (!options.tags.empty()) return Invalid("only a SavedModel has tags to choose from");
  if (!is_native && EndsIn(path, ".onnx")) return onnx::Read(bytes, on_disk ? path : "", options);
  if (!is_native && EndsIn(path, ".meta")) return tensorflow::ReadMetaGraph(bytes, options);
  if (!is_native && EndsIn(path, ".json")) {
    // A config that has been renamed may lie beside another model's weights.
    const bool has_folder = on_disk && fs::path(path).filename() == "config.json";
    return huggingface::Read(bytes.view, has_folder ? FolderOf(path) : "", options);
  }
  ModelFile file{.is_native = is_native};
  ASSIGN_OR_RETURN(file.graph, is_native ? native::Read(bytes)
                                         : tensorflow::ReadGraphDef(bytes, EncodingOf(path)));
  if (is_native && file.graph.source.dialect.is_written) {
    RETURN_IF_ERROR(file.graph.source.format == SourceFormat::kOnnx
                        ? onnx::RestoreSource(file.graph.source)
                        : tensorflow::RestoreSource(file.graph));
  }
  return file;
}

absl::StatusOr<ModelFile> DecodeWithCustomOps(const SharedBytes& bytes, const std::string& path,
                                              bool on_disk, const ReadOptions& options) {
  ASSIGN_OR_RETURN(ModelFile file, Decode(bytes, path, on_disk, options));
  RETURN_IF_ERROR(AttachCustomOps(file.graph, options.custom_ops));
  if (options.summarizes && (file.is_native || !file.graph.source.dialect.is_written)) {
    file.summary.format = file.is_native ? "Grapnel's format" : "Hugging Face decoder";
    for (const Node* node : file.graph.nodes()) {
      if (!node->Is<op::Output>()) ++file.summary.ops[OpSummary(node->op())].in_graph;
    }
  } else if (options.summarizes && file.graph.source.format != SourceFormat::kOnnx) {
    file.summary = tensorflow::Summarize(file.graph);
  }
  return file;
}

// The first name that is free, or whose file has these very bytes.
std::string DataFileFor(const std::string& path, const absl::Cord& data) {
  std::string name = path + ".data";
  std::error_code ignored;
  for (int number = 1; fs::exists(fs::symlink_status(name, ignored)) && !FileHolds(name, data);
       ++number)
    name = absl::StrCat(path, ".", number, ".data");
  return name;
}

bool IsWrittenAsNative(const Graph& graph, ModelFormat format) {
  return format == ModelFormat::kNative || !graph.source.dialect.is_written;
}

absl::StatusOr<WrittenModel> Encode(const Graph& graph, ModelFormat format,
                                    const std::string& path) {
  if (IsWrittenAsNative(graph, format)) {
    WrittenModel written = Describe(graph);
    ASSIGN_OR_RETURN(written.files.emplace_back().bytes, native::Write(graph));
    return written;
  }
  if (graph.source.format == SourceFormat::kOnnx)
    return onnx::Write(graph, [&](const absl::Cord& data) { return DataFileFor(path, data); });
  if (!SavedModelFolder(graph.source.format, path).empty())
    return tensorflow::WriteSavedModel(graph);
  return EndsIn(path, ".meta") ? tensorflow::WriteMetaGraph(graph)
                               : tensorflow::WriteGraphDef(graph, EncodingOf(path));
}

absl::StatusOr<WrittenModel> WriteOnce(const Graph& graph, ModelFormat format,
                                       const std::string& path) {
  ASSIGN_OR_RETURN(WrittenModel written, Within(Encode(graph, format, path), Printable(path)));
  const std::string folder =
      format == ModelFormat::kNative ? "" : SavedModelFolder(graph.source.format, path);
  if (folder.empty()) written.files.back().path = path;
  RETURN_IF_ERROR(folder.empty() ? WriteFiles(written.files)
                                 : WriteFolder(folder, written.files,
                                               {"saved_model.pb", "saved_model.pbtxt", "variables",
                                                "fingerprint.pb", "keras_metadata.pb"}));
  written.files.clear();
  return written;
}

}  // namespace

absl::StatusOr<ModelFile> ReadModel(const std::string& path, const ReadOptions& options) {
  std::error_code ignored;
  std::string file = fs::is_directory(path, ignored) ? SavedModelIn(path) : path;
  if (const std::string config = huggingface::ConfigFor(path);
      !config.empty() && !IsInSavedModel(file))
    file = config;
  if (file.empty() && !path.empty())
    return Invalid(Printable(path), ": the folder has no saved_model.pb and no config.json");
  ASSIGN_OR_RETURN(const SharedBytes bytes, ReadOrMapFile(file));
  absl::StatusOr<ModelFile> model = DecodeWithCustomOps(bytes, file, /*on_disk=*/true, options);
  if (!model.ok() && !native::HasMagic(bytes.view) && !ExportAdvice(file).empty())
    return Invalid(Printable(path), ": ", ExportAdvice(file));
  return Within(std::move(model), Printable(path));
}

std::string PathOf(const Graph& graph, const Node& node) {
  return graph.source.format == SourceFormat::kOnnx ? onnx::PathOf(node) : node.name();
}

absl::StatusOr<ModelFile> ParseModel(const SharedBytes& bytes, const std::string& name,
                                     const ReadOptions& options) {
  return Within(DecodeWithCustomOps(bytes, name, /*on_disk=*/false, options), Printable(name));
}

absl::StatusOr<absl::Cord> SerializeModel(const Graph& graph, ModelFormat format) {
  if (IsWrittenAsNative(graph, format)) return native::Write(graph);
  ASSIGN_OR_RETURN(const WrittenModel written,
                   graph.source.format == SourceFormat::kOnnx
                       ? onnx::Write(graph, nullptr)
                       : tensorflow::WriteGraphDef(graph, tensorflow::Encoding::kBinary));
  return written.files.back().bytes;
}

absl::StatusOr<WrittenModel> RehearseWriting(const Graph& graph, ModelFormat format) {
  if (IsWrittenAsNative(graph, format)) return Describe(graph);
  ASSIGN_OR_RETURN(WrittenModel written, Encode(graph, format, "model"));
  written.files.clear();
  return written;
}

absl::Status CheckDestination(SourceFormat source, ModelFormat format, const std::string& path) {
  if (const std::string existing = IsInSavedModel(path) ? path : SavedModelIn(path);
      !existing.empty())
    RETURN_IF_ERROR(CheckReplacesOneMetaGraph(existing));
  if (source == SourceFormat::kHuggingFace &&
      (EndsIn(path, ".onnx") || EndsIn(path, ".json") || EndsIn(path, ".safetensors"))) {
    return Invalid(Printable(path),
                   ": a Hugging Face model is written only in Grapnel's format, "
                   "as in model.grapnel");
  }
  if (format == ModelFormat::kNative || source == SourceFormat::kHuggingFace)
    return absl::OkStatus();
  if ((source == SourceFormat::kOnnx) != EndsIn(path, ".onnx")) {
    return Invalid(Printable(path), source == SourceFormat::kOnnx
                                        ? ": an ONNX model's name must end in .onnx"
                                        : ": Grapnel does not convert to ONNX");
  }
  const std::string folder = SavedModelFolder(source, path);
  std::error_code ignored;
  if (!folder.empty() && fs::exists(folder, ignored) && SavedModelIn(folder).empty() &&
      !(fs::is_directory(folder, ignored) && fs::is_empty(folder, ignored)))
    return Invalid(Printable(folder), ": exists, and is neither empty nor a SavedModel");
  return absl::OkStatus();
}

absl::StatusOr<WrittenModel> WriteModel(const Graph& graph, ModelFormat format,
                                        const std::string& path) {
  RETURN_IF_ERROR(CheckDestination(graph.source.format, format, path));
  // Another writer may take a data file's name between our choosing it and our using it.
  constexpr int kMaxAttempts = 100;
  absl::StatusOr<WrittenModel> written = WriteOnce(graph, format, path);
  for (int attempt = 1; attempt < kMaxAttempts && absl::IsAlreadyExists(written.status());
       ++attempt)
    written = WriteOnce(graph, format, path);
  if (written.ok() && format == ModelFormat::kNative && EndsIn(path, ".onnx"))
    written->notes.push_back(absl::StrCat(
        Printable(path), " is in Grapnel's own format, which other runtimes do not read"));
  return written;
}

bool IsPartOfSavedModel(const std::string& name) {
  return IsInSavedModel(name) || name == "variables" || name == "assets" || name == "assets.extra";
}

absl::Status RaiseOpset(Graph& graph, int64_t opset) {
  if (graph.source.format != SourceFormat::kOnnx) return Invalid("only an ONNX model has an opset");
  graph.source.dialect.has_whole_layer_norm = opset >= 17;
  graph.source.dialect.has_whole_gelu = opset >= 20;
  return onnx::RaiseOpset(graph, opset);
}

absl::Status AllowQuantizedOps(Graph& graph, DType weights) {
  constexpr int64_t kFirstWithAxes = 13, kFirstWithBlocks = 21;
  if (graph.source.format != SourceFormat::kOnnx)
    return Unsupported(
        "TensorFlow's formats have no standard quantized form; write Grapnel's with --target cpu");
  return onnx::RaiseOpset(graph, IsNibble(weights) ? kFirstWithBlocks : kFirstWithAxes);
}

absl::StatusOr<std::map<std::string, Tensor>> ReadArraysFile(const std::string& path) {
  ASSIGN_OR_RETURN(const SharedBytes bytes, MapFile(path));
  return Within(npy::ReadArchive(bytes), Printable(path));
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
