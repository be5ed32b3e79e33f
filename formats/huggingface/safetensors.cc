#include "formats/huggingface/safetensors.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "base/status.h"
#include "base/text.h"
#include "formats/huggingface/config_fields.h"

// A file is the length of a JSON header in 8 bytes, that header, and then the tensors' bytes with
// no gap. The header gives each tensor a type, a shape, and where its bytes begin and end.

namespace grapnel::huggingface {
namespace {

constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.

DType StoredType(std::string_view name) {
  using enum DType;
  constexpr std::pair<std::string_view, DType> kTypes[] = {
      {"BF16", kBf16}, {"F16", kF16}, {"F32", kF32}, {"F64", kF64}, {"I8", kI8},
      {"I16", kI16},   {"I32", kI32}, {"I64", kI64}, {"U8", kU8},   {"BOOL", kBool}};
  const auto* found = std::ranges::find(kTypes, name, &std::pair<std::string_view, DType>::first);
  return found != std::end(kTypes) ? found->second : kUnknown;
}

struct StoredRange {
  int64_t begin, end;
  std::string name;
};

absl::Status CheckRangesTile(std::vector<StoredRange> ranges, int64_t size) {
  std::ranges::sort(ranges, {},
                    [](const StoredRange& range) { return std::tie(range.begin, range.end); });
  int64_t reached = 0;
  for (const auto& [begin, end, name] : ranges) {
    if (begin != reached) {
      return Invalid("it is damaged: tensor ", Quoted(name),
                     begin < reached ? " overlaps another" : " follows bytes of no tensor");
    }
    reached = end;
  }
  if (reached == size) return absl::OkStatus();
  return Invalid("it is damaged: ", size - reached, " bytes follow its last tensor");
}

}  // namespace

absl::StatusOr<StoredTensors> ReadSafetensors(const SharedBytes& file) {
  uint64_t length = 0;
  if (file.view.size() < sizeof(length))
    return Invalid("it is truncated: it has only ", file.view.size(), " bytes");
  std::memcpy(&length, file.view.data(), sizeof(length));
  const std::string_view rest = file.view.substr(sizeof(length));
  if (length > kLongestHeader)
    return Invalid("it is damaged or not safetensors: its header would take ", length, " bytes");
  if (length > rest.size())
    return Invalid("it is truncated: it ends within its header of ", length, " bytes");
  ASSIGN_OR_RETURN(const Json header,
                   Within(ParseJsonObject(rest.substr(0, length)), "its header is damaged"));
  const std::string_view data = rest.substr(length);

  StoredTensors tensors;
  std::vector<StoredRange> ranges;
  absl::Status status;
  ConfigFields entries(header, status);
  for (const std::string& name : entries.Names()) {
    if (name == "__metadata__") continue;
    ConfigFields entry = entries.Nested(name);
    const std::string type = entry.Text("dtype");
    const Ints dims = entry.Integers("shape"), offsets = entry.Integers("data_offsets");
    if (!entry.Has("shape") || std::ranges::any_of(dims, [](int64_t size) { return size < 0; }))
      entry.Refuse("shape", "but must list sizes");
    if (offsets.size() != 2 || offsets[0] < 0 || offsets[1] < offsets[0])
      entry.Refuse("data_offsets", "but must be a start and an end");
    RETURN_IF_ERROR(Within(status, "its header is damaged"));
    if (offsets[1] > std::ssize(data)) {
      return Invalid("it is truncated: tensor ", Quoted(name), " ends ",
                     offsets[1] - std::ssize(data), " bytes past the end of the file");
    }
    ranges.push_back({offsets[0], offsets[1], name});
    if (StoredType(type) == DType::kUnknown) {
      tensors.emplace(name, Unsupported("tensor ", Quoted(name), " has the type ", Quoted(type),
                                        ", which Grapnel does not read"));
      continue;
    }
    const SharedBytes bytes{data.substr(offsets[0], offsets[1] - offsets[0]), file.owner};
    ASSIGN_OR_RETURN(tensors[name], Within(Tensor::Share(StoredType(type), dims, bytes),
                                           "it is damaged: tensor ", Quoted(name)));
  }
  RETURN_IF_ERROR(CheckRangesTile(std::move(ranges), std::ssize(data)));
  return tensors;
}

}  // namespace grapnel::huggingface
