#include "cli/file_roles.h"

#include <filesystem>

#include "base/status.h"
#include "base/text.h"
#include "formats/files.h"

namespace grapnel::cli {
namespace {

std::filesystem::path Resolved(const std::string& path) {
  std::error_code ignored;
  const auto whole =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
  return whole.has_filename() ? whole : whole.parent_path();
}

// A SavedModel's folder, or else the file itself.
std::filesystem::path ModelAt(const std::string& path) {
  const std::filesystem::path file = Resolved(path);
  return file.stem() == "saved_model" && IsPartOfSavedModel(file.filename()) ? file.parent_path()
                                                                             : file;
}

// The other files of a model's folder are free for a report.
bool IsPartOfModelAt(const std::string& part, const std::string& model) {
  const std::filesystem::path inside = Resolved(part).lexically_relative(ModelAt(model));
  if (inside.empty()) return false;
  const std::string name = *inside.begin();
  return IsPartOfSavedModel(name) || name == "config.json" || name.starts_with("model.safetensors");
}

bool Overlap(const std::string& a, const std::string& b) {
  std::error_code ignored;
  return Resolved(a) == Resolved(b) || std::filesystem::equivalent(a, b, ignored) ||
         IsPartOfModelAt(a, b) || IsPartOfModelAt(b, a);
}

}  // namespace

void FileRoles::Reads(std::string_view role, std::string path) {
  if (!path.empty()) uses_.push_back({std::string(role), std::move(path), false});
}

void FileRoles::Writes(std::string_view role, std::string path) {
  if (!path.empty()) uses_.push_back({std::string(role), std::move(path), true});
}

absl::Status FileRoles::Check() const {
  for (const Use& writer : uses_) {
    if (!writer.writes) continue;
    for (const Use& other : uses_) {
      if (&other == &writer || !Overlap(writer.path, other.path)) continue;
      // It may name a SavedModel by its folder or by its graph, but not by another of its parts.
      const bool replaces_model = writer.role == kOutput && other.role == kModel &&
                                  ModelAt(writer.path) == ModelAt(other.path);
      if (!replaces_model)
        return Invalid(Printable(writer.path), ": ", writer.role, " would write over ",
                       other.writes ? "the file of " : "", other.role);
    }
  }
  return absl::OkStatus();
}

}  // namespace grapnel::cli
