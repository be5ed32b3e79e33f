#ifndef GRAPNEL_KERNELS_REFERENCE_FAMILIES_H_
#define GRAPNEL_KERNELS_REFERENCE_FAMILIES_H_

#include <cmath>
#include <optional>
#include <vector>

#include "base/overloaded.h"
#include "base/status.h"
#include "graph/addressing/indexing.h"
#include "graph/ops.h"

namespace grapnel::reference {

using Reals = std::vector<double>;
using Tensors = std::vector<Tensor>;
using Evaluated = absl::StatusOr<Tensors>;

// An op that passed shape inference, with any images in channels-last order.
struct Call {
  const Op& op;
  const Tensors& in;
  const std::vector<Type>& out;

  Ints OutSizes(size_t index = 0) const { return out[index].shape.sizes(); }
  int64_t OutElements(size_t index = 0) const { return out[index].shape.elements().value(); }
  Tensor Make(const Reals& values, size_t index = 0) const {
    return Tensor::FromReals(out[index].dtype, OutSizes(index), values);
  }
  Tensor Make(const Ints& values, size_t index = 0) const {
    return Tensor::FromInts(out[index].dtype, OutSizes(index), values);
  }
};

// Each is empty for the ops of other families.
std::optional<Evaluated> Elementwise(const Call& call);
std::optional<Evaluated> Reductions(const Call& call);
std::optional<Evaluated> Movement(const Call& call);
std::optional<Evaluated> Indexed(const Call& call);
std::optional<Evaluated> Sampled(const Call& call);
std::optional<Evaluated> Signals(const Call& call);
// The sizes of its outputs are not known.
std::optional<Evaluated> Searches(const Call& call);
std::optional<Evaluated> Products(const Call& call);
std::optional<Evaluated> Windows(const Call& call);
std::optional<Evaluated> Normalization(const Call& call);
std::optional<Evaluated> Training(const Call& call);
std::optional<Evaluated> Quantization(const Call& call);
std::optional<Evaluated> Experts(const Call& call);

double ApplyUnary(UnaryKind kind, double alpha, double x);
// Integers in the order of the tensor's own, which for u64 are not its values.
Ints OrderedInts(const Tensor& tensor);
// Turns the core's result into the op's first output.
absl::StatusOr<Tensor> ApplyEpilogue(const Call& call, Reals core);
// The elements of `source` in the order that `view` reads them.
absl::StatusOr<Tensor> Rearrange(const Tensor& source, const StridedView& view, const Ints& dims);

// The means of `count` groups of equally many elements, where element i is in group_of(i). A second
// pass adds the mean of what the first one missed, so equal numbers have exactly their own mean.
Reals MeansOf(const Reals& x, size_t count, auto group_of) {
  Reals means(count), missed(count);
  const double members = static_cast<double>(x.size()) / static_cast<double>(count);
  for (size_t i = 0; i < x.size(); ++i) means[group_of(i)] += x[i];
  for (double& mean : means) mean /= members;
  for (size_t i = 0; i < x.size(); ++i) missed[group_of(i)] += x[i] - means[group_of(i)];
  for (size_t i = 0; i < count; ++i) means[i] += std::isfinite(missed[i]) ? missed[i] / members : 0;
  return means;
}

// The mean and the biased variance of each channel, with channels last.
std::pair<Reals, Reals> ChannelMoments(Reals x, size_t channels);

}  // namespace grapnel::reference

#endif  // GRAPNEL_KERNELS_REFERENCE_FAMILIES_H_
