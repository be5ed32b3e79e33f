#ifndef GRAPNEL_BASE_FILE_H_
#define GRAPNEL_BASE_FILE_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"

namespace grapnel {

// Bytes that stay valid while `owner` lives.
struct SharedBytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  static SharedBytes FromCord(absl::Cord cord);
  absl::Cord ToCord() const;
};

// Maps a file read-only, so that pages nobody reads cost nothing.
absl::StatusOr<SharedBytes> MapFile(const std::string& path);

struct FileContents {
  std::string path;
  absl::Cord bytes;
};

// Writes each file beside its destination, and moves them into place once all are on disk.
absl::Status WriteFiles(const std::vector<FileContents>& files);

}  // namespace grapnel

#endif  // GRAPNEL_BASE_FILE_H_
