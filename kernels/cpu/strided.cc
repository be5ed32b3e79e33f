#include "kernels/cpu/strided.h"

#include <cstring>

namespace grapnel::cpu {

PairedViews::PairedViews(const StridedView& first, const StridedView& second)
    : elements_(Product(first.dims)), first_offset_(first.offset), second_offset_(second.offset) {
  for (size_t i = first.dims.size(); i-- > 0;) {
    const Axis axis{first.dims[i], first.strides[i], second.strides[i]};
    if (axis.size == 1) continue;
    const Axis* inner = axes_.empty() ? nullptr : &axes_.back();
    if (inner != nullptr && axis.first == inner->first * inner->size &&
        axis.second == inner->second * inner->size) {
      axes_.back().size *= axis.size;
    } else {
      axes_.push_back(axis);
    }
  }
  if (axes_.empty()) axes_.push_back({1, 1, 1});
}

void PairedViews::Copy(const void* from, void* to, int64_t element_bytes) const {
  const auto copy = [&]<typename Word>(Word) {
    const auto* source = static_cast<const Word*>(from);
    auto* target = static_cast<Word*>(to);
    if (second_step() != 1 || (first_step() != 0 && first_step() != 1)) {
      return Convert(source, target, [](Word word) { return word; });
    }
    ForEachRun([&](int64_t, int64_t first, int64_t second, int64_t length) {
      if (first_step() == 1) std::memcpy(target + second, source + first, length * sizeof(Word));
      if (first_step() == 0) std::fill_n(target + second, length, source[first]);
    });
  };
  switch (element_bytes) {
    case 1:
      return copy(uint8_t{});
    case 2:
      return copy(uint16_t{});
    case 4:
      return copy(uint32_t{});
    default:
      return copy(uint64_t{});
  }
}

}  // namespace grapnel::cpu
