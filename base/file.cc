#include "base/file.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "base/text.h"

namespace grapnel {
namespace {

namespace fs = std::filesystem;

absl::Status SystemError(const std::string& path) {
  return absl::ErrnoToStatus(errno, Printable(path));
}

absl::Status SystemError(const std::error_code& error, const std::string& path) {
  return absl::ErrnoToStatus(error.value(), Printable(path));
}

// Dropping the pages of any other memory would zero it.
struct MappedFiles {
  std::mutex lock;
  std::map<const char*, size_t> sizes;
};
MappedFiles& Mapped() {
  static auto* const files = new MappedFiles;
  return *files;
}

// The start of the mapped file that holds the bytes, or null. The caller holds the lock.
const char* MappingOf(std::string_view bytes) {
  auto file = Mapped().sizes.upper_bound(bytes.data());
  if (file == Mapped().sizes.begin()) return nullptr;
  const auto& [start, size] = *--file;
  return std::greater()(bytes.data() + bytes.size(), start + size) ? nullptr : start;
}

// While one of these lives, a signal that would end the process waits. Writers see it pending, give
// up and remove their temporary files, and the last of them lets it through. A signal that the
// program handles or ignores is left to it.
class DeferredSignals {
 public:
  DeferredSignals() {
    const std::scoped_lock held(lock_);
    if (writers_++ == 0) SwapHandlers(SIG_DFL, Remember);
  }
  ~DeferredSignals() {
    const std::scoped_lock held(lock_);
    if (--writers_ > 0) return;
    SwapHandlers(Remember, SIG_DFL);
    // This thread may block it, so it goes to the process.
    if (const int signal = pending_.exchange(0); signal != 0) kill(getpid(), signal);
  }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;

  static bool is_pending() { return pending_ != 0; }

 private:
  static void Remember(int signal) { pending_ = signal; }

  static void SwapHandlers(void (*from)(int), void (*to)(int)) {
    for (const int signal : std::array{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM,
                                       SIGPIPE, SIGXCPU, SIGXFSZ}) {
      struct sigaction action{};
      if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler != from) continue;
      action.sa_handler = to;
      action.sa_flags = SA_RESTART;
      sigaction(signal, &action, nullptr);
    }
  }

