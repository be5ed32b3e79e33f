#include <memory>

#include "absl/strings/strip.h"
#include "base/memory.h"
#include "base/status.h"
#include "base/text.h"
#include "formats/npy/npy.h"
#include "zip.h"

// An .npz file is a zip archive of .npy files.

namespace grapnel::npy {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

absl::Status DamagedArchive() {
  return Invalid("it is not an .npz file, or is truncated or damaged");
}

absl::StatusOr<Archive> OpenArchive(std::string_view bytes) {
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
  if (source == nullptr) return DamagedArchive();
  Archive archive(zip_open_from_source(source, ZIP_RDONLY, nullptr), zip_discard);
  if (archive != nullptr) return archive;
  zip_source_free(source);
  return DamagedArchive();
}

absl::StatusOr<Tensor> ReadEntry(zip_t* archive, const zip_stat_t& entry, size_t archive_bytes) {
  // Deflate packs no tighter, so a larger size is false, and must not be allocated.
  constexpr uint64_t kGreatestRatio = 1040;
  if (entry.size / kGreatestRatio > archive_bytes) return DamagedArchive();
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
      zip_fopen_index(archive, entry.index, 0), zip_fclose);
  if (file == nullptr) return Invalid("it cannot be read: ", zip_strerror(archive));
  const auto size = static_cast<int64_t>(entry.size);
  ASSIGN_OR_RETURN(const std::shared_ptr<std::byte> memory, AllocateBytes(size));
  // The checksum is compared only by a read that meets the entry's end.
  if (char beyond = 0;
      zip_fread(file.get(), memory.get(), size) != size || zip_fread(file.get(), &beyond, 1) != 0)
    return Invalid("it is damaged: its size or its checksum is wrong");
  return Read({{reinterpret_cast<const char*>(memory.get()), entry.size}, memory});
}

}  // namespace

absl::StatusOr<std::map<std::string, Tensor>> ReadArchive(const SharedBytes& bytes) {
  // To libzip, no bytes are an archive without entries.
  if (bytes.view.empty()) return DamagedArchive();
  ASSIGN_OR_RETURN(const Archive archive, OpenArchive(bytes.view));
  std::map<std::string, Tensor> arrays;
  for (int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    zip_stat_t entry;
    if (zip_stat_index(archive.get(), i, 0, &entry) != 0) return DamagedArchive();
    const std::string name(absl::StripSuffix(entry.name, ".npy"));
    ASSIGN_OR_RETURN(arrays[name], Within(ReadEntry(archive.get(), entry, bytes.view.size()),
                                          "array ", Quoted(name)));
  }
  return arrays;
}

}  // namespace grapnel::npy
