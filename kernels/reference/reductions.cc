#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/reference/families.h"
#include "kernels/reference/reference.h"

namespace grapnel::reference {
namespace {

// What reducing nothing gives.
template <typename T>
T Neutral(ReduceKind kind, DType dtype) {
  using enum ReduceKind;
  if (kind != kMax && kind != kMin) return kind == kProd || kind == kAll;
  return VisitStorage(dtype, [&]<typename Stored>(Stored) -> T {
    if constexpr (std::is_integral_v<Stored>) {
      return static_cast<T>(kind == kMax ? std::numeric_limits<Stored>::lowest()
                                         : std::numeric_limits<Stored>::max());
    }
    return (kind == kMax ? -1 : 1) * std::numeric_limits<T>::infinity();
  });
}

template <typename T>
T Accumulate(ReduceKind kind, T total, T x) {
  using enum ReduceKind;
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  switch (kind) {
    case kSum:
    case kMean:
      return static_cast<Wrapping>(total) + static_cast<Wrapping>(x);
    case kProd:
      return static_cast<Wrapping>(total) * static_cast<Wrapping>(x);
    case kAny:
    case kMax:
      return x > total || std::isnan(x) ? x : total;
    default:
      return x < total || std::isnan(x) ? x : total;
  }
}

// Replaces each row of `width` with its log-softmax.
void LogSoftmax(Reals& values, int64_t width) {
  for (auto row = values.begin(); row != values.end(); row += width) {
    const double largest = *std::max_element(row, row + width);
    double sum = 0;
    for (int64_t i = 0; i < width; ++i) sum += std::exp(row[i] - largest);
    for (int64_t i = 0; i < width; ++i) row[i] = row[i] - largest - std::log(sum);
  }
}

struct ReductionKernels : Call {
  template <typename T>
  Tensor Reduced(ReduceKind kind, const std::vector<bool>& reduced, const std::vector<T>& x) const {
    Ints kept = in[0].dims();
    for (size_t axis = 0; axis < kept.size(); ++axis) kept[axis] = reduced[axis] ? 1 : kept[axis];
    const StridedView target = StridedView::Broadcasting(kept, in[0].dims());
    if constexpr (!std::is_integral_v<T>) {
      if (kind == ReduceKind::kMean)
        return Make(MeansOf(x, OutElements(), [&](size_t i) { return target.At(i); }));
    }
    std::vector<T> y(OutElements(), Neutral<T>(kind, in[0].dtype()));
    for (size_t i = 0; i < x.size(); ++i) y[target.At(i)] = Accumulate(kind, y[target.At(i)], x[i]);
    const int64_t count = std::ssize(x) / std::ssize(y);
    if (kind == ReduceKind::kMean && count > 0) {
      for (T& total : y) total /= count;
    }
    return Make(y);
  }

