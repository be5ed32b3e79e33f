#include <cstring>

#include "absl/strings/strip.h"
#include "base/memory.h"
#include "base/status.h"
#include "base/text.h"
#include "formats/npy/npy.h"

// From zlib, which Protobuf brings without its header.
// NOLINTBEGIN(google-runtime-int)
extern "C" {
int uncompress(void* to, unsigned long* to_size, const void* from, unsigned long from_size);
unsigned long crc32_z(unsigned long start, const void* bytes, size_t size);
}
// NOLINTEND(google-runtime-int)

// An .npz file is a zip archive of .npy files. Its directory, at the end, says where they lie.

namespace grapnel::npy {
namespace {

// Little-endian fields at offsets from a record's start. Past the file's end they read as zero.
struct ZipRecord {
  std::string_view file;
  uint64_t start;

  std::string_view Bytes(uint64_t offset, uint64_t count) const {
    return start > file.size() || offset > file.size() - start ? ""
                                                               : file.substr(start + offset, count);
  }
  uint64_t Field(uint64_t offset, uint64_t count) const {
    uint64_t value = 0;
    std::ranges::copy(Bytes(offset, count), reinterpret_cast<char*>(&value));
    return value;
  }
};

absl::Status DamagedArchive() {
  return Invalid("it is not an .npz file, or is truncated or damaged");
}

// A zip entry is a zlib stream without its header and its checksum. So zlib reports it cut short
// after it has written all of it, and the entry's own checksum decides.
absl::StatusOr<SharedBytes> Inflate(std::string_view deflated, uint64_t size) {
  constexpr uint64_t kGreatestRatio = 1040;
  if (size / kGreatestRatio > deflated.size()) return DamagedArchive();
  ASSIGN_OR_RETURN(const std::shared_ptr<std::byte> memory,
                   AllocateBytes(static_cast<int64_t>(size)));
  const std::string stream = absl::StrCat("\x78\x9c", deflated);
  uint64_t done = size;
  uncompress(memory.get(), &done, stream.data(), stream.size());
  if (done != size) return DamagedArchive();
  return SharedBytes{{reinterpret_cast<const char*>(memory.get()), size}, memory};
}

absl::StatusOr<SharedBytes> ContentsOf(const ZipRecord& entry, const SharedBytes& file) {
  constexpr uint64_t kStored = 0, kDeflated = 8, kWideFields = 1;
  uint64_t size = entry.Field(24, 4), stored = entry.Field(20, 4), start = entry.Field(42, 4);
  // Those that do not fit in 32 bits are in an extra field, in this order.
  uint64_t extra = 46 + entry.Field(28, 2);
  const bool has_wide = entry.Field(std::exchange(extra, extra + 4), 2) == kWideFields;
  for (uint64_t* field : {&size, &stored, &start}) {
    if (*field == UINT32_MAX && has_wide) *field = entry.Field(std::exchange(extra, extra + 8), 8);
  }
  const ZipRecord local{file.view, start};
  const std::string_view bytes = local.Bytes(30 + local.Field(26, 2) + local.Field(28, 2), stored);
  const uint64_t method = entry.Field(10, 2);
  if (local.Bytes(0, 4) != "PK\3\4" || bytes.size() != stored ||
      (method != kStored && method != kDeflated))
    return DamagedArchive();
  SharedBytes contents{bytes, file.owner};
  if (method == kDeflated) {
    ASSIGN_OR_RETURN(contents, Inflate(bytes, size));
  }
  if (crc32_z(0, contents.view.data(), contents.view.size()) != entry.Field(16, 4))
    return Invalid("it is damaged: its checksum is wrong");
  return contents;
}

}  // namespace

absl::StatusOr<std::map<std::string, Tensor>> ReadArchive(const SharedBytes& bytes) {
  const ZipRecord end{bytes.view, bytes.view.rfind("PK\5\6")};
  if (end.start == std::string_view::npos) return DamagedArchive();
  ZipRecord entry{bytes.view, end.Field(16, 4)};
  if (const ZipRecord wide{bytes.view, end.start - 76}; wide.Bytes(0, 4) == "PK\6\6")
    entry.start = wide.Field(48, 8);
  std::map<std::string, Tensor> arrays;
  for (uint64_t left = end.Field(10, 2); left > 0; --left) {
    if (entry.Bytes(0, 4) != "PK\1\2") return DamagedArchive();
    const std::string name(absl::StripSuffix(entry.Bytes(46, entry.Field(28, 2)), ".npy"));
    ASSIGN_OR_RETURN(const SharedBytes contents,
                     Within(ContentsOf(entry, bytes), "array ", Quoted(name)));
    ASSIGN_OR_RETURN(arrays[name], Within(Read(contents), "array ", Quoted(name)));
    entry.start += 46 + entry.Field(28, 2) + entry.Field(30, 2) + entry.Field(32, 2);
  }
  return arrays;
}

}  // namespace grapnel::npy
