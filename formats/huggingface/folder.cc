#include "formats/huggingface/folder.h"

#include <filesystem>
#include <functional>
#include <set>

#include "absl/strings/match.h"
#include "base/memory.h"
#include "base/status.h"
#include "base/text.h"
#include "formats/huggingface/checkpoint.h"
#include "formats/huggingface/config_fields.h"
#include "formats/huggingface/decoder.h"

namespace grapnel::huggingface {
namespace {

constexpr const char *kWholeFile = "model.safetensors",
                     *kIndexFile = "model.safetensors.index.json";

bool IsThere(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

// An index may name only files beside it, so a folder cannot make us read any other.
absl::StatusOr<std::set<std::string>> ShardsIn(const std::filesystem::path& index) {
  ASSIGN_OR_RETURN(const SharedBytes text, ReadOrMapFile(index));
  ASSIGN_OR_RETURN(const Json json, ParseJsonObject(text.view));
  absl::Status status;
  ConfigFields fields(json, status), files = fields.Nested("weight_map");
  if (files.empty()) fields.Refuse("weight_map", "but must give each tensor's file");
  std::set<std::string> shards;
  for (const std::string& tensor : files.Names()) {
    const std::string shard = files.Text(tensor);
    if (!shard.ends_with(".safetensors") || absl::StrContains(shard, '/') ||
        absl::StrContains(shard, '\0'))
      files.Refuse(tensor, "but must name a .safetensors file in the same folder");
    shards.insert(shard);
  }
  RETURN_IF_ERROR(status);
  return shards;
}

struct FolderWeights {
  std::string missing;  // Why there are none.
  StoredTensors tensors;
  std::vector<std::string> files;
  int64_t bytes = 0;
};

absl::StatusOr<FolderWeights> ReadFolderWeights(const std::filesystem::path& folder) {
  std::set<std::string> names = {kWholeFile};
  FolderWeights weights;
  if (!IsThere(folder / kWholeFile) && IsThere(folder / kIndexFile)) {
    ASSIGN_OR_RETURN(names, Within(ShardsIn(folder / kIndexFile), kIndexFile));
    weights.files.push_back(folder / kIndexFile);
  } else if (!IsThere(folder / kWholeFile) && (IsThere(folder / "pytorch_model.bin") ||
                                               IsThere(folder / "pytorch_model.bin.index.json"))) {
    return FolderWeights{
        "they are pickled, and Grapnel reads only safetensors; load the model in "
        "transformers and call save_pretrained"};
  }
  for (const std::string& name : names) {
    if (!IsThere(folder / name)) return FolderWeights{"its folder has no " + Printable(name)};
    ASSIGN_OR_RETURN(const SharedBytes file, ReadOrMapFile(folder / name));
    if (file.view.starts_with("version https://git-lfs"))
      return FolderWeights{Printable(name) + " is only a pointer; fetch it with `git lfs pull`"};
    ASSIGN_OR_RETURN(StoredTensors tensors, Within(ReadSafetensors(file), Printable(name)));
    weights.tensors.merge(tensors);
    if (!tensors.empty())
      return Invalid(Printable(name), ": another shard also holds ",
                     Quoted(tensors.begin()->first));
    weights.files.push_back(folder / name);
    weights.bytes += std::ssize(file.view);
  }
  return weights;
}

}  // namespace

std::string ConfigFor(const std::string& path) {
  std::filesystem::path config = path;
  if (path.ends_with(".safetensors") || config.filename() == kIndexFile) {
    const bool is_read = config.filename().string().starts_with("model") && IsThere(path);
    if (!is_read) return "";
    config.remove_filename();
  }
  config /= "config.json";
  return !path.empty() && IsThere(config) ? config : "";
}

absl::StatusOr<ModelFile> Read(std::string_view config, const std::string& folder,
                               const ReadOptions& options) {
  constexpr size_t kLongestConfig = 16 << 20;
  if (config.size() > kLongestConfig)
    return Invalid("a config may have ", kLongestConfig >> 20, " MiB at most");
  ASSIGN_OR_RETURN(Architecture architecture, Architecture::Parse(config));
  FolderWeights weights{"it was built from a config alone"};
  if (!folder.empty()) {
    ASSIGN_OR_RETURN(weights, ReadFolderWeights(folder));
  }
  const bool copies = options.checks_large_weights;
  if (architecture.storage.linear != NarrowFormat::kWide ||
      architecture.storage.experts != NarrowFormat::kWide) {
    weights.missing = "its checkpoint is quantized, and Grapnel reads only those of plain floats";
  } else if (copies && architecture.mixture && !CheckFitsInMemory(weights.bytes).ok()) {
    weights.missing = "its experts do not fit in memory";
  }

  ModelFile file{.data_files = std::move(weights.files)};
  if (!weights.missing.empty()) {
    ASSIGN_OR_RETURN(file.graph, BuildDecoder(architecture));
    file.graph.source.missing_weights = weights.missing;
    return file;
  }
  Checkpoint checkpoint(architecture, std::move(weights.tensors), copies);
  if (architecture.ties_head && checkpoint.HasOwnHead()) {
    architecture.ties_head = false;
    file.notes.emplace_back(
        "the config ties lm_head to the embedding, but the two differ, so both are used");
  }
  ASSIGN_OR_RETURN(file.graph, BuildDecoder(architecture, {},
                                            std::bind_front(&Checkpoint::Weight, &checkpoint)));
  if (const std::vector<std::string> unread = checkpoint.UnreadNames(); !unread.empty()) {
    file.notes.push_back(absl::StrCat("the config has no use for ", unread.size(),
                                      " of the stored tensors, such as ", Quoted(unread[0])));
  }
  return file;
}

}  // namespace grapnel::huggingface
