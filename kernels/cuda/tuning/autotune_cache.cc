#include "kernels/cuda/tuning/autotune_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/crc/crc32c.h"
#include "base/file.h"
#include "base/status.h"
#include "base/text.h"
#include "proto/autotune.pb.h"

namespace grapnel::cuda {
namespace {

constexpr uint32_t kVersion = 1;
constexpr std::string_view kMagic = "GRAPTUNE";
constexpr size_t kPrefixBytes = kMagic.size() + sizeof(uint32_t);

using Choices = std::map<AutotuneCache::Key, AutotuneCache::Choice>;

std::string PrefixFor(std::string_view message) {
  const auto checksum = static_cast<uint32_t>(absl::ComputeCrc32c(message));
  return absl::StrCat(kMagic,
                      std::string_view(reinterpret_cast<const char*>(&checksum), sizeof(checksum)));
}

// DataLoss if the file is damaged.
absl::StatusOr<Choices> Read(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) return Choices();
  if (std::filesystem::file_size(path, error) < kPrefixBytes) return absl::DataLossError("");
  ASSIGN_OR_RETURN(const SharedBytes file, MapFile(path));
  const std::string_view message = file.view.substr(std::min(kPrefixBytes, file.view.size()));
  proto::AutotuneRecords stored;
  if (!file.view.starts_with(PrefixFor(message)) || !stored.ParseFromString(message))
    return absl::DataLossError("");
  if (stored.version() != kVersion) {
    return Unsupported(Printable(path), " has format version ", stored.version(),
                       ", and this Grapnel reads version ", kVersion);
  }
  Choices choices;
  for (const proto::AutotuneRecord& record : stored.records())
    choices[{record.card(), record.libraries(), record.problem()}] = {
        record.route(),
        record.engine(),
        record.time_us(),
        record.plan(),
        {record.rejections().begin(), record.rejections().end()}};
  return choices;
}

absl::Status Write(const std::string& path, const Choices& choices) {
  proto::AutotuneRecords stored;
  stored.set_version(kVersion);
  for (const auto& [key, choice] : choices) {
    proto::AutotuneRecord& record = *stored.add_records();
    std::tie(*record.mutable_card(), *record.mutable_libraries(), *record.mutable_problem()) = key;
    record.set_route(choice.route);
    record.set_engine(choice.engine);
    record.set_time_us(choice.time_us);
    record.set_plan(choice.plan);
    // A library's message may hold any bytes, and a string field only UTF-8.
    for (const std::string& rejection : choice.rejections)
      record.add_rejections(Printable(rejection));
  }
  const std::string message = stored.SerializeAsString();
  return WriteFiles({{path, absl::Cord(PrefixFor(message) + message)}});
}

}  // namespace

AutotuneCache::AutotuneCache(std::string path, std::vector<std::string>& notes)
    : path_(std::move(path)), notes_(notes) {
  if (path_.empty()) return;
  absl::StatusOr<Choices> stored = Read(path_);
  is_damaged_ = absl::IsDataLoss(stored.status());
  if (stored.ok()) {
    known_ = *std::move(stored);
  } else if (!is_damaged_) {
    notes_.push_back(
        absl::StrCat("tuning without the autotune cache: ", stored.status().message()));
    path_.clear();
  }
}

const AutotuneCache::Choice* AutotuneCache::Find(const Key& key) const {
  const auto found = known_.find(key);
  return found == known_.end() ? nullptr : &found->second;
}

void AutotuneCache::Add(const Key& key, const Choice& choice) {
  known_[key] = added_[key] = choice;
}

void AutotuneCache::Save() {
  if (path_.empty() || (added_.empty() && !is_damaged_)) return;
  if (const absl::Status status = Merge(); !status.ok())
    notes_.push_back(absl::StrCat("the autotune cache was not saved: ", status.message()));
  added_.clear();
  is_damaged_ = false;
}

absl::Status AutotuneCache::Merge() {
  // The file is replaced whole, so readers need no lock, and writers lock its folder.
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::absolute(path_, error).parent_path();
  std::filesystem::create_directories(folder, error);
  const int lock = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (lock < 0) return absl::ErrnoToStatus(errno, Printable(folder.string()));
  const absl::Cleanup unlock = [&] { close(lock); };
  flock(lock, LOCK_EX);

  absl::StatusOr<Choices> stored = Read(path_);
  if (absl::IsDataLoss(stored.status())) {
    // It may be some other file, named by mistake.
    std::string aside = path_ + ".damaged";
    while (std::filesystem::exists(aside, error)) aside += "~";
    if (std::rename(path_.c_str(), aside.c_str()) != 0)
      return absl::ErrnoToStatus(errno, Printable(path_));
    notes_.push_back(absl::StrCat("the autotune cache ", Printable(path_),
                                  " was damaged, and is rebuilt; the old file is ",
                                  Printable(aside)));
    stored = Choices();
  }
  RETURN_IF_ERROR(stored.status());
  added_.merge(*stored);
  return Write(path_, added_);
}

}  // namespace grapnel::cuda
