#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "base/text.h"

namespace grapnel {
namespace {

absl::Status SystemError(const std::string& path) {
  return absl::ErrnoToStatus(errno, Printable(path));
}

bool WriteAll(int descriptor, const absl::Cord& bytes) {
  for (std::string_view chunk : bytes.Chunks()) {
    while (!chunk.empty()) {
      const ssize_t written = write(descriptor, chunk.data(), chunk.size());
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) chunk.remove_prefix(written);
    }
  }
  return true;
}

struct StagedFile {
  std::string temporary;
  std::string destination;
};

absl::Status Stage(const FileContents& file, std::vector<StagedFile>& staged) {
  struct stat existing{};
  const bool replaces = stat(file.path.c_str(), &existing) == 0;
  if (replaces && !S_ISREG(existing.st_mode)) {
    return Invalid(Printable(file.path), ": exists and is not a regular file");
  }
  // Renaming over a symbolic link would replace the link instead of its file.
  std::error_code error;
  const std::filesystem::path destination = std::filesystem::weakly_canonical(file.path, error);
  if (error) return absl::ErrnoToStatus(error.value(), Printable(file.path));
  const std::string temporary =
      destination.parent_path() / absl::StrCat(".grapnel-", std::random_device()());
  const int descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) return SystemError(file.path);
  const absl::Cleanup closer = [&] { close(descriptor); };
  staged.push_back({temporary, destination});
  if (replaces) fchmod(descriptor, existing.st_mode & 0777);
  // A file that replaces another must reach the disk first, or a crash could lose both.
  if (!WriteAll(descriptor, file.bytes) || (replaces && fsync(descriptor) != 0)) {
    return SystemError(file.path);
  }
  return absl::OkStatus();
}

}  // namespace

SharedBytes SharedBytes::FromCord(absl::Cord cord) {
  auto owner = std::make_shared<absl::Cord>(std::move(cord));
  return {owner->Flatten(), owner};
}

absl::Cord SharedBytes::ToCord() const {
  return absl::MakeCordFromExternal(view, [kept_alive = owner] {});
}

absl::StatusOr<SharedBytes> MapFile(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe waits for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return SystemError(path);
  const absl::Cleanup closer = [&] { close(descriptor); };
  struct stat info{};
  if (fstat(descriptor, &info) != 0) return SystemError(path);
  if (!S_ISREG(info.st_mode)) return Invalid(Printable(path), ": not a regular file");
  const size_t size = info.st_size;
  if (size == 0) return Invalid(Printable(path), ": the file is empty");
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) return SystemError(path);
  return SharedBytes{{static_cast<const char*>(address), size},
                     std::shared_ptr<void>(address, [size](void* start) { munmap(start, size); })};
}

absl::Status WriteFiles(const std::vector<FileContents>& files) {
  std::vector<StagedFile> staged;
  const absl::Cleanup remover = [&] {
    for (const StagedFile& file : staged) unlink(file.temporary.c_str());
  };
  for (const FileContents& file : files) RETURN_IF_ERROR(Stage(file, staged));
  for (const StagedFile& file : staged) {
    if (std::rename(file.temporary.c_str(), file.destination.c_str()) != 0) {
      return SystemError(file.destination);
    }
  }
  return absl::OkStatus();
}

}  // namespace grapnel
