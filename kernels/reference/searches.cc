// Ops that give as many results as they find.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/memory.h"
#include "kernels/reference/families.h"

namespace grapnel::reference {
namespace {

Tensor IndexVector(const Ints& values) {
  return Tensor::FromInts(DType::kI64, {std::ssize(values)}, values);
}

// In float, because whether a box is kept depends on it.
struct Box {
  std::array<float, 2> low, high;
  float area;

  Box(const double* numbers, bool centered) {
    for (const int axis : {0, 1}) {
      const auto a = static_cast<float>(numbers[axis]), b = static_cast<float>(numbers[2 + axis]);
      low[axis] = centered ? a - b / 2 : std::min(a, b);
      high[axis] = centered ? a + b / 2 : std::max(a, b);
    }
    area = (high[0] - low[0]) * (high[1] - low[1]);
  }

  // Whether the intersection over the union exceeds `limit`.
  bool Overlaps(const Box& other, float limit) const {
    const float width = std::min(high[0], other.high[0]) - std::max(low[0], other.low[0]);
    if (width <= 0) return false;
    const float height = std::min(high[1], other.high[1]) - std::max(low[1], other.low[1]);
    const float shared = width * height;
    return height > 0 && shared / (area + other.area - shared) > limit;
  }
};

struct SearchKernels : Call {
  Evaluated operator()(const op::NonZero&) const {
    Ints found;
    VisitStorage(in[0].dtype(), [&]<typename T>(T) {
      const T* x = in[0].data<T>();
      for (int64_t i = 0, count = in[0].elements(); i < count; ++i) {
        if (x[i] != 0) found.push_back(i);
      }
    });
    const Ints dims = in[0].dims().empty() ? Ints{1} : in[0].dims();
    ASSIGN_OR_RETURN(Tensor result,
                     Tensor::Allocate(DType::kI64, {std::ssize(dims), std::ssize(found)}));
    for (size_t axis = dims.size(); axis-- > 0;) {
      int64_t* row = result.mutable_data<int64_t>() + axis * found.size();
      for (size_t i = 0; i < found.size(); found[i++] /= dims[axis]) row[i] = found[i] % dims[axis];
    }
    return Tensors{result};
  }

  Evaluated operator()(const op::UniqueRows& unique) const {
    const int64_t rows = in[0].dims()[0], width = in[0].dims()[1];
    RETURN_IF_ERROR(CheckFitsInMemory(SaturatingMul(rows, 8 * sizeof(int64_t))));
    Ints order(rows), first_equal(rows);
    std::iota(order.begin(), order.end(), 0);
    const auto group = [&](const auto& x) {
      const auto precedes = [&](int64_t a, int64_t b) {
        return std::lexicographical_compare(
            x.begin() + a * width, x.begin() + (a + 1) * width, x.begin() + b * width,
            x.begin() + (b + 1) * width,
            [](auto p, auto q) { return p < q || (std::isnan(q) && !std::isnan(p)); });
      };
      std::ranges::stable_sort(order, precedes);
      for (int64_t i = 0; i < rows; ++i) {
        const bool is_new = i == 0 || precedes(order[i - 1], order[i]);
        first_equal[order[i]] = is_new ? order[i] : first_equal[order[i - 1]];
      }
    };
    IsFloat(in[0].dtype()) ? group(in[0].ToReals()) : group(OrderedInts(in[0]));
    if (!unique.sorted) std::iota(order.begin(), order.end(), 0);
    Ints firsts, which(rows), counts;
    for (const int64_t row : order) {
      if (first_equal[row] == row) {
        which[row] = std::ssize(firsts);
        firsts.push_back(row);
        counts.push_back(0);
      }
      ++counts[which[row] = which[first_equal[row]]];
    }
    return Tensors{IndexVector(firsts), IndexVector(which), IndexVector(counts)};
  }

  // Takes each class's boxes from the highest score down, and keeps those that overlap none before.
  Evaluated operator()(const op::NonMaxSuppression& suppression) const {
    const Reals corners = in[0].ToReals(), scores = in[1].ToReals();
    const int64_t classes = in[1].dims()[1], count = in[1].dims()[2], most = in[2].ToInts()[0];
    const auto limit = static_cast<float>(in[3].FirstReal());
    if (!(limit >= 0 && limit <= 1)) return Invalid("its IoU threshold is ", limit);
    const double least = in.size() > 4 ? in[4].FirstReal() : NAN;
    Ints selected;
    for (int64_t line = 0; count > 0 && line < std::ssize(scores) / count; ++line) {
      std::vector<std::pair<double, int64_t>> order;
      for (int64_t i = 0; i < count; ++i) {
        const double score = scores[line * count + i];
        if (!(score <= least) && !std::isnan(score)) order.emplace_back(-score, i);
      }
      std::ranges::sort(order);
      std::vector<Box> kept;
      for (const auto& [score, i] : order) {
        if (std::ssize(kept) >= most) break;
        const Box box(&corners[(line / classes * count + i) * 4], suppression.centered);
        if (std::ranges::any_of(kept, [&](const Box& other) { return box.Overlaps(other, limit); }))
          continue;
        kept.push_back(box);
        selected.insert(selected.end(), {line / classes, line % classes, i});
      }
    }
    return Tensors{IndexVector(selected).Reshaped({std::ssize(selected) / 3, 3})};
  }
};

}  // namespace

std::optional<Evaluated> Searches(const Call& call) {
  return VisitIfHandled<Evaluated>(SearchKernels{call}, call.op);
}

}  // namespace grapnel::reference
