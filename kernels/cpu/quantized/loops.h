#ifndef GRAPNEL_KERNELS_CPU_QUANTIZED_LOOPS_H_
#define GRAPNEL_KERNELS_CPU_QUANTIZED_LOOPS_H_

#include <cstdint>
#include <optional>

#include "graph/kinds.h"
#include "kernels/cpu/products/product.h"

// The vector loops of quantized tensors.

namespace grapnel::cpu {

// How one tensor's bytes stand for reals.
struct ByteCode {
  float scale = 1;
  int zero = 0;
  bool is_signed = false;
};

// A product of bytes on AMX, for AVX-512's panels. The words of its rows are consecutive, and its
// depth is one that IntegerPlan::TiledWords() gives.
void MultiplyInTiles(const PanelProduct& panel);

// One panel of weights of 8 or 4 bits. For each block it has a row of scales, perhaps one of zero
// points, and rows of words that each hold neighbours along the depth, the first lowest.
// A panel of 16-bit floats has only a row of those for each step of the depth.
struct NarrowPanel {
  const float* words;
  int bits;
  int64_t depth, block;
  bool has_zeros;
  float zero;  // Otherwise.
  bool is_bf16 = false;
};

// activation(sums * factors + bias + side), as floats or as bytes. Strides count elements.
struct Finishing {
  OutRows sums;  // They may be overwritten.
  bool sums_are_integers;
  int64_t rows, width;
  const float *factors, *bias;
  bool bias_last;
  std::optional<ByteCode> term_code;  // Rounds what the side input is added to.
  const void* side;                   // May be null.
  bool side_is_bytes;
  ByteCode side_code;
  UnaryKind activation;
  float alpha;
  const float* result_factors;  // For each column of bytes, after the activation. May be null.
  void* y;
  bool y_is_bytes;
  ByteCode y_code;
  int64_t side_stride, y_stride;

  // Whether it gives bytes, whose range can apply the activation too.
  bool is_requantizing() const {
    return y_is_bytes && IsClamp(activation) && y_code.scale > 0 && result_factors == nullptr;
  }
  // The two forms that loops of products can apply to sums that are still in registers.
  bool is_plain() const { return is_requantizing() && !bias_last && side == nullptr && !term_code; }
  bool adds_bytes() const {
    return is_requantizing() && !bias_last && side != nullptr && side_is_bytes && term_code;
  }
  uint8_t* BytesAt(int64_t row) const { return static_cast<uint8_t*>(y) + row * y_stride; }
};

struct QuantizedLoops {
  int64_t panel;  // The width of a NarrowPanel.
  // sums -= totals * zeros, in integers and whole vectors. Unless it is lanewise, each row's first
  // vector of totals serves all its columns.
  void (*subtract_totals)(InRows totals, bool is_lanewise, const int32_t* zeros, OutRows sums,
                          int64_t rows, int64_t width);
  // y = x * the panel
  void (*multiply_row)(const NarrowPanel& panel, const float* x, float* y);
  // Writes rows [first, last) of the panel as floats. Both are multiples of 8.
  void (*widen)(const NarrowPanel& panel, int64_t first, int64_t last, float* y);
  void (*finish)(const Finishing& finishing);
  void (*quantize)(const float* x, ByteCode code, uint8_t* y, int64_t n);
  void (*dequantize)(const uint8_t* x, ByteCode code, float* y, int64_t n);
  // Replaces x with how many of the code's steps x * factor is quantized to, times `step`.
  void (*round)(OutRows x, int64_t rows, int64_t n, float factor, ByteCode code, float step);
  // The largest of so many rows.
  void (*window_max)(const uint8_t* const* rows, int64_t count, bool is_signed, uint8_t* y,
                     int64_t n);
  // y = table[x], for a table of 256.
  void (*look_up)(const uint8_t* table, const uint8_t* x, uint8_t* y, int64_t n);
};

// For the widest vectors that this processor has.
const QuantizedLoops& Quantized();

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_QUANTIZED_LOOPS_H_
