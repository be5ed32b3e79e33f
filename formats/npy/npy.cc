#include "formats/npy/npy.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "graph/addressing/indexing.h"

namespace grapnel::npy {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

constexpr std::pair<DType, std::string_view> kCodes[] = {
    {DType::kBool, "|b1"}, {DType::kI8, "|i1"},  {DType::kQI8, "|i1"}, {DType::kI16, "<i2"},
    {DType::kI32, "<i4"},  {DType::kI64, "<i8"}, {DType::kU8, "|u1"},  {DType::kU16, "<u2"},
    {DType::kF16, "<f2"},  {DType::kF32, "<f4"}, {DType::kF64, "<f8"}, {DType::kU32, "<u4"},
    {DType::kU64, "<u8"}};

// What stands between `open` and `close` after `key` in the header's Python dictionary.
std::optional<std::string_view> Entry(std::string_view header, std::string_view key, char open,
                                      char close) {
  const size_t at = header.find(key);
  const size_t begin = at == header.npos ? at : header.find(open, at + key.size());
  const size_t end = begin == header.npos ? begin : header.find(close, begin + 1);
  if (end == header.npos) return std::nullopt;
  return absl::StripAsciiWhitespace(header.substr(begin + 1, end - begin - 1));
}

// NumPy also takes a type's name, or its C character, in place of its code.
constexpr std::pair<std::string_view, std::string_view> kSynonyms[] = {
    {"bool", "b1"},
    {"?", "b1"},
    {"int8", "i1"},
    {"b", "i1"},
    {"int16", "i2"},
    {"h", "i2"},
    {"int32", "i4"},
    {"i", "i4"},
    {"int64", "i8"},
    {"l", "i8"},
    {"q", "i8"},
    {"uint8", "u1"},
    {"B", "u1"},
    {"uint16", "u2"},
    {"H", "u2"},
    {"uint32", "u4"},
    {"I", "u4"},
    {"uint64", "u8"},
    {"L", "u8"},
    {"Q", "u8"},
    {"float16", "f2"},
    {"e", "f2"},
    {"float32", "f4"},
    {"f", "f4"},
    {"float64", "f8"},
    {"d", "f8"},
    // TensorFlow saves quantized int8 as a record with one field of this name.
    {"qint8", "i1"}};

absl::StatusOr<DType> TypeOfCode(std::string_view code) {
  std::string_view kind = code.substr(code.find_first_of("<>|=") == 0);
  const auto* synonym =
      std::ranges::find(kSynonyms, kind, [](const auto& row) { return row.first; });
  if (synonym != std::end(kSynonyms)) kind = synonym->second;
  const auto* known =
      std::ranges::find(kCodes, kind, [](const auto& row) { return row.second.substr(1); });
  if (known != std::end(kCodes)) return known->first;
  return Invalid("element type ", Quoted(code.substr(0, 40)), " is not supported");
}

absl::StatusOr<Tensor> FromBigEndian(const Tensor& stored) {
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(stored.dtype(), stored.dims()));
  const std::string_view bytes = stored.bytes().view;
  const size_t size = SizeOf(stored.dtype());
  for (size_t at = 0; at < bytes.size(); at += size)
    std::ranges::reverse_copy(bytes.substr(at, size), tensor.mutable_data<char>() + at);
  return tensor;
}

absl::StatusOr<Tensor> FromColumnMajor(const Tensor& stored) {
  StridedView view = StridedView::Dense({stored.dims().rbegin(), stored.dims().rend()});
  std::ranges::reverse(view.dims);
  std::ranges::reverse(view.strides);
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(stored.dtype(), stored.dims()));
  const int64_t size = SizeOf(stored.dtype());
  for (int64_t i = 0, count = stored.elements(); i < count; ++i) {
    std::memcpy(tensor.mutable_data<char>() + i * size, stored.data<char>() + view.At(i) * size,
                size);
  }
  return tensor;
}

}  // namespace

absl::StatusOr<Tensor> Read(const SharedBytes& bytes) {
  const std::string_view file = bytes.view;
  if (!file.starts_with(kMagic) || file.size() < 12) return Invalid("not a .npy file");
  const size_t length_bytes = file[kMagic.size()] == 1 ? 2 : 4;
  size_t length = 0;
  std::memcpy(&length, file.data() + 8, length_bytes);
  if (length > file.size() - 8 - length_bytes) return Invalid("its .npy header is damaged");
  // Python takes either kind of quote, and needs no comma after a dictionary's last entry.
  const std::string header =
      absl::StrReplaceAll(file.substr(8 + length_bytes, length), {{"\"", "'"}, {"}", ",}"}});
  const auto code = Entry(header, "'descr'", '\'', '\'');
  const auto order = Entry(header, "'fortran_order'", ':', ',');
  const auto sizes = Entry(header, "'shape'", '(', ')');
  if (!code || !sizes || (order != "True" && order != "False"))
    return Invalid("its .npy header is damaged");

  ASSIGN_OR_RETURN(const DType dtype, TypeOfCode(*code));
  Ints dims;
  for (std::string_view word : absl::StrSplit(*sizes, ',', absl::SkipWhitespace())) {
    // Python 2 wrote long integers with a suffix.
    if (!absl::SimpleAtoi(absl::StripSuffix(absl::StripAsciiWhitespace(word), "L"),
                          &dims.emplace_back()))
      return Invalid("its .npy header is damaged");
  }
  RETURN_IF_ERROR(Shape(dims).Validate());
  // Whatever follows the array is ignored, as by NumPy, which may append further arrays.
  const std::string_view data = file.substr(8 + length_bytes + length, Type{dtype, dims}.bytes());
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Share(dtype, dims, {data, bytes.owner}));
  if (code->starts_with('>')) {
    ASSIGN_OR_RETURN(tensor, FromBigEndian(tensor));
  }
  return *order == "True" ? FromColumnMajor(tensor) : tensor;
}

absl::Cord Write(const Tensor& tensor) {
  // NumPy has no bf16, and f32 holds each exactly.
  if (tensor.dtype() == DType::kBf16)
    return Write(Tensor::FromReals(DType::kF32, tensor.dims(), tensor.ToReals()));
  if (IsNibble(tensor.dtype()))
    return Write(*Tensor::Share(tensor.dtype() == DType::kI4 ? DType::kI8 : DType::kU8,
                                tensor.dims(), tensor.bytes()));
  const auto* known =
      std::ranges::find(kCodes, tensor.dtype(), [](const auto& entry) { return entry.first; });
  std::string header = absl::StrCat(
      "{'descr': '", known->second, "', 'fortran_order': False, 'shape': (",
      absl::StrJoin(tensor.dims(), ", "), tensor.dims().size() == 1 ? "," : "", "), }");
  header.append(-(header.size() + 11) % 64, ' ').push_back('\n');
  absl::Cord file(kMagic);
  file.Append(
      std::string{1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)});
  file.Append(header);
  file.Append(tensor.bytes().ToCord());
  return file;
}

}  // namespace grapnel::npy
