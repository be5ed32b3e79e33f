#include "formats/huggingface/checkpoint.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/text.h"

namespace grapnel::huggingface {
namespace {

// Fills `to` with the elements of a strided view of three axes. Columns are taken a few at a time,
// so that a transposing copy uses each cache line that it loads more than once.
template <int kBytes>
void CopyView(const char* from, const Ints& strides, const Ints& dims, char* to) {
  const int64_t rows = dims[1], columns = dims[2], row_step = strides[1] * kBytes,
                column_step = strides[2] * kBytes, band = strides[2] == 1 ? columns : 64;
  for (int64_t matrix = 0; matrix < dims[0]; ++matrix, from += strides[0] * kBytes) {
    for (int64_t first = 0; first < columns; first += band) {
      for (int64_t row = 0; row < rows; ++row) {
        char* target = to + (matrix * rows + row) * columns * kBytes;
        for (int64_t i = first; i < std::min(first + band, columns); ++i)
          std::memcpy(target + i * kBytes, from + row * row_step + i * column_step, kBytes);
      }
    }
  }
}

Ints WithThreeAxes(Ints list, int64_t filler) {
  list.insert(list.begin(), 3 - list.size(), filler);
  return list;
}

}  // namespace

// A model that was saved without its head lacks the first part of each name. Mixtral's checkpoints
// have their own words for the experts.
std::string Checkpoint::StoredName(const std::string& name) const {
  const std::string as_mixtral = absl::StrReplaceAll(name, {{".mlp.", ".block_sparse_moe."},
                                                            {"gate_proj", "w1"},
                                                            {"down_proj", "w2"},
                                                            {".up_proj", ".w3"}});
  for (const std::string& whole : {name, as_mixtral}) {
    if (tensors_.contains(whole)) return whole;
    if (std::string rest = whole.substr(whole.find('.') + 1); tensors_.contains(rest)) return rest;
  }
  return "";
}

absl::StatusOr<Tensor> Checkpoint::Stored(const std::string& name, const Ints& dims) {
  const std::string stored_name = StoredName(name);
  if (stored_name.empty())
    return Invalid("its config needs the tensor ", Quoted(name), ", which its weights lack");
  read_.insert(stored_name);
  ASSIGN_OR_RETURN(Tensor tensor, tensors_.at(stored_name));
  if (tensor.dims() == dims && IsFloat(tensor.dtype())) return tensor;
  return Invalid("tensor ", Quoted(stored_name), " is ", tensor.type().ToString(),
                 ", but its config needs floats of the shape ", Shape(dims).ToString());
}

absl::StatusOr<Tensor> Checkpoint::NewTensor(DType dtype, const Ints& dims) const {
  return copies_ ? Tensor::Allocate(dtype, dims) : Tensor::Stripped(dtype, dims);
}

absl::StatusOr<Tensor> Checkpoint::PartOfStored(const std::string& name, const Ints& stored_dims,
                                                int64_t first, const Ints& strides,
                                                const Ints& dims) {
  ASSIGN_OR_RETURN(const Tensor stored, Stored(name, stored_dims));
  ASSIGN_OR_RETURN(Tensor part, NewTensor(stored.dtype(), dims));
  if (!copies_) return part;
  VisitStorage(stored.dtype(), [&](auto element) {
    CopyView<sizeof(element)>(stored.bytes().view.data() + first * sizeof(element),
                              WithThreeAxes(strides, 0), WithThreeAxes(dims, 1),
                              part.mutable_data<char>());
  });
  ForgetPages(stored.bytes().view);
  return part;
}

// `part` is as in "gate_proj" or "down_proj_bias". Checkpoints hold experts in three ways:
//
//   one by one    3.gate_proj.weight [width, hidden], for expert 3
//   stacked       gate_up_proj [experts, 2 * width, hidden], with the gate's rows first
//   as gpt-oss    gate_up_proj [experts, hidden, 2 * width], with gate and up columns in turn
absl::StatusOr<Tensor> Checkpoint::ExpertWeights(const std::string& module, const std::string& part,
                                                 const Ints& dims) {
  const int64_t count = dims[0], hidden = model_.hidden, width = model_.mixture->width,
                area = hidden * width, is_up = part.starts_with("up");
  const bool is_down = part.starts_with("down");
  const std::string joined = module + "gate_up_proj";
  if (part.ends_with("_bias")) {
    return is_down
               ? Stored(module + part, dims)
               : PartOfStored(joined + "_bias", {count, 2 * width}, is_up, {2 * width, 2}, dims);
  }
  if (model_.mixture->form.biases) {
    return is_down ? PartOfStored(module + part, {count, width, hidden}, 0, {area, 1, hidden}, dims)
                   : PartOfStored(joined, {count, hidden, 2 * width}, is_up,
                                  {2 * area, 2, 2 * width}, dims);
  }
  if (!StoredName(joined).empty()) {
    return is_down ? Stored(module + part, dims)
                   : PartOfStored(joined, {count, 2 * width, hidden}, is_up * area,
                                  {2 * area, hidden, 1}, dims);
  }
  std::vector<Tensor> each;
  for (int64_t expert = 0; expert < count; ++expert) {
    const std::string name = absl::StrCat(module, expert, ".", part, ".weight");
    ASSIGN_OR_RETURN(each.emplace_back(), Stored(name, {dims[1], dims[2]}));
    if (each.back().dtype() != each[0].dtype())
      return Invalid("tensor ", Quoted(name), " has another type than the first expert's");
  }
  ASSIGN_OR_RETURN(Tensor stack, NewTensor(each[0].dtype(), dims));
  for (int64_t expert = 0; copies_ && expert < count; ++expert) {
    const std::string_view bytes = each[expert].bytes().view;
    std::ranges::copy(bytes, stack.mutable_data<char>() + expert * bytes.size());
    ForgetPages(bytes);
  }
  return stack;
}

absl::StatusOr<Tensor> Checkpoint::Weight(const std::string& name, const Ints& dims) {
  const size_t dot = name.rfind('.');
  const std::string module = name.substr(0, dot + 1), part = name.substr(dot + 1);
  if (module.ends_with(".experts.")) return ExpertWeights(module, part, dims);
  // GPT-2 keeps the columns of its queries, keys and values side by side.
  if (model_.has_conv1d && module.ends_with("_proj.") && !module.ends_with("c_proj.")) {
    const size_t letter = module.size() - std::strlen("q_proj.");
    Ints all = dims;
    all.back() *= 3;
    const auto third = static_cast<int64_t>(std::string_view("qkv").find(module[letter]));
    return PartOfStored(absl::StrCat(module.substr(0, letter), "c_attn.", part), all,
                        third * dims.back(), dims.size() == 2 ? Ints{all.back(), 1} : Ints{1},
                        dims);
  }
  // Of two tensors that are tied, a file may keep either.
  if (model_.ties_head && name == absl::StrCat(model_.names.embedding, ".weight") &&
      StoredName(name).empty() && !StoredName("lm_head.weight").empty())
    return Stored("lm_head.weight", dims);
  return Stored(name, dims);
}

bool Checkpoint::HasOwnHead() const {
  const auto head = tensors_.find("lm_head.weight"),
             embedding = tensors_.find(StoredName(absl::StrCat(model_.names.embedding, ".weight")));
  return head != tensors_.end() && embedding != tensors_.end() && head->second.ok() &&
         embedding->second.ok() && head->second->bytes().view != embedding->second->bytes().view;
}

std::vector<std::string> Checkpoint::UnreadNames() const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors_) {
    const bool is_buffer = name.ends_with(".inv_freq") || name.ends_with(".attn.bias") ||
                           name.ends_with(".masked_bias") || name == "lm_head.weight";
    if (!is_buffer && !read_.contains(name)) names.push_back(name);
  }
  return names;
}

}  // namespace grapnel::huggingface
