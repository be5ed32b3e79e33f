#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>

#include "absl/strings/numbers.h"
#include "base/memory.h"
#include "base/status.h"
#include "base/text.h"
#include "formats/onnx/tensors.h"

namespace grapnel::onnx {
namespace {

namespace fs = std::filesystem;

constexpr int32_t kExternal = 1;

struct TensorWalk {
  std::function<void(ox::TensorProto&)> visit;
  bool skips_sparse = false;

  void operator()(ox::SparseTensorProto& sparse) const {
    if (skips_sparse) return;
    visit(*sparse.mutable_values());
    visit(*sparse.mutable_indices());
  }
  void operator()(ox::NodeProto& node) const {
    for (ox::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) visit(*attribute.mutable_t());
      if (attribute.has_sparse_tensor()) (*this)(*attribute.mutable_sparse_tensor());
      std::ranges::for_each(*attribute.mutable_tensors(), visit);
    }
    ForEachSubgraph(node, std::ref(*this));
  }
  void operator()(ox::GraphProto& graph) const {
    std::ranges::for_each(*graph.mutable_initializer(), visit);
    std::ranges::for_each(*graph.mutable_sparse_initializer(), std::ref(*this));
    std::ranges::for_each(*graph.mutable_node(), std::ref(*this));
  }
  void operator()(ox::ModelProto& model) const {
    (*this)(*model.mutable_graph());
    for (ox::FunctionProto& function : *model.mutable_functions())
      std::ranges::for_each(*function.mutable_node(), std::ref(*this));
  }
};

// The bytes that a tensor takes, in the types that Grapnel lacks too. Empty for strings, and for
// types newer than this table.
std::optional<int64_t> StoredBytes(const ox::TensorProto& tensor) {
  // By TensorProto.DataType, up to INT2.
  constexpr int64_t kBits[] = {0,  32,  8,  8, 16, 16, 32, 64, 0, 8, 16, 64, 32, 64,
                               64, 128, 16, 8, 8,  8,  8,  4,  4, 4, 8,  2,  2};
  const int64_t type = tensor.data_type();
  if (type < 0 || type >= std::ssize(kBits) || kBits[type] == 0) return std::nullopt;
  const int64_t elements = Product(Ints(tensor.dims().begin(), tensor.dims().end()));
  return CeilDiv(SaturatingMul(std::max<int64_t>(elements, 0), kBits[type]), 8);
}

// A download cache links a model and its data to files that lie together elsewhere.
absl::StatusOr<std::string> Locate(const std::string& location, const fs::path& model) {
  const auto leaves = [](const fs::path& relative) {
    return relative.empty() || relative.is_absolute() || *relative.begin() == "..";
  };
  if (model.empty()) return Invalid("it has external data, so it must be loaded from its file");
  std::error_code ignored;
  const fs::path folder = fs::absolute(model, ignored).parent_path(), file = folder / location;
  const auto lies_in = [&](const fs::path& place) {
    return !leaves(fs::weakly_canonical(file, ignored).lexically_relative(place));
  };
  if (location.find('\0') != std::string::npos || leaves(fs::path(location).lexically_normal()) ||
      !(lies_in(fs::weakly_canonical(folder, ignored)) ||
        lies_in(fs::weakly_canonical(model, ignored).parent_path())))
    return Invalid("its external data ", Quoted(location), " lies outside the model's folder");
  return (model.parent_path() / location).string();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> LoadExternalData(
    ox::ModelProto& model, const std::string& path,
    const std::map<std::string, SharedBytes>& lent) {
  std::map<std::string, SharedBytes> by_location = lent;
  std::vector<std::string> files;
  const auto load = [&](ox::TensorProto& tensor) -> absl::Status {
    std::map<std::string, std::string> entries;
    for (const auto& entry : tensor.external_data()) entries[entry.key()] = entry.value();
    const std::optional<int64_t> needed = StoredBytes(tensor);
    const auto [known, is_new] = by_location.try_emplace(entries["location"]);
    SharedBytes& file = known->second;
    if (is_new) {
      ASSIGN_OR_RETURN(files.emplace_back(), Locate(entries["location"], path));
      std::error_code missing;
      if (fs::file_size(files.back(), missing) != 0) {
        ASSIGN_OR_RETURN(file, MapFile(files.back()));
      }
    }
    const uint64_t size = file.view.size();
    uint64_t offset = 0, length = 0;
    const bool is_placed =
        (!entries.contains("offset") || absl::SimpleAtoi(entries["offset"], &offset)) &&
        (!entries.contains("length") || absl::SimpleAtoi(entries["length"], &length)) &&
        offset <= size;
    // The length is optional, and runtimes take zero for a missing one.
    if (length == 0) length = needed.value_or(size - offset);
    if (!is_placed || length > size - offset)
      return Invalid("its external data is not within the ", size, " bytes of ",
                     Quoted(entries["location"]));
    tensor.set_raw_data(SharedBytes{file.view.substr(offset, length), file.owner}.ToCord());
    tensor.clear_external_data();
    tensor.clear_data_location();
    return absl::OkStatus();
  };
  absl::Status status;
  TensorWalk{[&](ox::TensorProto& tensor) {
    if (status.ok() && tensor.data_location() == kExternal)
      status = Within(load(tensor), "tensor ", Quoted(tensor.name()));
  }}(model);
  RETURN_IF_ERROR(status);
  return files;
}

FileContents StoreExternalData(ox::ModelProto& model,
                               const std::function<std::string(const absl::Cord&)>& choose_path) {
  // Runtimes map tensors that start on a page.
  constexpr size_t kLeastBytes = 1024, kMappedBytes = 1 << 20, kPage = 4096;
  absl::Cord data;
  std::vector<ox::StringStringEntryProto*> locations;
  const auto store = [&](ox::TensorProto& tensor) {
    const size_t size = tensor.raw_data().size();
    if (size < kLeastBytes) return;
    data.Append(std::string(-data.size() % (size < kMappedBytes ? kAlignment : kPage), '\0'));
    locations.push_back(tensor.add_external_data());
    for (const auto& [key, value] : {std::pair{"offset", data.size()}, {"length", size}}) {
      ox::StringStringEntryProto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(absl::StrCat(value));
    }
    data.Append(tensor.raw_data());
    tensor.clear_raw_data();
    tensor.set_data_location(kExternal);
  };
  // Neither ONNX's loader nor its runtime reads a sparse tensor's external data.
  TensorWalk{store, /*skips_sparse=*/true}(model);
  if (data.empty()) return {};

  const fs::path path = choose_path(data);
  for (ox::StringStringEntryProto* entry : locations) {
    entry->set_key("location");
    entry->set_value(path.filename().string());
  }
  return {path, data, /*may_replace=*/false};
}

}  // namespace grapnel::onnx
