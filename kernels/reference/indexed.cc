// Ops that read or write at listed points.

#include <algorithm>

#include "kernels/reference/families.h"

namespace grapnel::reference {
namespace {

absl::StatusOr<int64_t> Wrapped(int64_t index, int64_t size) {
  if (index < -size || index >= size)
    return Invalid("index ", index, " is outside an axis of ", size);
  return index < 0 ? index + size : index;
}

struct IndexedKernels : Call {
  // Which slice of the first operand each point addresses, and the elements of a slice.
  absl::StatusOr<std::pair<Ints, int64_t>> Slices(int64_t batch_dims) const {
    const Ints &dims = in[0].dims(), &listing = in[1].dims(), indices = in[1].ToInts();
    const int64_t depth = listing.back(), each = Product(listing, batch_dims, listing.size() - 1);
    Ints slices(Product(listing, 0, listing.size() - 1));
    for (int64_t point = 0; point < std::ssize(slices); ++point) {
      int64_t& slice = slices[point] = point / each;
      for (int64_t i = 0; i < depth; ++i) {
        const int64_t size = dims[batch_dims + i];
        ASSIGN_OR_RETURN(const int64_t index, Wrapped(indices[point * depth + i], size));
        slice = slice * size + index;
      }
    }
    return std::pair(std::move(slices), Product(dims, batch_dims + depth));
  }

  // Updates go in order, so of several for one place, the last replaces the others.
  Evaluated Scatter(Combiner combiner, const Ints& slices, int64_t run) const {
    ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(out[0].dtype, OutSizes()));
    std::ranges::copy(in[0].bytes().view, result.mutable_data<char>());
    VisitStorage(out[0].dtype, [&]<typename T>(T) {
      // Integers wrap around, and halves are computed in float.
      using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t,
                                      std::conditional_t<sizeof(T) == 2, float, T>>;
      const auto each = [&](auto combine) {
        const T* from = in[2].data<T>();
        for (const int64_t slice : slices) {
          T* to = result.mutable_data<T>() + slice * run;
          for (int64_t i = 0; i < run; ++i) to[i] = static_cast<T>(combine(to[i], *from++));
        }
      };
      if (combiner == Combiner::kReplace) each([](T, T update) { return update; });
      if (combiner == Combiner::kAdd) each(std::plus<Wide>());
      if (combiner == Combiner::kMul) each(std::multiplies<Wide>());
      if (combiner == Combiner::kMax) each([](T a, T b) { return a > b || a != a ? a : b; });
      if (combiner == Combiner::kMin) each([](T a, T b) { return a < b || a != a ? a : b; });
    });
    return Tensors{result};
  }

  Evaluated operator()(const op::GatherNd& gather) const {
    ASSIGN_OR_RETURN(const auto addressed, Slices(gather.batch_dims));
    ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(out[0].dtype, OutSizes()));
    const int64_t bytes = addressed.second * SizeOf(out[0].dtype);
    char* to = result.mutable_data<char>();
    for (const int64_t slice : addressed.first)
      to = std::ranges::copy(in[0].bytes().view.substr(slice * bytes, bytes), to).out;
    return Tensors{result};
  }
  Evaluated operator()(const op::ScatterNd& scatter) const {
    ASSIGN_OR_RETURN(const auto addressed, Slices(0));
    return Scatter(scatter.combiner, addressed.first, addressed.second);
  }
  Evaluated operator()(const op::ScatterElements& scatter) const {
    const int axis = *ResolveAxis(scatter.axis, in[0].dims().size());
    StridedView others{in[1].dims(), StridesOf(in[0].dims())};
    const int64_t stride = std::exchange(others.strides[axis], 0);
    Ints places = in[1].ToInts();
    for (int64_t i = 0; i < std::ssize(places); ++i) {
      ASSIGN_OR_RETURN(const int64_t index, Wrapped(places[i], in[0].dims()[axis]));
      places[i] = others.At(i) + index * stride;
    }
    return Scatter(scatter.combiner, places, 1);
  }
};

}  // namespace

std::optional<Evaluated> Indexed(const Call& call) {
  return VisitIfHandled<Evaluated>(IndexedKernels{call}, call.op);
}

}  // namespace grapnel::reference
