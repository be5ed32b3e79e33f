#include "formats/tensorflow/saved_model/sorted_table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "absl/crc/crc32c.h"
#include "base/checksum.h"
#include "base/file.h"
#include "base/status.h"
#include "google/protobuf/io/coded_stream.h"

// A file is blocks, then a footer that locates the block that locates the others. A block is
// entries, a list of offsets into them, that list's length, a compression byte and a checksum.

namespace grapnel::tensorflow {
namespace {

constexpr std::string_view kMagic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
constexpr size_t kFooterBytes = 48, kTrailerBytes = 5, kMaxVarintBytes = 10;
// Keys share prefixes, so without a limit a small file could spell huge ones.
constexpr uint64_t kMaxKeyBytes = 4096;

absl::Status Damaged() { return Invalid("the file is truncated or damaged"); }

bool Take(std::string_view& bytes, uint64_t& number) {
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                std::min(bytes.size(), kMaxVarintBytes));
  if (!stream.ReadVarint64(&number)) return false;
  bytes.remove_prefix(stream.CurrentPosition());
  return true;
}

void Put(std::string& bytes, uint64_t number) {
  std::array<uint8_t, kMaxVarintBytes> varint{};
  bytes.append(varint.data(), google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(
                                  number, varint.data()));
}

uint32_t WordAt(std::string_view bytes, size_t at) {
  uint32_t word = 0;
  std::memcpy(&word, bytes.data() + at, sizeof(word));
  return word;
}

void PutWord(std::string& bytes, uint32_t word) {
  bytes.append(reinterpret_cast<const char*>(&word), sizeof(word));
}

// Snappy: the full length, then literals and copies of what is already out.
absl::StatusOr<std::string> Decompress(std::string_view bytes) {
  uint64_t size = 0;
  if (!Take(bytes, size)) return Damaged();
  std::string out;
  while (!bytes.empty() && out.size() < size) {
    const auto tag = static_cast<uint8_t>(bytes.front());
    const uint32_t kind = tag & 3, high = tag >> 2;
    const size_t extra = kind == 0 ? (high < 60 ? 0 : high - 59) : 1 << (kind - 1);
    if (bytes.size() <= extra) return Damaged();
    uint64_t number = 0;
    std::memcpy(&number, bytes.data() + 1, extra);
    bytes.remove_prefix(1 + extra);
    if (kind == 0) {
      const uint64_t length = (extra > 0 ? number : high) + 1;
      if (length > bytes.size()) return Damaged();
      out += bytes.substr(0, length);
      bytes.remove_prefix(length);
      continue;
    }
    const uint64_t distance = kind == 1 ? number | (high >> 3) << 8 : number;
    if (distance == 0 || distance > out.size()) return Damaged();
    for (uint32_t left = kind == 1 ? (high & 7) + 4 : high + 1; left > 0; --left)
      out += out[out.size() - distance];
  }
  if (out.size() != size) return Damaged();
  return out;
}

// `handle` is an offset and a size. Returns where the block ends.
absl::StatusOr<uint64_t> ReadBlock(std::string_view file, std::string_view handle,
                                   uint64_t earliest, Table& table) {
  uint64_t offset = 0, size = 0;
  if (!Take(handle, offset) || !Take(handle, size) || offset < earliest || offset > file.size() ||
      size > file.size() || offset + size + kTrailerBytes > file.size() ||
      !ChecksumsAgree(MaskedChecksum(file.substr(offset, size + 1)),
                      WordAt(file, offset + size + 1)))
    return Damaged();
  std::string block(file.substr(offset, size));
  if (file[offset + size] != 0) {
    ASSIGN_OR_RETURN(block, file[offset + size] == 1 ? Decompress(block) : Damaged());
  }
  const uint64_t tail = block.size() < 4 ? 4 : 4 * (uint64_t{WordAt(block, block.size() - 4)} + 1);
  if (tail > block.size()) return Damaged();
  std::string key;
  for (std::string_view entries(block.data(), block.size() - tail); !entries.empty();) {
    uint64_t shared = 0, own = 0, value = 0;
    if (!Take(entries, shared) || !Take(entries, own) || !Take(entries, value) ||
        shared > key.size() || own > entries.size() || value > entries.size() - own ||
        shared + own > kMaxKeyBytes)
      return Damaged();
    key.resize(shared);
    table[key.append(entries.substr(0, own))] = entries.substr(own, value);
    entries.remove_prefix(own + value);
  }
  return offset + size;
}

// Returns the block's handle.
std::string AppendBlock(const Table& table, std::string& file) {
  std::string block, offsets, handle;
  for (const auto& [key, value] : table) {
    PutWord(offsets, block.size());
    for (const size_t number : {size_t{0}, key.size(), value.size()}) Put(block, number);
    block.append(key).append(value);
  }
  if (table.empty()) PutWord(offsets, 0);
  PutWord(block += offsets, offsets.size() / 4);
  Put(handle, file.size());
  Put(handle, block.size());
  block += '\0';
  PutWord(file += block, MaskedChecksum(block));
  return handle;
}

}  // namespace

uint32_t MaskedChecksum(std::string_view bytes) {
  constexpr size_t kPiece = 16 << 20;
  absl::crc32c_t checksum{0};
  for (size_t at = 0; at < bytes.size(); at += kPiece) {
    checksum = absl::ExtendCrc32c(checksum, bytes.substr(at, kPiece));
    ForgetPages(bytes.substr(at, kPiece));
  }
  return std::rotr(static_cast<uint32_t>(checksum), 15) + 0xa282ead8U;
}

absl::StatusOr<Table> ReadTable(std::string_view bytes) {
  if (bytes.size() < kFooterBytes || !bytes.ends_with(kMagic)) return Damaged();
  std::string_view footer = bytes.substr(bytes.size() - kFooterBytes);
  if (uint64_t unused = 0; !Take(footer, unused) || !Take(footer, unused)) return Damaged();
  Table index, table;
  RETURN_IF_ERROR(ReadBlock(bytes, footer, 0, index).status());
  uint64_t end = 0;
  for (const auto& [last_key, handle] : index) {
    ASSIGN_OR_RETURN(end, ReadBlock(bytes, handle, end, table));
  }
  return table;
}

std::string WriteTable(const Table& table) {
  std::string file;
  const Table index = {{table.empty() ? "" : table.rbegin()->first, AppendBlock(table, file)}};
  std::string footer = AppendBlock({}, file);
  footer += AppendBlock(index, file);
  footer.resize(kFooterBytes - kMagic.size());
  return absl::StrCat(file, footer, kMagic);
}

}  // namespace grapnel::tensorflow
