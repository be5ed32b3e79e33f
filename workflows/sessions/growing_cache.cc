#include "workflows/sessions/growing_cache.h"

#include "absl/strings/str_join.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "graph/addressing/indexing.h"
#include "graph/editing/expression.h"
#include "graph/editing/interface.h"
#include "graph/op_traits.h"
#include "kernels/reference/reference.h"

namespace grapnel {
namespace {

absl::StatusOr<Tensor> TransposedCopy(const Tensor& value, const Ints& permutation, DType dtype) {
  ASSIGN_OR_RETURN(std::vector<Tensor> results,
                   reference::Evaluate(op::Transpose{}, {value, Tensor::Indices(permutation)}));
  if (dtype != value.dtype()) {
    ASSIGN_OR_RETURN(results, reference::Evaluate(op::Cast{dtype}, results));
  }
  return results[0];
}

}  // namespace

absl::StatusOr<std::optional<GrowingCache>> GrowingCache::Install(Graph& graph,
                                                                  const std::string& input,
                                                                  const std::string& output,
                                                                  bool in_f16) {
  Node *past = FindInput(graph, input), *present = FindOutput(graph, output);
  Node* join = present->input(0)->node();
  const int rank = past->output()->shape().rank();
  // Any other default is never read, since such a state starts as zeros.
  const bool has_first_value = !past->inputs().empty() && past->input(0)->facts.constant;
  if (!join->Is<op::Concat>() || join->inputs().size() != 3 || join->pinned() ||
      join->conditional() || join->input(0) != past->output() || has_first_value || rank < 1 ||
      join->input(1)->shape().rank() != rank || !join->input(2)->facts.KnownInts())
    return std::nullopt;
  const int axis = *ResolveAxis(join->input(2)->facts.KnownInts()->front(), rank);

  GrowingCache cache;
  cache.permutation_ = Iota(0, rank);
  std::rotate(cache.permutation_.begin(), cache.permutation_.begin() + axis,
              cache.permutation_.begin() + axis + 1);
  op::Input stored = *past->As<op::Input>();
  std::vector<std::string> names = SizeNames(stored);
  std::rotate(names.begin(), names.begin() + axis, names.begin() + axis + 1);
  stored.type.shape = cache.Stored(stored.type.shape);
  cache.model_dtype_ = stored.type.dtype;
  if (in_f16 && stored.type.dtype == DType::kF32) stored.type.dtype = DType::kF16;
  cache.stored_dtype_ = stored.type.dtype;
  stored.size_names = absl::StrJoin(names, ",");

  ArrayBuilder build(graph, *join);
  const Ints back = InversePermutation(cache.permutation_);
  const Expr before = build.Of(build.Add("stored", stored, {}));
  const Expr after = before.Concat(
      build.Of(join->input(1)).Transpose(cache.permutation_).As(cache.stored_dtype_), 0);
  Value *old_before = before.As(cache.model_dtype_).Transpose(back),
        *old_after = after.As(cache.model_dtype_).Transpose(back);
  RETURN_IF_ERROR(build.status());
  graph.SetInput(present, 0, after);
  graph.ReplaceAllUses(join->output(), old_after);
  graph.ReplaceAllUses(past->output(), old_before);
  const std::string name = past->name();
  graph.RemoveIfUnused(join);
  if (!past->removed()) graph.RemoveIfUnused(past);
  graph.Rename(static_cast<Value*>(before)->node(), name);
  return cache;
}

Shape GrowingCache::Stored(const Shape& shape) const {
  Dims dims;
  for (const int64_t axis : permutation_) dims.push_back(shape[axis]);
  return dims;
}

absl::StatusOr<Tensor> GrowingCache::Stored(const Tensor& value) const {
  return TransposedCopy(value, permutation_, stored_dtype_);
}

absl::StatusOr<Tensor> GrowingCache::AsInModel(const Tensor& stored) const {
  return TransposedCopy(stored, InversePermutation(permutation_), model_dtype_);
}

absl::StatusOr<Tensor> GrowingCache::Reserve(const Type& type) {
  // Doubling keeps the copies to one for each position on average. Pages that are never written
  // take no memory.
  constexpr int64_t kLeastSpareBytes = 256 << 10;
  const int64_t bytes = SaturatingAdd(type.bytes(), std::max(type.bytes(), kLeastSpareBytes));
  ASSIGN_OR_RETURN(buffer_, Tensor::Allocate(DType::kU8, {bytes}));
  return *StartOfBuffer(type);
}

std::optional<Tensor> GrowingCache::StartOfBuffer(const Type& type) const {
  if (type.bytes() > buffer_.elements()) return std::nullopt;
  const SharedBytes& whole = buffer_.bytes();
  return *Tensor::Share(type.dtype, type.shape.sizes(),
                        {whole.view.substr(0, type.bytes()), whole.owner});
}

int64_t GrowingCache::Capacity(const Type& type) const {
  const int64_t position_bytes = Product(type.shape.sizes(), 1) * SizeOf(type.dtype);
  return position_bytes > 0 ? buffer_.elements() / position_bytes : 0;
}

}  // namespace grapnel