  Evaluated operator()(const op::Reduce& reduce) const {
    if (in[0].dtype() == DType::kU64 && reduce.kind != ReduceKind::kSum &&
        reduce.kind != ReduceKind::kProd)
      return Unsupported("it does not take u64");
    const std::vector<bool> reduced = *ResolveAxes(in[1].ToInts(), in[0].dims().size());
    return Tensors{IsFloat(in[0].dtype()) ? Reduced(reduce.kind, reduced, in[0].ToReals())
                                          : Reduced(reduce.kind, reduced, in[0].ToInts())};
  }
  Evaluated operator()(const op::BiasGrad&) const {
    std::vector<bool> reduced(in[0].dims().size(), true);
    reduced.back() = false;
    return Tensors{Reduced(ReduceKind::kSum, reduced, in[0].ToReals())};
  }
  Evaluated operator()(const op::ArgReduce& reduce) const {
    const int axis = *ResolveAxis(in[1].ToInts()[0], in[0].dims().size());
    const int64_t size = in[0].dims()[axis], inner = Product(in[0].dims(), axis + 1);
    Ints best(OutElements());
    const auto search = [&](const auto& x) {
      for (int64_t i = 0; i < std::ssize(best); ++i) {
        const auto at = [&](int64_t k) { return x[(i / inner * size + k) * inner + i % inner]; };
        for (int64_t k = 1; k < size; ++k) {
          const bool replaces_nan =
              !reduce.keeps_leading_nan && std::isnan(at(best[i])) && !std::isnan(at(k));
          if (replaces_nan || (reduce.smallest ? at(k) < at(best[i]) : at(k) > at(best[i])))
            best[i] = k;
        }
      }
    };
    IsFloat(in[0].dtype()) ? search(in[0].ToReals()) : search(OrderedInts(in[0]));
    return Tensors{Make(best)};
  }
  // Calls visit(x, first, step, line) for each line of the operand along `axis`.
  void ForEachLine(int axis, bool only_compares, auto visit) const {
    const int64_t size = in[0].dims()[axis], inner = Product(in[0].dims(), axis + 1);
    const auto walk = [&](const auto& x) {
      for (int64_t line = 0; line < Product(in[0].dims(), 0, axis) * inner; ++line)
        visit(x, line / inner * size * inner + line % inner, inner, line);
    };
    IsFloat(in[0].dtype()) ? walk(in[0].ToReals())
                           : walk(only_compares ? OrderedInts(in[0]) : in[0].ToInts());
  }
  Evaluated operator()(const op::TopK& top) const {
    const int axis = *ResolveAxis(top.axis, in[0].dims().size());
    const int64_t count = OutSizes()[axis];
    Ints indices(OutElements()), order(in[0].dims()[axis]);
    ForEachLine(axis, /*only_compares=*/true,
                [&](const auto& x, int64_t first, int64_t step, int64_t line) {
                  std::iota(order.begin(), order.end(), 0);
                  // NaN counts as the largest.
                  const auto key = [&](int64_t k) {
                    const auto value = x[first + k * step];
                    return std::isnan(value) ? std::pair(true, decltype(value){})
                                             : std::pair(false, value);
                  };
                  const auto precedes = [&](int64_t a, int64_t b) {
                    return key(a) == key(b) ? a < b : (key(a) < key(b)) == top.smallest;
                  };
                  std::ranges::nth_element(order, order.begin() + count, precedes);
                  std::sort(order.begin(), order.begin() + count, precedes);
                  for (int64_t k = 0; k < count; ++k)
                    indices[(line / step * count + k) * step + line % step] = order[k];
                });
    const Tensor positions = Make(indices, 1);
    ASSIGN_OR_RETURN(const Tensors values, Evaluate(op::GatherElements{axis}, {in[0], positions}));
    return Tensors{values[0], positions};
  }
  Evaluated operator()(const op::CumulativeSum& sum) const {
    const int axis = *ResolveAxis(in[1].ToInts()[0], in[0].dims().size());
    const int64_t size = in[0].dims()[axis];
    std::tuple<Reals, Ints> results;
    const ReduceKind kind = sum.multiplies ? ReduceKind::kProd : ReduceKind::kSum;
    ForEachLine(axis, /*only_compares=*/false,
                [&]<typename T>(const std::vector<T>& x, int64_t first, int64_t step, int64_t) {
                  std::vector<T>& y = std::get<std::vector<T>>(results);
                  y.resize(x.size());
                  T total = sum.multiplies;
                  for (int64_t k = 0; k < size; ++k) {
                    const int64_t at = first + (sum.reverse ? size - 1 - k : k) * step;
                    const T before = std::exchange(total, Accumulate(kind, total, x[at]));
                    y[at] = sum.exclusive ? before : total;
                  }
                });
    return Tensors{IsFloat(in[0].dtype()) ? Make(std::get<Reals>(results))
                                          : Make(std::get<Ints>(results))};
  }
  Evaluated operator()(const op::Softmax& softmax) const {
    Reals y = in[0].ToReals();
    LogSoftmax(y, in[0].dims().back());
    for (double& value : y) value = softmax.log ? value : std::exp(value);
    return Tensors{Make(y)};
  }
  Evaluated operator()(const op::CrossEntropy& entropy) const {
    const Ints dims = OutSizes(1);
    const int64_t classes = dims[1];
    const auto broadcast = [&](const Tensor& tensor) {
      return Rearrange(tensor, StridedView::Broadcasting(tensor.dims(), dims), dims);
    };
    ASSIGN_OR_RETURN(const Tensor logits, broadcast(in[0]));
    Reals labels(logits.elements());
    if (entropy.sparse) {
      const Ints chosen = in[1].ToInts();
      for (size_t row = 0; row < chosen.size(); ++row) {
        if (chosen[row] < 0 || chosen[row] >= classes)
          return Invalid("label ", chosen[row], " is outside ", classes, " classes");
        labels[row * classes + chosen[row]] = 1;
      }
    } else {
      ASSIGN_OR_RETURN(const Tensor given, broadcast(in[1]));
      labels = given.ToReals();
    }
    Reals gradient = logits.ToReals(), loss(dims[0]);
    LogSoftmax(gradient, classes);
    for (size_t i = 0; i < gradient.size(); ++i) {
      if (!entropy.sparse || labels[i] != 0) loss[i / classes] -= labels[i] * gradient[i];
      gradient[i] = std::exp(gradient[i]) - labels[i];
    }
    return Tensors{Make(loss), Make(gradient, 1)};
  }
};

}  // namespace

std::optional<Evaluated> Reductions(const Call& call) {
  return VisitIfHandled<Evaluated>(ReductionKernels{call}, call.op);
}

}  // namespace grapnel::reference
