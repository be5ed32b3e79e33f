#ifndef GRAPNEL_KERNELS_CPU_PRODUCTS_PRODUCT_H_
#define GRAPNEL_KERNELS_CPU_PRODUCTS_PRODUCT_H_

#include <array>
#include <cstdint>

#include "graph/kinds.h"
#include "kernels/cpu/vector/rows_of.h"
#include "plan/convolution/window_layout.h"

// The one product that convolutions, matmuls and attention are made of. Its operands are 32-bit
// words, which are typed as floats here whatever they hold.

namespace grapnel::cpu {

struct Finishing;

// For one vector of outputs with Reach::kPicked: lane j reads word first + picks[j].
struct LanePicks {
  int64_t first;
  std::array<int32_t, 16> picks;
};

// Word k of row r is data[start of r + offset of k].
struct WordRows {
  WordRows() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  WordRows(InRows rows) : data(rows.data), stride(rows.stride) {}

  WordRows FromRow(int64_t row) const {
    WordRows rest = *this;
    if (starts != nullptr) rest.starts += row;
    if (starts == nullptr) rest.data += row * stride;
    return rest;
  }
  WordRows FromWord(int64_t word) const {
    WordRows rest = *this;
    if (offsets != nullptr) rest.offsets += word;
    if (offsets == nullptr) rest.data += word;
    return rest;
  }
  WordRows For(const Panel& panel, int64_t lanes) const {
    WordRows own = *this;
    own.data += panel.first_word;
    if (vectors != nullptr) own.vectors += panel.first_lane / lanes;
    return own;
  }
  const float* Row(int64_t row) const {
    return data + (starts != nullptr ? starts[row] : row * stride);
  }

  const float* data = nullptr;
  int64_t stride = 0;
  const int64_t* starts = nullptr;   // If null, rows are `stride` apart.
  const int32_t* offsets = nullptr;  // If null, words are consecutive.
  const LanePicks* vectors = nullptr;
};

// What a finished sum gains: a bias, whose stride is zero, a side input, or an earlier part of the
// same sum.
struct Addend {
  InRows rows;
  float scale = 1;
  bool in_bf16 = false;
};

// y = activation(x * weights + each addend in turn), for one panel of output channels. A sum that
// started from a large addend would round each product to that addend's precision, so they come
// last. Integer sums are exact and have no epilogue: they start from `first_sums`, wrap around in
// 32 bits, and are stored as whole vectors.
struct PanelProduct {
  WordRows x;
  OutRows y;  // Beyond kLongestConsecutive words without offsets, it must not be an addend.
  int64_t rows, depth, width;
  const float* weights;       // Each row is `width` rounded up to whole vectors.
  const float* next_weights;  // As many are prefetched from here. They need not exist.
  std::array<Addend, 3> addends{};
  int addend_count = 0;
  UnaryKind activation = UnaryKind::kIdentity;
  float alpha = 0;
  const int32_t* first_sums = nullptr;
  // In the place of y, for a broadcast product of bytes whose width is whole vectors. It starts at
  // the panel's first row and column, and has one of the forms that suit registers.
  const Finishing* finishing = nullptr;
  // Only a product of bf16 takes it, or an addend in bf16. It needs offsets or a depth within
  // kLongestConsecutive, and no activation but a clamp.
  bool y_in_bf16 = false;

  // Does nothing for null rows.
  void Add(const Addend& addend) {
    if (addend.rows.data != nullptr) addends[addend_count++] = addend;
  }
  void Add(InRows rows, float scale = 1) { Add(Addend{rows, scale}); }
};

inline constexpr int64_t kLongestConsecutive = 1024;

using Multiplier = void (*)(const PanelProduct& product);

// For the widest vectors that this processor has.
Multiplier FloatMultiplier(Reach reach = Reach::kBroadcast);
Multiplier Bf16Multiplier(Reach reach);
Multiplier IntegerMultiplier(Dot dot, Reach reach);

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_PRODUCTS_PRODUCT_H_