  static inline std::mutex lock_;
  static inline int writers_ = 0;
  static inline std::atomic<int> pending_ = 0;
};

bool WriteAll(int descriptor, const absl::Cord& bytes) {
  constexpr size_t kPiece = 16 << 20;
  for (std::string_view chunk : bytes.Chunks()) {
    while (!chunk.empty()) {
      if (DeferredSignals::is_pending()) {
        errno = EINTR;
        return false;
      }
      const ssize_t written = write(descriptor, chunk.data(), std::min(chunk.size(), kPiece));
      if (written < 0 && errno != EINTR) return false;
      if (written <= 0) continue;
      ForgetPages(chunk.substr(0, written));
      chunk.remove_prefix(written);
    }
  }
  return true;
}

std::string TemporaryBeside(const fs::path& destination) {
  return destination.parent_path() / absl::StrCat(".grapnel-", std::random_device()());
}

struct StagedFile {
  std::string temporary;
  std::string destination;
  const FileContents* file;
};

absl::Status MoveIntoPlace(const StagedFile& staged) {
  const char *from = staged.temporary.c_str(), *to = staged.destination.c_str();
  if (staged.file->may_replace)
    return std::rename(from, to) == 0 ? absl::OkStatus() : SystemError(staged.destination);
  // Network file systems lack the first call, and some others have no links.
  if (syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0 ||
      (errno != EEXIST && link(from, to) == 0))
    return absl::OkStatus();
  const absl::Status failure = SystemError(staged.destination);
  return FileHolds(staged.destination, staged.file->bytes) ? absl::OkStatus() : failure;
}

absl::Status Stage(const FileContents& file, std::vector<StagedFile>& staged) {
  struct stat existing{};
  const bool replaces = stat(file.path.c_str(), &existing) == 0;
  if (replaces && !S_ISREG(existing.st_mode)) {
    return Invalid(Printable(file.path), ": exists and is not a regular file");
  }
  // Renaming over a symbolic link would replace the link instead of its file.
  std::error_code error;
  const fs::path destination = fs::weakly_canonical(file.path, error);
  if (error) return SystemError(error, file.path);
  const std::string temporary = TemporaryBeside(destination);
  const int descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) return SystemError(file.path);
  const absl::Cleanup closer = [&] { close(descriptor); };
  staged.push_back({temporary, destination, &file});
  if (replaces) fchmod(descriptor, existing.st_mode & 0777);
  // A file that replaces another must reach the disk first, or a crash could lose both. So must
  // the new files that it refers to.
  if (!WriteAll(descriptor, file.bytes) ||
      ((replaces || !file.may_replace) && fsync(descriptor) != 0)) {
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
  const auto* start = static_cast<const char*>(address);
  const std::scoped_lock held(Mapped().lock);
  Mapped().sizes[start] = size;
  return SharedBytes{{start, size}, std::shared_ptr<void>(address, [=](void*) {
                       const std::scoped_lock held(Mapped().lock);
                       Mapped().sizes.erase(start);
                       munmap(address, size);
                     })};
}

absl::StatusOr<SharedBytes> ReadOrMapFile(const std::string& path) {
  constexpr size_t kMostRead = 16 << 20;
  ASSIGN_OR_RETURN(SharedBytes mapped, MapFile(path));
  if (mapped.view.size() > kMostRead) return mapped;
  auto copy = std::make_shared<std::string>(mapped.view.size(), '\0');
  if (!std::ifstream(path, std::ios::binary).read(copy->data(), std::ssize(*copy)))
    return Invalid(Printable(path), ": the file shrank while it was read");
  return SharedBytes{*copy, copy};
}

bool IsMapped(std::string_view bytes) {
  const std::scoped_lock held(Mapped().lock);
  return MappingOf(bytes) != nullptr;
}

void ForgetPages(std::string_view bytes) {
  constexpr size_t kWorthACall = 256 << 10;
  if (bytes.size() < kWorthACall) return;
  const std::scoped_lock held(Mapped().lock);
  const char* start = MappingOf(bytes);
  if (start == nullptr) return;
  const size_t lead = (bytes.data() - start) % sysconf(_SC_PAGE_SIZE);
  madvise(const_cast<char*>(bytes.data()) - lead, bytes.size() + lead, MADV_DONTNEED);
}

bool FileHolds(const std::string& path, const absl::Cord& bytes) {
  const absl::StatusOr<SharedBytes> file = MapFile(path);
  return file.ok() && bytes == file->view;
}

void ForgetAllPages() {
  const std::scoped_lock held(Mapped().lock);
  for (const auto& [start, size] : Mapped().sizes)
    madvise(const_cast<char*>(start), size, MADV_DONTNEED);
}

absl::Status WriteFiles(const std::vector<FileContents>& files) {
  const DeferredSignals deferred;
  std::vector<StagedFile> staged;
  const absl::Cleanup remover = [&] {
    for (const StagedFile& file : staged) unlink(file.temporary.c_str());
  };
  for (const FileContents& file : files) RETURN_IF_ERROR(Stage(file, staged));
  for (const StagedFile& file : staged) RETURN_IF_ERROR(MoveIntoPlace(file));
  return absl::OkStatus();
}

absl::Status WriteFolder(const std::string& path, const std::vector<FileContents>& files,
                         const std::vector<std::string>& outdated) {
  const DeferredSignals deferred;
  std::error_code error;
  fs::path destination = fs::weakly_canonical(fs::absolute(path, error), error);
  if (!destination.has_filename()) destination = destination.parent_path();
  const fs::path staged = TemporaryBeside(destination);
  if (!error) fs::create_directory(staged, error);
  if (error) return SystemError(error, path);
  const absl::Cleanup remover = [&] { fs::remove_all(staged, error); };

  const bool replaces = fs::exists(destination, error);
  if (replaces) {
    using enum fs::copy_options;
    for (const fs::directory_entry& entry : fs::directory_iterator(destination, error)) {
      const std::string name = entry.path().filename();
      if (std::ranges::count(outdated, name) > 0) continue;
      fs::copy(entry, staged / name, recursive | copy_symlinks, error);
      if (error) return SystemError(error, entry.path());
    }
    if (!error) fs::permissions(staged, fs::status(destination, error).permissions(), error);
    if (error) return SystemError(error, path);
  }
  for (const FileContents& file : files) {
    const fs::path inside = staged / file.path;
    fs::create_directories(inside.parent_path(), error);
    if (!inside.has_filename()) continue;  // An empty folder.
    unlink(inside.c_str());
    const int descriptor = open(inside.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0) return SystemError(path);
    const absl::Cleanup closer = [&] { close(descriptor); };
    if (!WriteAll(descriptor, file.bytes) || (replaces && fsync(descriptor) != 0))
      return SystemError(path);
  }
  if (syscall(SYS_renameat2, AT_FDCWD, staged.c_str(), AT_FDCWD, destination.c_str(),
              replaces ? RENAME_EXCHANGE : 0) != 0)
    return SystemError(path);
  return absl::OkStatus();
}

}  // namespace grapnel
