#ifndef GRAPNEL_KERNELS_CPU_STRIDED_H_
#define GRAPNEL_KERNELS_CPU_STRIDED_H_

#include <algorithm>
#include <array>

#include "kernels/cpu/threads/parallel.h"
#include "plan/ops/paired_axes.h"

namespace grapnel::cpu {

// Walks two views of equal sizes together, in runs as long as their strides allow.
class PairedViews {
 public:
  PairedViews(const StridedView& first, const StridedView& second);

  int64_t first_step() const { return axes_[0].first; }
  int64_t second_step() const { return axes_[0].second; }

  // Calls visit(position, first offset, second offset, length) for each run, on several threads.
  void ForEachRun(auto visit) const {
    if (elements_ == 0) return;
    ParallelFor(elements_, 1, [&](int64_t position, int64_t end, int) {
      std::array<int64_t, kMaxAxes> index{};
      int64_t first = first_offset_, second = second_offset_;
      for (int64_t axis = 0, rest = position; rest > 0; rest /= axes_[axis++].size) {
        index[axis] = rest % axes_[axis].size;
        first += index[axis] * axes_[axis].first;
        second += index[axis] * axes_[axis].second;
      }
      while (position < end) {
        const int64_t length = std::min(axes_[0].size - index[0], end - position);
        visit(position, first, second, length);
        position += length;
        for (size_t axis = 0; axis < axes_.size(); ++axis) {
          const bool wraps = axis == 0 || index[axis] + 1 == axes_[axis].size;
          const int64_t move = wraps ? -index[axis] : 1;
          index[axis] += move;
          first += move * axes_[axis].first;
          second += move * axes_[axis].second;
          if (!wraps) break;
        }
      }
    });
  }

  // to[second] = convert(from[first])
  template <typename From, typename To>
  void Convert(const From* from, To* to, auto convert) const {
    const int64_t from_step = first_step(), to_step = second_step();
    ForEachRun([&](int64_t, int64_t source, int64_t target, int64_t length) {
      for (int64_t i = 0; i < length; ++i)
        to[target + i * to_step] = convert(from[source + i * from_step]);
    });
  }
  void Copy(const void* from, void* to, int64_t element_bytes) const;

 private:
  // Every axis kept has a size of at least 2, and tensors have at most 2^48 elements.
  static constexpr int kMaxAxes = 48;

  template <typename Word>
  void Transpose(const Word* from, Word* to, size_t across) const;

  std::vector<PairedAxis> axes_;
  int64_t elements_, first_offset_, second_offset_;
};

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_STRIDED_H_
