#include "workflows/rewriting/samples.h"

#include <algorithm>
#include <random>

#include "base/status.h"
#include "base/text.h"

namespace grapnel {
namespace {

// NumPy makes doubles and 64-bit integers unless it is told otherwise.
absl::StatusOr<Tensor> InInputType(const Node& input, const Tensor& array) {
  const DType dtype = input.output()->dtype();
  if (array.dtype() != dtype &&
      ((IsFloat(dtype) && IsFloat(array.dtype())) || (IsIndex(dtype) && IsIndex(array.dtype()))))
    return Tensor::FromReals(dtype, array.dims(), array.ToReals());
  return AsInputType(input, array);
}

absl::StatusOr<std::vector<Tensor>> SplitArray(const Node& input, const Tensor& array) {
  const Shape& wanted = input.output()->shape();
  Ints dims = array.dims();
  if (dims.empty()) return Invalid("it is one number, and has no axis of samples");
  const bool has_own_axis = std::ssize(dims) == wanted.rank() + 1;
  const int64_t samples = dims[0], each = !has_own_axis && wanted.rank() > 0 && wanted[0].known()
                                              ? std::max<int64_t>(wanted[0].value(), 1)
                                              : 1;
  dims[0] = each;
  if (has_own_axis) dims.erase(dims.begin());
  if (wanted.Contradicts(dims))
    return Invalid("it is ", Shape(array.dims()).ToString(), ", but must hold samples of ",
                   wanted.ToString(), " along its first axis");
  const size_t bytes = Product(dims) * SizeOf(array.dtype());
  // An empty cache has samples without bytes, so the file's size does not bound their number.
  constexpr int64_t kMostEmptySamples = 1 << 20;
  if (bytes == 0 && samples > kMostEmptySamples)
    return Invalid("it has more than ", kMostEmptySamples, " empty samples");
  std::vector<Tensor> runs;
  for (int64_t i = 0; i < samples / each; ++i) {
    ASSIGN_OR_RETURN(const Tensor given, Tensor::Share(array.dtype(), dims,
                                                       {array.bytes().view.substr(i * bytes, bytes),
                                                        array.bytes().owner}));
    ASSIGN_OR_RETURN(runs.emplace_back(), InInputType(input, given));
  }
  return runs;
}

}  // namespace

absl::StatusOr<std::vector<TensorMap>> SplitIntoRuns(const Model& model, const TensorMap& arrays) {
  std::vector<TensorMap> runs;
  std::set<const Node*> fed;
  for (const auto& [name, array] : arrays) {
    ASSIGN_OR_RETURN(const Node* input, Within(InputNamed(model.graph, name), "the data"));
    ASSIGN_OR_RETURN(const std::vector<Tensor> parts,
                     Within(SplitArray(*input, array), "array ", Quoted(name)));
    if (fed.empty()) runs.resize(parts.size(), model.values);
    if (parts.size() != runs.size())
      return Invalid("array ", Quoted(name), " has samples for ", parts.size(), " runs, and ",
                     Quoted(arrays.begin()->first), " for ", runs.size());
    for (size_t i = 0; i < parts.size(); ++i) runs[i][input->As<op::Input>()->tensor] = parts[i];
    fed.insert(input);
  }
  for (const Node* input : model.graph.NodesOf<op::Input>()) {
    const std::string& name = input->As<op::Input>()->tensor;
    if (input->used() && input->inputs().empty() && !fed.contains(input) &&
        !model.values.contains(name))
      return Invalid("the data has no array for input ", Quoted(name));
  }
  return runs;
}

std::vector<bool> SpreadOverRuns(size_t runs, size_t count) {
  std::vector<bool> is_marked(runs);
  std::mt19937 series;  // NOLINT(bugprone-random-generator-seed): the choice must repeat.
  for (size_t i = 0; i < count; ++i) {
    const size_t first = i * runs / count, end = (i + 1) * runs / count;
    is_marked[first + series() % (end - first)] = true;
  }
  return is_marked;
}

}  // namespace grapnel
